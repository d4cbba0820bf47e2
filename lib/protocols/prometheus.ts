/** One line of a page in Prometheus's text format. */
export interface Series {
  labels: Record<string, string>;
  value: number;
}

const NAME = /^[a-zA-Z_:][\w:]*/;
const LABEL = /[ \t]*([a-zA-Z_]\w*)[ \t]*=[ \t]*"((?:[^"\\]|\\.)*)"[ \t]*,?/y;
/** The value, and perhaps a time and an exemplar. NaN and infinities tell nothing, so they do not match. */
const VALUE = /^[ \t]*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)(?:[ \t]+-?[\d.]+)?(?:[ \t]+#.*)?\s*$/i;
const MAX_LINE = 4096;

/**
 * The series of the wanted names. A name with a line that cannot be read is left out whole, as the sum of its other
 * lines would pass for its total.
 */
export function parsePage(page: string, wanted: ReadonlySet<string>): Map<string, Series[]> {
  const found = new Map<string, Series[]>();
  const spoilt = new Set<string>();
  const lines = page.split("\n");
  for (const [at, raw] of lines.entries()) {
    const line = raw.trimStart();
    const name = NAME.exec(line)?.[0];
    if (!name || !wanted.has(name)) continue;
    // Every line ends with a line break, so one without was cut short, perhaps within its number.
    const series = at < lines.length - 1 && line.length <= MAX_LINE && seriesIn(line.slice(name.length));
    if (!series) spoilt.add(name);
    else if (!found.get(name)?.push(series)) found.set(name, [series]);
  }
  for (const name of spoilt) found.delete(name);
  return found;
}

function seriesIn(afterName: string): Series | null {
  const pairs: [string, string][] = [];
  let rest = afterName;
  if (/^[ \t]*\{/.test(rest)) {
    let end = rest.indexOf("{") + 1;
    LABEL.lastIndex = end;
    for (let match = LABEL.exec(rest); match; match = LABEL.exec(rest)) {
      const [, name = "", text = ""] = match;
      pairs.push([name, text.replace(/\\(.)/g, (_, char) => (char === "n" ? "\n" : char))]);
      end = LABEL.lastIndex;
    }
    rest = rest.slice(end).trimStart();
    if (!rest.startsWith("}")) return null;
    rest = rest.slice(1);
  } else if (!/^[ \t]/.test(rest)) return null;
  const value = Number(VALUE.exec(rest)?.[1]);
  return Number.isFinite(value) ? { labels: Object.fromEntries(pairs), value } : null;
}
