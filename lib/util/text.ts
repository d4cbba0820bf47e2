import { createHash } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { describeError, errorCode, UsageError } from "./errors.js";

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

/** Reads a user's text file: UTF-8, or UTF-16 as PowerShell writes it. `what` names it in errors. */
export function readTextFile(path: string, what: string, maxMib: number): string {
  let bytes: Buffer;
  try {
    if (statSync(path).size > maxMib * MIB) {
      throw new UsageError(`${path}: the ${what} is over the limit of ${maxMib} MiB. Use a smaller one.`);
    }
    bytes = readFileSync(path);
  } catch (error) {
    if (error instanceof UsageError) throw error;
    const reasons: Record<string, string> = { ENOENT: "there is no such file", EISDIR: "it is a folder" };
    const reason = reasons[errorCode(error) ?? ""] ?? describeError(error);
    throw new UsageError(`${path}: cannot read the ${what}: ${reason}. Check the path.`);
  }
  try {
    const text = new TextDecoder(encodingOf(bytes), { fatal: true }).decode(bytes);
    if (!text.includes("\0")) return text;
  } catch {
    // Told below, together with binary files.
  }
  throw new UsageError(`${path}: the ${what} is not UTF-8 or UTF-16 text. Save it as UTF-8, uncompressed.`);
}

/** Structured text without what copying from a page or a chat adds: a code fence, `//` lines. Line numbers stay. */
export const withoutWrapping = (text: string): string =>
  text
    .replace(/\r\n?/g, "\n")
    .replace(/^(\s*)```\w*(\n[\s\S]*\n)```\s*$/, "$1$2")
    .replace(/^\/\/.*/gm, "");

function encodingOf([first, second]: Buffer): string {
  if ((first === 0xff && second === 0xfe) || (first && second === 0)) return "utf-16le";
  return (first === 0xfe && second === 0xff) || (first === 0 && second) ? "utf-16be" : "utf-8";
}
