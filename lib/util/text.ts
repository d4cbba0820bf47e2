import { createHash } from "node:crypto";
import { unlessThrown } from "./errors.js";

export const MIB = 1024 * 1024;

export const sha256 = (data: string | Uint8Array): string => createHash("sha256").update(data).digest("hex");

export const plural = (count: number, noun: string): string =>
  `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;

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
