import { isReportedHit } from "../figures/cache.js";
import { isOverloaded } from "../figures/cell-summary.js";
import { estimateOf } from "../figures/estimate.js";
import { field } from "../figures/figure.js";
import { FINDING_ALPHA, type LogEstimate, pValueOf, welchEstimate } from "../figures/intervals.js";
import { pooled, type Share } from "../figures/shares.js";
import { leftOutOf } from "../read/run.js";
import { type CellSettings, isReplay } from "../read/settings.js";
import type { RowReader } from "../read/stream-table.js";
import { countOf, keyOf, recordOf, sumOf, unique } from "../util/collections.js";
import { UNKNOWN } from "../util/distribution.js";
import type { Cells, JudgedCell } from "./cell.js";
import { measuredEffect } from "./effect.js";
import type { FindingCode } from "./findings/table.js";

type Read = (cell: JudgedCell) => RowReader;

/** What a stream reads and makes. */
const AMOUNTS = {
  prompt: field("prompt_tokens"),
  output: (cell) => field(cell.speech ? "audio_seconds" : "completion_tokens")(cell),
  chars: ({ table }) => table.charsOf,
  chunks: field("chunks"),
  /** Tokens that were counted, and never sent. */
  unseen({ table: { numbers, texts } }) {
    if (numbers.reasoning_tokens.read === UNKNOWN && !texts.token_check.has("hidden_tokens")) return UNKNOWN;
    return (row) =>
      (!(numbers.reasoning_chars.at(row) > 0) && numbers.reasoning_tokens.at(row)) ||
      (texts.token_check.at(row) === "hidden_tokens"
        ? numbers.completion_tokens.at(row) - numbers.chunks.at(row)
        : 0);
  },
  cached: field("cached_tokens"),
  /** Under `reuse`, the share of an opening prompt that the server had been sent before. Later turns hold the arm's own answers. */
  resent({ table: { numbers }, settings }) {
    if (settings.prefix_cache !== "reuse") return UNKNOWN;
    return (row) =>
      numbers.turn.at(row) > 0
        ? Number.NaN
        : numbers.cacheable_tokens.at(row) / (numbers.prompt_tokens.at(row) || numbers.prompt_chars.at(row));
  },
} satisfies Record<string, Read>;

export type Amount = keyof typeof AMOUNTS;

/** Over the ok streams. NaN where unknown. */
export interface Mean {
  mean: number;
  variance: number;
  count: number;
}

/** What a side did, and under which conditions: all that tells whether its figures compare with another's. */
export interface Work extends Record<Amount, Mean> {
  cells: Cells;
  settings: CellSettings;
  simulated: boolean;
  overloaded: boolean;
  /** With those of rounds that were redone after a crash, and those that did not fit the context. */
  failures: Share;
  crashes: number;
  /** Of the requests of an import, those that have no line. */
  leftOutShare: number;
  /** Of the prompt tokens; NaN unless the server tells. */
  cachedShare: number;
  /** Under `reuse`, the servers that its runs found running, with whatever they had cached. */
  foundRunning: { run: string | null; server: string }[];
  /** More than a chat template was cached, as the server tells or the prompts suggest. A count that is void excludes nothing. */
  hasHits: boolean;
  /** The share of its rounds in which a closed loop sent more than its opening burst, for half its time. NaN without stamps. */
  windowedShare: number;
  /** What measured it. */
  tool: string;
  /** The kinds of card; empty where unknown. */
  gpu: string;
  /** What its energy is that of. */
  energyScope: string;
  findings: FindingCode[];
}

export function meanOf(cells: JudgedCell[], readerOf: Read): Mean {
  let [count, sum, squares] = [0, 0, 0];
  for (const cell of cells) {
    const read = readerOf(cell);
    for (const row of read === UNKNOWN ? [] : cell.okRows) {
      const value = read(row);
      if (Number.isNaN(value)) continue;
      count++;
      sum += value;
      squares += value * value;
    }
  }
  return { mean: sum / count, variance: Math.max(0, squares - (sum * sum) / count) / (count - 1), count };
}

/** Both sides' output is known. */
export const areCounted = (a: Work, b: Work): boolean => a.output.mean + b.output.mean >= 0;

/** Work counts as unequal from this share. */
export const WORK_MARGIN = 0.05;
/** A run has many pairs of arms, and a false finding in any of them counts. */
const WORK_ALPHA = FINDING_ALPHA / 10;

/** Whether `less` is under `more` by over the margin and by `least`, and by more than chance. */
export function fallsShort(less: Work, more: Work, amount: Amount, least: number): boolean {
  const [a, b] = [less[amount], more[amount]];
  if (!(b.mean - a.mean > Math.max(least, WORK_MARGIN * b.mean))) return false;
  // One stream shows no spread, so it is taken to have the other side's.
  const estimateIn = (own: Mean, other: Mean): LogEstimate => ({
    value: own.mean,
    error: Math.sqrt(((own.count > 1 ? own : other).variance || 0) / own.count),
    df: Math.max(1, (own.count > 1 ? own : other).count - 1),
  });
  if ((pValueOf(welchEstimate(estimateIn(a, b), estimateIn(b, a))) as number) < WORK_ALPHA) return true;
  // Prompts that differ much from round to round can hide from that what pairs of rounds show.
  const effect = measuredEffect(less.cells, more.cells, (cell) => {
    const read = AMOUNTS[amount](cell);
    return estimateOf(
      cell,
      cell.rounds.map(({ okRows }) => sumOf(okRows, read) / okRows.length),
    );
  });
  return effect !== null && (pValueOf(effect) ?? 1) < WORK_ALPHA;
}

/** What `work` would have been on requests no longer than those of `like`. Two loads may take other rows of a trace. */
export function scaledTo(like: Work, work: Work): Work {
  const asked = (name: "prompt_chars" | "max_tokens") =>
    Math.min(1, meanOf(like.cells, field(name)).mean / meanOf(work.cells, field(name)).mean) || 1;
  const [read, made] = [asked("prompt_chars"), asked("max_tokens")];
  const scaled = (amount: Amount, factor: number): Mean => ({
    ...work[amount],
    mean: factor * work[amount].mean,
  });
  return {
    ...work,
    prompt: scaled("prompt", read),
    ...recordOf(["output", "chars", "chunks"] as const, (amount) => scaled(amount, made)),
  };
}

export function failuresOf({ summary }: JudgedCell): Share {
  const { failed, failed_in_crashes, streams, streams_in_crashes, delivery } = summary;
  return {
    count: failed + failed_in_crashes + delivery.requests_skipped,
    total: streams + streams_in_crashes + delivery.requests_skipped,
  };
}

const measured = new WeakMap<object, Work>();

export function workOf(cells: Cells): Work {
  // A cell keeps its estimates when `judge` adds `unequal_work` to it.
  const key = cells.length === 1 ? cells[0].estimates : cells;
  if (!measured.has(key)) measured.set(key, measureWork(cells));
  return measured.get(key) as Work;
}

function measureWork(cells: Cells): Work {
  const { settings } = cells[0];
  const findings = unique(cells.flatMap(({ summary }) => summary.findings.map(({ code }) => code)));
  const amounts = recordOf(Object.keys(AMOUNTS) as Amount[], (amount) => meanOf(cells, AMOUNTS[amount]));
  const leftOut = sumOf(cells, leftOutOf);
  const rounds = cells.flatMap((cell) => cell.rounds);
  const isAsked = settings.prefix_cache === "reuse";
  // Hits that a workload allows are the server's merit.
  const isReported =
    settings.prefix_cache !== "shared" &&
    !isReplay(settings) &&
    cells.some(
      ({ table, okRows, voided }) =>
        voided.includes("cached_tokens") ||
        (amounts.cached.mean > 0 &&
          okRows.some((row) =>
            isReportedHit(table, row, isAsked && table.numbers.turn.at(row) === 0 ? 0 : undefined),
          )),
    );
  const named = (names: string[]) => unique(names).sort().join(" and ");
  return {
    cells,
    settings,
    ...amounts,
    unseen: amounts.unseen.count > 0 ? amounts.unseen : { mean: 0, variance: 0, count: amounts.chars.count },
    simulated: cells.some((cell) => cell.simulated),
    overloaded: cells.some(({ summary }) => isOverloaded(summary)),
    failures: pooled(cells.map(failuresOf)),
    crashes: sumOf(cells, ({ crashes }) => crashes),
    leftOutShare: leftOut && leftOut / (leftOut + sumOf(cells, ({ rows }) => rows.length)),
    cachedShare: amounts.cached.mean / amounts.prompt.mean,
    foundRunning: cells
      .filter((cell) => isAsked && !cell.rounds[0]?.line?.server_start_id)
      .map(({ run_id, server }) => ({ run: run_id, server: keyOf(server?.url, settings.model) })),
    hasHits: isReported || findings.includes("prefix_cache") || (isAsked && amounts.cached.count === 0),
    windowedShare: rounds.some(({ seconds }) => Number.isNaN(seconds))
      ? Number.NaN
      : countOf(rounds, ({ sending }) => sending !== null) / rounds.length || 0,
    tool: named(cells.map(({ source }) => source?.tool ?? "streambench")),
    gpu: named(cells.flatMap(({ server }) => server?.gpus.flatMap(({ name }) => name ?? []) ?? [])),
    energyScope: named(cells.flatMap(({ summary: { power } }) => (power ? (power.scope ?? "the GPU") : []))),
    findings,
  };
}
