import { createHash } from "node:crypto";
import { unlessThrown } from "./errors.js";

export const MIB = 1024 * 1024;

export const sha256 = (data: string | Uint8Array): string => createHash("sha256").update(data).digest("hex");

/** Builds its formatter once, where toLocaleString would at each call, and not before it is used, as that takes 10 ms. */
export function numberFormat(options: Intl.NumberFormatOptions): (value: number) => string {
  let formatter: Intl.NumberFormat | undefined;
  return (value) => {
    formatter ??= new Intl.NumberFormat("en-US", options);
    return formatter.format(value);
  };
}

export const grouped = numberFormat({ maximumFractionDigits: 2 });

export const plural = (count: number, noun: string): string =>
  `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

export const clip = (text: string, length: number): string =>
  text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text;

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** JSON with sorted keys, so that equal values have equal text. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value ?? null, (_key, inner) =>
    isRecord(inner) ? Object.fromEntries(Object.entries(inner).sort(([a], [b]) => (a < b ? -1 : 1))) : inner,
  );
}

/** Undefined for what is not JSON. */
export const parseJson = (text: string): unknown => unlessThrown(() => JSON.parse(text));

/** Structured text without what copying from a page or a chat adds: a code fence, `//` lines. Line numbers stay. */
export const withoutWrapping = (text: string): string =>
  text
    .replace(/\r\n?/g, "\n")
    .replace(/^(\s*)```\w*(\n[\s\S]*\n)```\s*$/, "$1$2")
    .replace(/^\/\/.*/gm, "");

/** So much text is encoded, hashed or counted in about a twentieth of a millisecond. */
export const PIECE_CHARS = 8192;

/** A text in pieces, none of which cuts a surrogate pair. */
export function* piecesOf(text: string): Generator<string> {
  // A generated text is a few slices of the corpus until it is read. Reading a copy keeps it so small.
  const copy = ` ${text}`;
  for (let [at, end] = [1, 0]; at < copy.length; at = end) {
    end = at + PIECE_CHARS + Number(Number(copy.codePointAt(at + PIECE_CHARS - 1)) > 0xffff);
    yield copy.slice(at, end);
  }
}
