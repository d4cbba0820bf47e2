import { clip, isRecord } from "./text.js";

// Servers send anything, so each reader gives undefined for a value of the wrong type.
const NOTHING: Record<string, unknown> = {};
export const record = (value: unknown): Record<string, unknown> => (isRecord(value) ? value : NOTHING);
export const records = (value: unknown): Record<string, unknown>[] =>
  Array.isArray(value) ? value.map(record) : [];
export const text = (value: unknown): string | undefined =>
  typeof value === "string" && value ? value : undefined;
export const amount = (value: unknown): number | undefined =>
  typeof value === "number" && Number.isFinite(value) && value >= 0 ? value : undefined;
export const count = (value: unknown): number | undefined =>
  Number.isSafeInteger(value) ? amount(value) : undefined;

/** The words of an error, in any of the shapes that servers give it. */
export function errorText(payload: unknown): string {
  // Gemini wraps it in a list.
  const { error, detail, message } = record([payload].flat()[0]);
  const inner = error ?? detail;
  const words = text(inner) ?? text(record(inner).message) ?? text(message) ?? text(payload);
  return clip(words ?? JSON.stringify(inner ?? payload), 1000);
}
