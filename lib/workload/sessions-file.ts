import { createHash } from "node:crypto";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { sum } from "simple-statistics";
import { MAX_TOKENS } from "../schema/lengths.js";
import { sumOf } from "../util/collections.js";
import { explained, UsageError } from "../util/errors.js";
import type { JsonObject } from "../util/parse-json.js";
import { readJson } from "../util/read-json.js";
import { plural } from "../util/text.js";
import { isFolder } from "../util/text-file.js";
import { numeral } from "../util/words.js";
import { countIn, keyList } from "./prompt-record.js";
import { Features } from "./request.js";
import type { RecordedSession } from "./session.js";
import { type Records, Spool } from "./spool.js";

export interface SessionsFile {
  sessions: Records<RecordedSession>;
  /** How many each has. */
  requests: number[];
  /** By which a resumed run knows them again. */
  sha256: string;
  hasText: boolean;
  features: Features;
}

/** A format of sessions. A faulty row is told by an error that `inRow` has placed. */
export interface SessionFormat {
  name: string;
  /** Its rows have these, and those of one session have the same under the first. */
  keys: [string, ...string[]];
  /** Each row is a session of its own, whatever its first key holds. */
  isWhole?: true;
  /** Keys that are not kept while the rows are gathered. */
  omits?: string[];
  /** The session of those rows, or all those of one recording. */
  read(rows: Row[], tell: (message: string) => void): Omit<RecordedSession, "id">[];
}

export interface Row {
  value: JsonObject;
  place: string;
}

export const inRow = <Result>({ value, place }: Row, read: (value: JsonObject) => Result): Result =>
  explained(
    () => read(value),
    (cause) => `${place}: ${cause}`,
  );

export function tokensAt(row: JsonObject, key: string): number {
  const tokens = countIn(row[key]);
  if (tokens <= MAX_TOKENS) return tokens;
  throw new Error(
    `"${key}" must be a count of tokens up to ${MAX_TOKENS.toLocaleString("en-US")}. Mend or remove this session.`,
  );
}

/** Undefined where the row has none. A time that was taken for 0 would raise the load unseen. */
export function timeAt(row: JsonObject, key: string): number | undefined {
  if (row[key] == null || row[key] === "") return undefined;
  if (Number.isFinite(Number(row[key]))) return Math.max(0, Number(row[key]));
  throw new Error(`"${key}" must be a number. Mend or remove this session.`);
}

const MAX_ROW_MIB = 256;

function filesAt(path: string): string[] {
  if (!isFolder(path)) return [path];
  return readdirSync(path)
    .filter((name) => /^[^.].*\.(json|jsonl|ndjson)(\.gz)?$/i.test(name))
    .sort()
    .map((name) => join(path, name));
}

/** Each session's rows, with their format. */
export async function* rowGroups(
  path: string,
  formats: SessionFormat[],
  onWarning: (message: string) => void,
): AsyncGenerator<[SessionFormat, Row[]]> {
  let [format, rows] = [undefined as SessionFormat | undefined, [] as Row[]];
  const ended = new Set<unknown>();
  for (const file of filesAt(path))
    for await (const batch of readJson(file, { onWarning }, undefined, MAX_ROW_MIB))
      for (const { value, line } of batch) {
        const [place, fits] = [
          `${file}:${line}`,
          ({ keys }: SessionFormat) => keys.every((key) => key in value),
        ];
        format ??= formats.find(fits);
        if (!format || !fits(format)) {
          const wanted = (format ? [format] : formats).map(
            ({ name, keys }) => `${name}'s have ${keyList(keys)}`,
          );
          throw new UsageError(
            `${place}: this is no row of a session, as its keys are ${keyList(Object.keys(value)) || "none"}. ${wanted.join("; ")}.`,
          );
        }
        const [id, last] = [value, rows[0]?.value].map((row) => row?.[format?.keys[0] as string]);
        if (rows.length > 0 && (format.isWhole || id !== last)) {
          yield [format, rows];
          if (!format.isWhole) ended.add(last);
          rows = [];
        }
        if (ended.has(id))
          throw new UsageError(
            `${place}: this session's rows have others between them. Sort the file by "${format.keys[0]}".`,
          );
        for (const key of format.omits ?? []) delete value[key];
        rows.push({ value, place });
      }
  if (format) yield [format, rows];
}

/** A file of sessions, or a folder of such files. Only one session, or one recording, is in memory at a time. */
export async function readSessionsFile(
  path: string,
  formats: SessionFormat[],
  tell: (message: string) => void,
): Promise<SessionsFile> {
  const [sessions, features, hash] = [new Spool<RecordedSession>(), new Features(), createHash("sha256")];
  const seen = { name: "", requests: [] as number[], pauseS: 0, hasText: false };
  for await (const [format, rows] of rowGroups(path, formats, tell)) {
    const [{ value, place }] = rows as [Row];
    const found = format.read(rows, tell);
    for (const [at, own] of found.entries()) {
      const session = { id: `${value[format.keys[0]]}${found.length > 1 ? `-${at}` : ""}`, ...own };
      if (session.turns.length === 0)
        throw new UsageError(`${place}: this session has no request. Remove it.`);
      features.note({ ...session, messages: session.turns.flatMap(({ messages }) => messages ?? []) }, place);
      sessions.add(session);
      hash.update(JSON.stringify(session));
      seen.name = format.name;
      seen.requests.push(session.turns.length);
      seen.pauseS += sumOf(session.turns, ({ pauseS }) => pauseS);
      seen.hasText ||= !!session.turns[0]?.messages;
    }
  }
  if (sessions.length === 0) throw new UsageError(`${path}: it holds no session. Check the path.`);
  tell(
    `${path}: ${plural(sessions.length, "session")} in ${seen.name}'s format, with ${plural(sum(seen.requests), "request")} and ${numeral(Number(seen.pauseS.toFixed(1)))} s of pauses.`,
  );
  return { sessions, requests: seen.requests, features, hasText: seen.hasText, sha256: hash.digest("hex") };
}
