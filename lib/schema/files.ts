/** The names in a run's folder. */
export const FILES = {
  streams: "streams.jsonl",
  rounds: "rounds.jsonl",
  warmup: "warmup.jsonl",
  abandoned: "abandoned.jsonl",
  chunks: "chunks.jsonl",
  texts: "texts.jsonl",
  abandoned_chunks: "abandoned-chunks.jsonl",
  abandoned_texts: "abandoned-texts.jsonl",
  fidelity: "fidelity.jsonl",
  telemetry: "telemetry.jsonl",
  run: "run.json",
  progress: "progress.json",
  log: "log.jsonl",
  servers: "servers",
  audio: "audio",
  report: "report.html",
} as const;

export const shardFolder = (index: number, count: number): string => `shard-${index}-of-${count}`;

/** A name as part of a file's name. */
export const slug = (name: string): string =>
  [...name.replace(/[^\p{L}\p{N}_.-]+/gu, "_").replace(/^[.-]/, "_")].slice(0, 50).join("");
