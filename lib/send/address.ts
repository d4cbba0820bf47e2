import { unescape as unescapeLoosely } from "node:querystring";
import type { Settings } from "../plan/cell.js";
import { UsageError } from "../util/errors.js";
import { VERSION } from "../util/version.js";
import type { Address } from "../wire/request.js";
export function addressOf(
  settings: Pick<Settings, "headers" | "api_key_env" | "api_path"> & Partial<Pick<Settings, "endpoint">>,
  root: string,
): Address {
  const url = new URL(root);
  // A compressing proxy would hold tokens back.
  const headers: Record<string, string> = {
    "user-agent": `streambench/${VERSION}`,
    "accept-encoding": "identity",
  };
  if (url.username || url.password) {
    const credentials = `${unescapeLoosely(url.username)}:${unescapeLoosely(url.password)}`;
    headers.authorization = `Basic ${Buffer.from(credentials).toString("base64")}`;
    url.username = url.password = "";
  }
  if (settings.api_key_env) headers.authorization = `Bearer ${apiKey(settings.api_key_env)}`;
  if (settings.endpoint === "messages") {
    headers["anthropic-version"] = "2023-06-01";
    if (settings.api_key_env) headers["x-api-key"] = apiKey(settings.api_key_env);
  }
  for (const [name, value] of Object.entries(settings.headers)) headers[name.toLowerCase()] = value;
  return { url, headers, apiPath: settings.api_path?.replace(/^\/*/, "/").replace(/\/+$/, "") };
}

function apiKey(variable: string): string {
  const key = process.env[variable]?.trim();
  if (key && /^[\x20-\x7e]+$/.test(key)) return key;
  const fault = key ? "holds a character that HTTP cannot carry" : "is not set";
  throw new UsageError(`api_key_env names ${variable}, which ${fault}. Export the API key in it.`);
}
