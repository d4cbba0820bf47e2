import { join } from "node:path";
import { writeJsonLines } from "../support/files.js";

const FILLER = "the old road runs past a field and down to the river where small boats wait".split(" ");

/** Warm-up and measured requests together. */
export const requestCount = (job) => job.streams * (job.waves + 1);

/** The job's one `prompt`, or else prompts that all differ, each of about `promptTokens` words. */
export function prompts(job) {
  const body = Array.from({ length: job.promptTokens - 8 }, (_, at) => FILLER[at % FILLER.length]).join(" ");
  return Array.from({ length: requestCount(job) }, (_, index) => job.prompt ?? `${index}: ${body}`);
}

/** Writes the prompts as JSONL, each in the `shape` that a peer reads, and returns the path. */
export const writePrompts = (job, shape) =>
  writeJsonLines(
    join(job.folder, "prompts.jsonl"),
    prompts(job).map((prompt) => shape(prompt)),
  );
