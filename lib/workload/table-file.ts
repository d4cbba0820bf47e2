import { createReadStream } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { bestBy } from "../util/collections.js";
import { errorCode, explained, UsageError } from "../util/errors.js";
import { onDemand } from "../util/on-demand.js";
import type { Located } from "../util/parse-json.js";
import { type ReadOptions, readTextChunks } from "../util/read-json.js";
import { plainKey } from "../util/spelling.js";
import { plural } from "../util/text.js";
import { notText, unreadable } from "../util/text-file.js";

/** Where a table's header is, and what it says. */
export interface Header {
  /** From 1. */
  line: number;
  delimiter: string;
  names: string[];
}

/** Exports put a title or a few notes above the header. */
const HEAD_LINES = 12;
/** Parsing is done in slices, so that no send of a trace waits for it. */
const SLICE_CHARS = 4096;
/** Blank, Excel's hint, or a Markdown fence. */
const NO_ROW = /^([\s,;]*|sep=.|```\w*)$/i;
/** Columns whose cells may be lists. */
const LIST_KEYS = ["messages", "conversations", "conversation", "turns"];
const QUOTING_REMEDY =
  "Put quotes around a text that holds a comma or a line break, and double its own quotes.";

const csv = onDemand<typeof import("csv-parse")>("csv-parse");

export const isTable = (path: string): boolean => /\.[ct]sv(\.gz)?$/i.test(path);

/** The file's text, with every line ending in "\n". */
export async function* textOf(path: string, { onWarning }: ReadOptions): AsyncGenerator<string> {
  const onCut = () => onWarning?.(`${path}: the gzip data ends early; reading what is there.`);
  let before = "";
  try {
    for await (const chunk of readTextChunks(path, createReadStream(path), onCut, false)) {
      if (chunk.includes("\0")) throw notText(path);
      yield (before.endsWith("\r") ? chunk.replace(/^\n/, "") : chunk).replace(/\r\n?/g, "\n");
      before = chunk;
    }
  } catch (error) {
    throw errorCode(error) ? unreadable(path, "file", error) : error;
  }
}

/** The first line with a name that `isKnown`, or else the first with any text. Null for an empty file. */
export async function headerOf(path: string, isKnown: (key: string) => boolean): Promise<Header | null> {
  let head = "";
  for await (const chunk of textOf(path, {})) {
    head += chunk;
    if (head.length > SLICE_CHARS) break;
  }
  const lines = head.split("\n", HEAD_LINES);
  const candidates = lines.flatMap((text, at): Header[] => {
    if (NO_ROW.test(text)) return [];
    // Spreadsheets in many countries write semicolons.
    const delimiter = bestBy([",", "\t", ";"], (mark) => text.split(mark).length) as string;
    const names = text.split(delimiter).map((name) => name.replaceAll('"', "").trim());
    return [{ line: at + 1, delimiter, names }];
  });
  return candidates.find(({ names }) => names.map(plainKey).some(isKnown)) ?? candidates[0] ?? null;
}

/** The rows under the header, by their columns' plain keys, a few at a time. */
export async function* readTable(
  path: string,
  { line: headerLine, delimiter, names }: Header,
  options: ReadOptions,
): AsyncGenerator<Located[]> {
  const keys = names.map(plainKey);
  // A lone column needs no quotes around its commas.
  const marks = { delimiter: keys.length > 1 ? delimiter : "\0", record_delimiter: "\n" };
  const parser = csv().parse({
    ...marks,
    raw: true,
    ltrim: true,
    relax_quotes: true,
    relax_column_count: true,
  });
  parser.on("error", () => {});
  let next = 1;
  const invalid = (line: number, cause: string) =>
    new UsageError(`${path}:${line}: not a valid table (${cause}). ${QUOTING_REMEDY}`);

  const cellValue = (key: string, cell: string, line: number): unknown =>
    cell.startsWith("[") && LIST_KEYS.includes(key)
      ? explained(
          () => JSON.parse(cell),
          () => `${path}:${line}: the list under "${key}" is not JSON. Export the file as JSONL.`,
        )
      : cell;

  function parsed(): Located[] {
    const rows: Located[] = [];
    for (let row = parser.read(); row; row = parser.read()) {
      const { record: cells, raw }: { record: string[]; raw: string } = row;
      const line = next++;
      for (const cell of cells.filter((each) => each.includes("\n"))) {
        next += cell.split("\n").length - 1;
        if (!raw.includes(`"${cell.replaceAll('"', '""')}"`)) throw invalid(line, "a quote is not closed");
      }
      if (line === headerLine || NO_ROW.test(raw.replaceAll('"', "").trim())) continue;
      if (line < headerLine) {
        options.onWarning?.(`${path}: the header is on line ${headerLine}. What is above it is passed over.`);
        continue;
      }
      if (cells.length < keys.length || cells.slice(keys.length).some(Boolean))
        throw invalid(line, `${plural(cells.length, "cell")} under ${plural(keys.length, "column")}`);
      const value: Located["value"] = {};
      for (const [column, key] of keys.entries())
        if (key) value[key] = cellValue(key, cells[column] as string, line);
      rows.push({ line, value });
    }
    if (parser.errored) throw invalid(next, parser.errored.message);
    return rows;
  }

  for await (const chunk of textOf(path, options)) {
    for (let at = 0; at < chunk.length; ) {
      // At a line's end, so that no character is cut in two.
      const end = chunk.indexOf("\n", at + SLICE_CHARS) + 1 || chunk.length;
      parser.write(chunk.slice(at, end));
      at = end;
      yield parsed();
      await setImmediate();
    }
  }
  parser.end();
  while (!parser.readableEnded) {
    await setImmediate();
    yield parsed();
  }
}
