import { readFile, stat } from "node:fs/promises";
import { parse } from "csv-parse/sync";
import { describeError, UsageError } from "../../util/errors.js";
import type { Curve } from "./curve.js";

const COLUMNS = ["cap_w", "narrative_tok_s", "draw_w", "sm_mhz"];
const MAX_BYTES = 2 ** 16;

/** Reads a CSV of numbers with a header row. Other columns than ours are ignored. */
export async function readCurve(path: string): Promise<Curve> {
  try {
    const file = await stat(path);
    if (!file.isFile() || file.size > MAX_BYTES)
      throw new Error(`it is not a file of at most ${MAX_BYTES} bytes`);
    return parseCurve(await readFile(path, "utf8"));
  } catch (error) {
    throw new UsageError(
      `Cannot use ${path} as a GPU curve: ${describeError(error)}. Give a CSV with the columns ${COLUMNS.join(", ")}.`,
    );
  }
}

function parseCurve(text: string): Curve {
  const [header = [], ...rows] = parse(text.trimEnd(), { bom: true, trim: true, relax_column_count: true });
  const missing = COLUMNS.find((name) => !header.includes(name));
  if (missing) throw new Error(`it has no column ${missing}`);
  if (rows.length === 0) throw new Error("it has no rows");
  const curve = rows.map((cells, row) => {
    const [cap_w, tok_s, draw_w, sm_mhz] = COLUMNS.map((name) => {
      const value = Number(cells[header.indexOf(name)]);
      if (Number.isFinite(value) && value > 0) return value;
      throw new Error(`${name} on line ${row + 2} is not a positive number`);
    }) as [number, number, number, number];
    return { cap_w, tok_s, draw_w, sm_mhz };
  });
  if (new Set(curve.map((point) => point.cap_w)).size < curve.length)
    throw new Error("two rows have one cap_w");
  return curve.sort((a, b) => a.cap_w - b.cap_w);
}
