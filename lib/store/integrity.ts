import { createHash } from "node:crypto";
import { createReadStream, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { ownLines } from "../records/own-lines.js";
import { FILES } from "../schema/files.js";
import type { RoundLine } from "../schema/round-line.js";
import type { RunFile } from "../schema/run-file.js";
import { canonicalJson, plural, sha256 } from "../util/text.js";

/** A round's digest grows a stream line at a time, and ends with the round's own line. */
export const digestWithLine = (soFar: string, line: string): string => sha256(soFar + line.trimEnd());
export const roundDigest = (ofLines: string, { sha256: _, ...round }: RoundLine): string =>
  digestWithLine(ofLines, canonicalJson(round));

export const readRounds = (folder: string): RoundLine[] =>
  Array.from(ownLines(join(folder, FILES.rounds)), ({ value }) => value as RoundLine);

type Digest = RunFile["files"][string];

export interface Audit {
  rounds: RoundLine[];
  /** Rounds that lack some of their lines. */
  short: RoundLine[];
  /** Whole rounds that are not as they were written. Those of format 1 have no digest to show it. */
  edited: RoundLine[];
  lines: number;
  doubled: number;
}

/** Holds the committed rounds against the stream lines that are there. */
export function auditRounds(folder: string): Audit {
  const audit: Audit = { rounds: readRounds(folder), short: [], edited: [], lines: 0, doubled: 0 };
  const seen = new Map(
    audit.rounds.map(({ round_id }) => [round_id, { indices: new Set<unknown>(), digest: "" }]),
  );
  for (const { bytes, value } of ownLines(join(folder, FILES.streams))) {
    audit.lines++;
    const round = seen.get(String(value.round_id));
    if (!round) continue;
    if (round.indices.has(value.stream_index)) audit.doubled++;
    round.indices.add(value.stream_index);
    round.digest = digestWithLine(round.digest, bytes.toString());
  }
  for (const round of audit.rounds) {
    const { indices, digest = "" } = seen.get(round.round_id) ?? {};
    if ((indices?.size ?? 0) < round.streams) audit.short.push(round);
    else if (round.sha256 && round.sha256 !== roundDigest(digest, round)) audit.edited.push(round);
  }
  return audit;
}

export const describeEdited = (edited: RoundLine[]): string =>
  `${FILES.streams} or ${FILES.rounds} has changed in ${plural(edited.length, "round")}, among them ${edited[0]?.round_id}`;

/** The files that a run wrote, as paths below its folder. The report is made from them, and may be made again. */
function recordedFiles(folder: string): string[] {
  const present = readdirSync(folder);
  const lines = Object.values(FILES).filter((name) => name.endsWith(".jsonl") && present.includes(name));
  const servers = present.includes(FILES.servers) ? readdirSync(join(folder, FILES.servers)) : [];
  const below = (name: string): string => `${FILES.servers}/${name}`;
  return [...lines, ...servers.map(below)].filter((name) => statSync(join(folder, name)).isFile());
}

async function digestOf(path: string, maxBytes = Number.POSITIVE_INFINITY): Promise<Digest> {
  const hash = createHash("sha256");
  let bytes = 0;
  for await (const block of maxBytes > 0 ? createReadStream(path, { end: maxBytes - 1 }) : []) {
    hash.update(block);
    bytes += block.length;
  }
  return { bytes, sha256: hash.digest("hex") };
}

export async function digestFiles(folder: string): Promise<RunFile["files"]> {
  const files: RunFile["files"] = {};
  for (const name of recordedFiles(folder)) files[name] = await digestOf(join(folder, name));
  return files;
}

/** What is wrong with each file that is not as recorded. A launch that did not end has added to what it recorded. */
export async function changedFiles(folder: string, { files, status }: RunFile): Promise<Map<string, string>> {
  const hasEnded = status !== "running";
  const present = recordedFiles(folder);
  const foreign = present.filter((name) => hasEnded && !(name in files));
  const changes = new Map(foreign.map((name) => [name, "is not one of the run's files"]));
  for (const [name, recorded] of Object.entries(files)) {
    const digest =
      present.includes(name) && (await digestOf(join(folder, name), hasEnded ? undefined : recorded.bytes));
    if (!digest) changes.set(name, "is missing");
    else if (digest.sha256 !== recorded.sha256) {
      const sizes = `${digest.bytes} bytes, was ${recorded.bytes}`;
      changes.set(name, `has changed: its SHA-256 is not the recorded one (${sizes})`);
    }
  }
  return changes;
}
