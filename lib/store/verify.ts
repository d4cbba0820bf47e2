import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { ownLines } from "../records/own-lines.js";
import { FILES, shardFolder } from "../schema/files.js";
import type { RunFile } from "../schema/run-file.js";
import { describeError, UsageError } from "../util/errors.js";
import { plural } from "../util/text.js";
import { readRounds } from "./abandon.js";
import { readRunFile } from "./locate.js";
import { actualCounts } from "./manifest.js";
import { digestOf, recordedFiles } from "./provenance.js";

export interface Verdict {
  folder: string;
  /** What was found to be right. */
  checked: string;
  problems: string[];
}

/** Checks a run's files against the counts and digests in its `run.json`; likewise each run or shard in a folder of them. */
export async function verify(path: string): Promise<Verdict[]> {
  const isRun = (folder: string): boolean => existsSync(join(folder, FILES.run));
  const below =
    existsSync(path) && statSync(path).isDirectory()
      ? readdirSync(path)
          .sort()
          .map((name) => join(path, name))
      : [];
  const folders = isRun(path) ? [path] : below.filter(isRun);
  if (folders.length === 0)
    throw new UsageError(`${path} holds no ${FILES.run}. Give a run's folder, or the parent of its shards.`);
  const verdicts: Verdict[] = [];
  const missing = new Set<string>();
  for (const folder of folders) {
    const run = readRunFile(folder) as RunFile;
    const problems = [
      ...statusProblems(run),
      ...(await digestProblems(folder, run)),
      ...countProblems(folder, run),
    ];
    const { rounds, streams } = run.actual;
    const checked = `${plural(Object.keys(run.files).length, "file")}, ${plural(rounds, "round")}, ${plural(streams ?? 0, "stream")}`;
    verdicts.push({ folder, checked, problems });
    const count = folder === path ? 0 : (run.shard?.count ?? 0);
    for (let index = 0; index < count; index++) missing.add(join(path, shardFolder(index, count)));
  }
  for (const folder of missing) {
    if (!isRun(folder)) verdicts.push({ folder, checked: "", problems: ["this shard is missing. Run it."] });
  }
  return verdicts;
}

function statusProblems({ status, planned, actual }: RunFile): string[] {
  if (status === "running")
    return ["the run is still going, or was killed, so it has no digests yet. Resume it."];
  return status === "complete"
    ? []
    : [`the run is ${status}: ${actual.rounds} of ${plural(planned.rounds, "round")} are done. Resume it.`];
}

async function digestProblems(folder: string, { files, status }: RunFile): Promise<string[]> {
  if (status === "running") return [];
  const present = recordedFiles(folder);
  const problems = present
    .filter((name) => !(name in files))
    .map((name) => `${name} is not one of the run's files.`);
  for (const [name, recorded] of Object.entries(files)) {
    const digest = present.includes(name) ? await digestOf(join(folder, name)) : null;
    if (!digest) problems.push(`${name} is missing.`);
    else if (digest.sha256 !== recorded.sha256) {
      problems.push(
        `${name} has changed: its SHA-256 is not the recorded one (${digest.bytes} bytes, was ${recorded.bytes}).`,
      );
    }
  }
  return problems;
}

function countProblems(folder: string, { actual, planned, status }: RunFile): string[] {
  try {
    const rounds = readRounds(folder);
    const indices = new Map(rounds.map((round) => [round.round_id, new Set<unknown>()]));
    let [lines, doubled] = [0, 0];
    for (const { value } of ownLines(join(folder, FILES.streams))) {
      const seen = indices.get(String(value.round_id));
      if (seen?.has(value.stream_index)) doubled++;
      seen?.add(value.stream_index);
      lines++;
    }
    const short = rounds.filter((round) => indices.get(round.round_id)?.size !== round.streams);
    const counted = actualCounts(rounds);
    const isComplete = status === "complete";
    return [
      doubled > 0 && `${FILES.streams} has ${plural(doubled, "line")} twice.`,
      short.length > 0 &&
        `${FILES.streams} lacks lines of ${plural(short.length, "round")}, among them ${short[0]?.round_id}.`,
      status !== "running" &&
        counted.rounds !== actual.rounds &&
        `${FILES.rounds} has ${counted.rounds} rounds, but ${actual.rounds} are recorded.`,
      isComplete &&
        counted.rounds !== planned.rounds &&
        `${planned.rounds} rounds were planned, but there are ${counted.rounds}.`,
      isComplete &&
        lines !== actual.streams &&
        `${FILES.streams} has ${lines} lines, but ${actual.streams} are recorded.`,
      isComplete &&
        lines !== (planned.streams ?? lines) &&
        `${planned.streams} streams were planned, but there are ${lines}.`,
    ].filter((problem) => problem !== false);
  } catch (error) {
    return [describeError(error)];
  }
}
