import { parseDecimal } from "../records/coerce.js";

export const SERVER_TIMING = "header_server-timing";

// A description is quoted, and may hold commas and semicolons.
const QUOTED = /"((?:[^"\\]|\\.)*)"/g;

/** The milliseconds of each metric in a Server-Timing header. A name that comes twice gets their sum. */
export function serverTimings(header: string): Map<string, number> {
  const timings = new Map<string, number>();
  const plain = header.replace(QUOTED, (_, inner: string) => (/^[\d.]+$/.test(inner) ? inner : ""));
  for (const metric of plain.split(",")) {
    const name = /^\s*([\w!#$%&'*+.^`|~-]+)\s*;/.exec(metric)?.[1];
    const ms = parseDecimal(/;\s*dur\s*=([^;]*)/i.exec(metric)?.[1] ?? "");
    if (name && Number.isFinite(ms)) timings.set(name, (timings.get(name) ?? 0) + ms);
  }
  return timings;
}
