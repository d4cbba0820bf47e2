import { groupBy, keyOf, sumOf, unique } from "./collections.js";
import { grouped, numberFormat, plural } from "./text.js";

const small = numberFormat({ maximumSignificantDigits: 3 });

/** A figure to read: three significant digits, or all the whole ones, with thousands marked. */
export function figure(value: number): string {
  const size = Math.abs(value);
  if (size >= 99.95) return grouped(Math.round(value));
  return size === 0 || size >= 1e-4 ? value.toPrecision(3).replace(/^0\.00$/, "0") : value.toExponential(1);
}

export const dollars = (value: number): string => `$${figure(value)}`;

/** A count or a setting, which is not to gain decimals. A rate under 1 keeps three digits. */
export const numeral = (value: number): string => (Math.abs(value) < 1 ? small(value) : grouped(value));

export function percent(share: number): string {
  const size = Math.abs(100 * share);
  // Neither "0%" nor "100%" may stand for a share that is merely near it.
  const rough = size === 0 || size === 100 || (size >= 9.95 && Math.abs(size - 100) > 0.5);
  return `${(100 * share).toFixed(rough ? 0 : 1)}%`;
}

/** From here on an interval is too lopsided to be told as ± a share, and is told as a factor. */
export const WIDE_MARGIN = 0.5;
export const factorText = (halfWidth: number): string =>
  halfWidth < 8.95 ? (1 + halfWidth).toFixed(1) : numeral(Math.round(1 + halfWidth));
export const marginText = (halfWidth: number): string =>
  halfWidth < WIDE_MARGIN ? `±${percent(halfWidth)}` : `within a factor of ${factorText(halfWidth)}`;

export const ratioText = (ratio: number): string =>
  ratio < 10 && ratio >= 0.1 ? ratio.toFixed(3) : figure(ratio);

export const signedPercent = (share: number): string => `${share < 0 ? "-" : "+"}${percent(Math.abs(share))}`;

export const capitalized = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

/** "a, b and c", or "a, b, c and 4 more". */
export function listed(items: string[], most = 3): string {
  const shown = items.length > most + 1 ? [...items.slice(0, most), `${items.length - most} more`] : items;
  return shown.length > 1 ? `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}` : (shown[0] ?? "");
}

/** Someone else's text inside a sentence of ours. */
export function quoted(text: string, most = 160): string {
  const plain = text.slice(0, 4 * most).replace(/[\s\p{Cc}]+/gu, " ");
  const chars = [...plain.trim()];
  return `"${chars.slice(0, most).join("")}${chars.length > most ? "…" : ""}"`;
}

export function quotedList(texts: string[], most?: number): string {
  const items = texts.map((text) => quoted(text));
  return listed(items, most);
}

const MAX_CHOICES = 8;
const NUMBER_AND_UNIT = /^(\d+(?:\.\d+)?)([a-z]+)$/i;

/** Many arms in few words, as a shell would write them: `vllm-{awq,fp8}-{250,350}W`. */
export function armNames(names: string[], most = 2): string {
  let families = unique(names).map((name) => ({ parts: name.split("-"), arms: 1 }));
  const longest = Math.max(...families.map(({ parts }) => parts.length));
  for (let at = longest - 1; at >= 0; at--) {
    // A name of one part has nothing in common with another.
    const rest = ({ parts }: { parts: string[] }) =>
      keyOf(parts.length > 1 && at < parts.length ? parts.with(at, "") : [null, ...parts]);
    families = groupBy(families, rest).map((group) => {
      if (group.length === 1) return group[0];
      const parts = group[0].parts.with(at, choices(group.map((family) => family.parts[at] as string)));
      return { parts, arms: group.length * group[0].arms };
    });
  }
  const shown = families.slice(0, families.length > most + 1 ? most : undefined);
  const left = sumOf(families.slice(shown.length), ({ arms }) => arms);
  const texts = shown.map(({ parts }) => parts.join("-"));
  return listed(left > 0 ? [...texts, plural(left, "more arm")] : texts, most);
}

function choices(parts: string[]): string {
  const [unit, ...otherUnits] = unique(parts.map((part) => NUMBER_AND_UNIT.exec(part)?.[2]));
  const common = unit !== undefined && otherUnits.length === 0 ? unit : "";
  const values = parts.map((part) => part.slice(0, part.length - common.length));
  const shown =
    values.length > MAX_CHOICES
      ? [...values.slice(0, 2), `…${values.length - 3} more…`, values.at(-1)]
      : values;
  return `{${shown.join(",")}}${common}`;
}
