import { freshPromptTest } from "./cache.js";
import type { Cell } from "./cell.js";
import { sumOf } from "./collections.js";
import { medianOf } from "./distribution.js";
import { joulesOf, type PoweredRound } from "./power.js";
import type { StreamTable } from "./stream-table.js";
import { rateOf } from "./throughput.js";

type RowReader = (cell: Cell) => (row: number) => number;
type Field = keyof StreamTable["numbers"];

const field =
  (name: Field): RowReader =>
  ({ table }) =>
    table.numbers[name].read;

/** The figures that a cell gives as distributions over its ok streams. */
export const DISTRIBUTIONS = {
  ttft_ms: field("ttft_ms"),
  ttfa_ms: field("ttfa_ms"),
  decode_tok_s: field("decode_tok_s"),
  total_s: field("total_s"),
  completion_tokens: field("completion_tokens"),
  prefill_tok_s: prefillRate,
  prompt_tokens: field("prompt_tokens"),
  ttft_from_schedule_ms: ttftFromSchedule,
  itl_p50_ms: field("itl_p50_ms"),
  itl_max_ms: field("itl_max_ms"),
  server_load_ms: field("server_load_ms"),
  audio_seconds: field("audio_seconds"),
  rtf: field("rtf"),
  speed_x: field("speed_x"),
  underruns: field("underruns"),
  stall_ms: field("stall_ms"),
  min_prebuffer_ms: field("min_prebuffer_ms"),
} satisfies Record<string, RowReader>;

/** The figures that a cell gives as its ok streams' total over the sum of its spans. */
export const RATES = {
  output_tok_s: field("completion_tokens"),
  requests_per_s: () => () => 1,
  audio_s_per_s: field("audio_seconds"),
} satisfies Record<string, RowReader>;

const OF_TEXT = new Set(["completion_tokens", "decode_tok_s", "output_tok_s", "j_per_token"]);
const OF_SPEECH = new Set([
  "audio_seconds",
  "rtf",
  "speed_x",
  "underruns",
  "stall_ms",
  "min_prebuffer_ms",
  "audio_s_per_s",
  "j_per_audio_s",
]);

/** A cell in which all failed made 0 of its own kind of output, and has no figure for the other kind. */
export const appliesTo = ({ speech }: { speech: boolean }, name: string): boolean =>
  !(speech ? OF_TEXT : OF_SPEECH).has(name);

export interface Headline {
  label: string;
  speechLabel?: string;
  better: "lower" | "higher";
  /** One value a round, since the streams of a round are not independent. NaN where unknown. */
  ofRound(round: PoweredRound, cell: Cell): number;
}

const roundMedian = (name: Field) => (round: PoweredRound, cell: Cell) =>
  medianOf(round.okRows, cell.table.numbers[name].read);

const roundRate = (name: RateName) => (round: PoweredRound, cell: Cell) => rateOf([round], RATES[name](cell));
const joulesPer = (name: RateName) => (round: PoweredRound, cell: Cell) =>
  joulesOf(round) / sumOf(round.okRows, RATES[name](cell));

/** The figures that get intervals, and that `compare` judges. */
export const HEADLINES = {
  ttft_ms: {
    label: "TTFT ms",
    speechLabel: "first audio ms",
    better: "lower",
    ofRound: roundMedian("ttft_ms"),
  },
  decode_tok_s: { label: "decode tok/s", better: "higher", ofRound: roundMedian("decode_tok_s") },
  output_tok_s: { label: "total tok/s", better: "higher", ofRound: roundRate("output_tok_s") },
  j_per_token: { label: "J/token", better: "lower", ofRound: joulesPer("output_tok_s") },
  rtf: { label: "rtf", better: "lower", ofRound: roundMedian("rtf") },
  audio_s_per_s: { label: "audio s/s", better: "higher", ofRound: roundRate("audio_s_per_s") },
  j_per_audio_s: { label: "J/audio s", better: "lower", ofRound: joulesPer("audio_s_per_s") },
} satisfies Record<string, Headline>;

export type DistributionName = keyof typeof DISTRIBUTIONS;
export type RateName = keyof typeof RATES;
export type HeadlineName = keyof typeof HEADLINES;

/** Applies `convert` to each entry of one of the tables above. */
export function mapMetrics<Name extends string, Metric, Result>(
  metrics: Record<Name, Metric>,
  convert: (metric: Metric, name: Name) => Result,
): Record<Name, Result> {
  const entries = Object.entries(metrics) as [Name, Metric][];
  return Object.fromEntries(entries.map(([name, metric]) => [name, convert(metric, name)])) as Record<
    Name,
    Result
  >;
}

function ttftFromSchedule({ table: { numbers } }: Cell): (row: number) => number {
  return (row) => numbers.ttft_ms.at(row) + 1000 * (numbers.t_send.at(row) - numbers.t_scheduled.at(row));
}

function prefillRate(cell: Cell): (row: number) => number {
  const { prompt_tokens, cached_tokens, server_prefill_ms, ttft_ms } = cell.table.numbers;
  const isFresh = freshPromptTest(cell);
  // Beside other streams TTFT holds a queue, and in a cold round the model's loading.
  const ttftIsPrefill = cell.settings.concurrency === 1 && cell.settings.warm_state !== "cold";
  return (row) => {
    const ms = server_prefill_ms.at(row) || (ttftIsPrefill ? ttft_ms.at(row) : Number.NaN);
    return isFresh(row) ? (1000 * (prompt_tokens.at(row) - (cached_tokens.at(row) || 0))) / ms : Number.NaN;
  };
}
