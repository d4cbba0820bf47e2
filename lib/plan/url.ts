import { SettingError, type Settings } from "./cell.js";

/** The server's root: with a scheme, and without `/v1` or an endpoint's path. */
export function normalizeUrl(written: string, usual?: string): string {
  const text = written.trim().replace(/^:/, "127.0.0.1:");
  const hasScheme = /^[a-z][\w+.-]*:\/\//i.test(text);
  const full = hasScheme ? text : `http://${text}`;
  const url = URL.canParse(full) ? new URL(full) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    throw new SettingError(
      "url",
      "url is not an http or https address. Write it like http://127.0.0.1:8000.",
    );
  }
  // A bare host name means the backend's usual port, as it does in OLLAMA_HOST.
  if (!hasScheme && !/:\d+(\/|$)/.test(text) && usual) url.port = new URL(usual).port;
  if (url.hostname === "0.0.0.0") url.hostname = "127.0.0.1";
  if (url.hostname === "[::]") url.hostname = "[::1]";
  url.hash = "";
  url.pathname = url.pathname.replace(
    /(\/v1(\/responses|\/messages)?)?(\/chat\/completions|\/completions|\/audio\/speech)?(\/api\/(chat|generate))?\/*$/,
    "",
  );
  return url.search ? url.href : url.href.replace(/\/$/, "");
}

const pathOf = (written: string): string =>
  written
    .trim()
    .replace(/^([a-z][\w+.-]*:\/\/)?[^/?#]*|[?#].*/gi, "")
    .replace(/\/+$/, "");

/** The endpoint whose whole path the url has, if it has one. */
export function endpointIn(written: string): Settings["endpoint"] | "speech" | undefined {
  const path = pathOf(written);
  if (/\/(chat\/completions|api\/chat)$/.test(path)) return "chat";
  if (/\/(completions|api\/generate)$/.test(path)) return "completions";
  if (path.endsWith("/v1/responses")) return "responses";
  if (path.endsWith("/v1/messages")) return "messages";
  return path.endsWith("/audio/speech") ? "speech" : undefined;
}

/**
 * The url ends where the API's own paths begin, so that no `/v1` belongs after it: a whole endpoint, a version such as
 * OpenVINO's `/v3`, Gemini's `/v1beta/openai`, or an Azure deployment. Any other path is a proxy's prefix.
 */
export function namesApiBase(written: string): boolean {
  const path = pathOf(written);
  const base = path.replace(/\/(chat\/completions|completions|audio\/speech)$/, "");
  return (
    !base.endsWith("/v1") &&
    (base !== path || /\/v\d\w*(\/openai)?$|\/openai\/deployments\/[^/]+$/.test(base))
  );
}
