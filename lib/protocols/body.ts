import { isRecord } from "../util/text.js";

/** `extra_body` over a request: mappings merge, and null removes a key. */
export function mergeBody(
  body: Record<string, unknown>,
  extra: Record<string, unknown>,
): Record<string, unknown> {
  const merged = { ...body };
  for (const [key, value] of Object.entries(extra)) {
    const own = merged[key];
    if (value === null) delete merged[key];
    else if (value !== undefined)
      merged[key] = isRecord(value) && isRecord(own) ? mergeBody(own, value) : value;
  }
  return merged;
}

/** `extra_body` for a shorter request than the cell's own, whose length it may spell out again. */
export function limitTokens(extra: Record<string, unknown>, limit: number): Record<string, unknown> {
  const limited = (key: string, value: unknown): unknown => {
    if (isRecord(value)) return limitTokens(value, limit);
    return typeof value === "number" && /^((min|max)_\w*tokens|n(um)?_predict)$/.test(key)
      ? Math.min(value, limit)
      : value;
  };
  return Object.fromEntries(Object.entries(extra).map(([key, value]) => [key, limited(key, value)]));
}
