import { sumOf } from "../util/collections.js";
import { PIECE_CHARS, piecesOf } from "../util/text.js";
import type { Outgoing } from "./link.js";

/** A server's root, and the headers of every request to it, named in lower case. */
export interface Address {
  url: URL;
  headers: Record<string, string>;
  /** What this server has in place of `/v1`. */
  apiPath?: string;
}

export function urlOf({ url, apiPath }: Address, path: string): URL {
  const own = apiPath === undefined ? path : path.replace(/^\/v1(?=\/|$)/, () => apiPath);
  const full = new URL(url.origin + url.pathname.replace(/\/$/, "") + own);
  if (url.search) full.search = [url.search, full.search.slice(1)].filter(Boolean).join("&");
  return full;
}

/** Yields after each piece of a long body. */
export function* serialize(
  address: Address,
  path: string,
  body: Record<string, unknown>,
): Generator<void, Outgoing> {
  const pieces: Buffer[] = [];
  let open = "";
  for (const json of jsonPieces(body)) {
    open += json;
    if (open.length < PIECE_CHARS) continue;
    pieces.push(Buffer.from(open));
    open = "";
    yield;
  }
  pieces.push(Buffer.from(open));
  const { pathname, search, host } = urlOf(address, path);
  const headers = {
    host,
    accept: "*/*",
    "content-type": "application/json",
    ...address.headers,
    "content-length": sumOf(pieces, ({ length }) => length),
  };
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  const head = `POST ${pathname}${search} HTTP/1.1\r\n${lines.join("")}\r\n`;
  return { path, body, bytes: Buffer.concat([Buffer.from(head), ...pieces]) };
}

/** Together they are what `JSON.stringify` gives. */
function* jsonPieces(value: unknown): Generator<string> {
  if (charsIn(value) <= PIECE_CHARS) return yield JSON.stringify(value) ?? "null";
  if (typeof value === "string") {
    yield '"';
    for (const piece of piecesOf(value)) yield JSON.stringify(piece).slice(1, -1);
    return yield '"';
  }
  const isList = Array.isArray(value);
  const entries = Object.entries(value as object).filter(([, each]) => isList || each !== undefined);
  for (const [at, [key, each]] of entries.entries()) {
    yield (at > 0 ? "," : isList ? "[" : "{") + (isList ? "" : `${JSON.stringify(key)}:`);
    yield* jsonPieces(each);
  }
  yield isList ? "]" : "}";
}

/** Of all its strings. What has its own `toJSON` is written whole. */
function charsIn(value: unknown): number {
  if (typeof value === "string") return value.length;
  return value && typeof value === "object" && !("toJSON" in value)
    ? sumOf(Object.values(value), charsIn)
    : 0;
}
