import { atWordEnd } from "./prose.js";

const MAX_PROBES = 12;
/** Of the generated text, under common tokenizers. Used only where a server gives no count. */
const CHARS_A_TOKEN = 4.6;
const USUAL_OVERHEAD_TOKENS = 20;

/** The server's token count for a text of so many characters, or null where it gives none. */
export type CountTokens = (chars: number) => Promise<number | null>;

export interface Fit {
  chars: number;
  /** The server's count at that size; null when the size is an estimate. */
  tokens: number | null;
  /** More text stopped adding tokens: the server cuts prompts off. */
  truncated?: boolean;
}
interface Point {
  chars: number;
  tokens: number;
}

export const tolerance = (target: number): number => Math.max(3, target / 100);

const estimateFit = (target: number): Fit => ({
  chars: atWordEnd(Math.max(1, Math.round((target - USUAL_OVERHEAD_TOKENS) * CHARS_A_TOKEN))),
  tokens: null,
});

/** Finds the size of text that the server counts as `target` tokens, from below, so as not to overflow its context. */
export async function fitLength(target: number, count: CountTokens): Promise<Fit> {
  const points: Point[] = [];
  const miss = ({ tokens }: Point): number => Math.abs(tokens - target);
  let chars: number | undefined = atWordEnd(Math.min(target, 400));
  while (chars !== undefined && points.length < MAX_PROBES) {
    const tokens = await count(chars);
    if (tokens === null) return estimateFit(target);
    const point = { chars, tokens };
    const stalled = points.some((other) => point.chars > other.chars + 200 && tokens <= other.tokens);
    if (stalled && points.every((other) => other.tokens === tokens)) return estimateFit(target);
    if (stalled) return { ...point, truncated: true };
    points.push(point);
    // The rest of the tolerance is left for the differences between streams.
    if (miss(point) <= tolerance(target) / 3) break;
    chars = nextSize(points, target);
  }
  return points.reduce((best, point) => (miss(point) < miss(best) ? point : best));
}

function nextSize(points: Point[], target: number): number | undefined {
  const bySize = points.toSorted((a, b) => a.chars - b.chars);
  const below = bySize.findLast(({ tokens }) => tokens < target);
  const above = bySize.find(({ tokens }) => tokens > target);
  const [smallest] = bySize as [Point];
  const exact = Math.round(below ? growFrom(below, above ?? smallest, target) : smallest.chars / 4);
  // Words stay whole unless only part of one can close the gap.
  return [atWordEnd(exact), Math.max(1, exact), (below?.chars ?? 0) + 1].find(
    (chars) => chars > (below?.chars ?? 0) && chars < (above?.chars ?? Number.POSITIVE_INFINITY),
  );
}

function growFrom(below: Point, other: Point, target: number): number {
  const gap = target - below.tokens;
  const charsAToken =
    other.tokens === below.tokens
      ? below.chars / below.tokens
      : (below.chars - other.chars) / (below.tokens - other.tokens);
  // A long way from the known points, the slope is trusted a little less.
  return below.chars + Math.max(1, charsAToken) * (gap > below.tokens ? 0.95 * gap : gap);
}
