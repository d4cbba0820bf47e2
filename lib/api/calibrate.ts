import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { quantile } from "simple-statistics";
import { ownLines } from "../records/own-lines.js";
import { FILES } from "../schema/files.js";
import type { StreamLine } from "../schema/stream-line.js";
import { type RunOptions, run } from "./run.js";

export { drawGrid } from "../report/text/grid.js";

/** What a level may be off by, to be trusted. The p99 of TTFT may be ten times the median's limit. */
const DECODE_TOLERANCE_PCT = 0.5;
const TAIL_FACTOR = 10;
const SECONDS_A_STREAM = 1;

export interface AccuracySetup extends Pick<RunOptions, "signal"> {
  concurrency: number[];
  decodeTokS: number;
  toleranceMs: number;
  client: "wire" | "sdk";
  onLevel?(concurrency: number): void;
}

export interface Level {
  concurrency: number;
  streams: number;
  failed: number;
  ttft_error_p50_ms: number | null;
  ttft_error_p99_ms: number | null;
  decode_error_p50_pct: number | null;
  trusted: boolean;
}

export interface Accuracy {
  simulated: true;
  decode_tok_s: number;
  tolerance: { ttft_p50_ms: number; ttft_p99_ms: number; decode_p50_pct: number };
  levels: Level[];
  /** With every level below it; null when even the lowest is off by too much. */
  highest_trusted_concurrency: number | null;
}

interface Truth {
  prompt_sha256: string;
  t_received: number;
  t_first_token: number;
  t_last_token: number;
  completion_tokens: number;
}

/** Runs the simulator at rising concurrency, and holds our lines against its own log of when it read and wrote. */
export async function measureAccuracy(setup: AccuracySetup): Promise<Accuracy> {
  const tolerance = {
    ttft_p50_ms: setup.toleranceMs,
    ttft_p99_ms: TAIL_FACTOR * setup.toleranceMs,
    decode_p50_pct: DECODE_TOLERANCE_PCT,
  };
  const levels: Level[] = [];
  for (const concurrency of setup.concurrency.toSorted((a, b) => a - b)) {
    setup.onLevel?.(concurrency);
    const level = await measureLevel(concurrency, setup);
    const within = (error: number | null, limit: number): boolean => error !== null && error <= limit;
    const trusted =
      level.failed === 0 &&
      within(level.ttft_error_p50_ms, tolerance.ttft_p50_ms) &&
      within(level.ttft_error_p99_ms, tolerance.ttft_p99_ms) &&
      within(level.decode_error_p50_pct, tolerance.decode_p50_pct);
    levels.push({ ...level, trusted });
  }
  const firstDoubt = levels.findIndex(({ trusted }) => !trusted);
  const highest = levels[(firstDoubt < 0 ? levels.length : firstDoubt) - 1];
  return {
    simulated: true,
    decode_tok_s: setup.decodeTokS,
    tolerance,
    levels,
    highest_trusted_concurrency: highest?.concurrency ?? null,
  };
}

async function measureLevel(concurrency: number, setup: AccuracySetup): Promise<Omit<Level, "trusted">> {
  const { decodeTokS, client, signal } = setup;
  const out = mkdtempSync(join(tmpdir(), "streambench-calibrate-"));
  const log = join(out, "truth");
  try {
    const sim = { ttft_ms: 100, decode_tok_s: decodeTokS, prefix_cache: false, log };
    const max_tokens = Math.max(2, Math.round(decodeTokS * SECONDS_A_STREAM));
    const workload = { concurrency, prompt_length: 128, max_tokens };
    await run({ backend: "sim", sim, client, ...workload, repeats: 3, probe: false }, { out, signal });
    signal?.throwIfAborted();
    const read = <Line>(path: string): Line[] => Array.from(ownLines(path), ({ value }) => value as Line);
    return { concurrency, ...errorsOf(read<StreamLine>(join(out, FILES.streams)), read<Truth>(log)) };
  } finally {
    rmSync(out, { recursive: true, force: true });
  }
}

export function errorsOf(lines: StreamLine[], truths: Truth[]): Omit<Level, "trusted" | "concurrency"> {
  const byPrompt = new Map(truths.map((truth) => [truth.prompt_sha256, truth]));
  const ttft: number[] = [];
  const decode: number[] = [];
  for (const line of lines) {
    const truth = byPrompt.get(line.prompt_sha256);
    if (!truth || line.ttft_ms === null) continue;
    const speed = (truth.completion_tokens - 1) / (truth.t_last_token - truth.t_first_token);
    ttft.push(Math.abs(line.ttft_ms - 1000 * (truth.t_first_token - truth.t_received)));
    // A stream that we read all at once is wholly wrong, not unknown.
    decode.push(100 * Math.abs((line.decode_tok_s ?? 0) / speed - 1));
  }
  const at = (errors: number[], share: number): number | null =>
    errors.length > 0 ? quantile(errors, share) : null;
  return {
    streams: lines.length,
    failed: lines.length - ttft.length,
    ttft_error_p50_ms: at(ttft, 0.5),
    ttft_error_p99_ms: at(ttft, 0.99),
    decode_error_p50_pct: at(decode, 0.5),
  };
}
