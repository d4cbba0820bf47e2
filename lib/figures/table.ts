import type { MeasuredCell } from "../read/run.js";
import { distributionOf } from "../util/distribution.js";
import { answerJoules, answerSeconds, answerTokens, thousandAnswersCost } from "./answers.js";
import { perGpu, perKw, perMillion } from "./cost.js";
import { cacheHitShare } from "./delivery.js";
import {
  type Columns,
  type Figure,
  field,
  ofCell,
  ofStreams,
  perOutput,
  perSecond,
  tailOf,
} from "./figure.js";
import { powerOf } from "./power.js";
import {
  cardsPeakMib,
  draftAcceptance,
  pagePeak,
  preemptionsIn,
  queueMs,
  residentPeakMib,
} from "./server-view.js";
import { taskTime, userSpeed } from "./sessions.js";
import { shareOf } from "./shares.js";
import {
  callingStreams,
  driftPct,
  hasTools,
  isStreamed,
  mostGenerating,
  prefillRate,
  stalledShare,
  steadyRate,
  ttftFromSchedule,
  validCalls,
} from "./stream-values.js";

const columnsIn =
  (table: Columns["table"]) =>
  (place: number, group: string, titles: Columns["titles"]): Columns => ({ table, place, group, titles });
const [main, extra, ofServer] = [columnsIn("main"), columnsIn("extra"), columnsIn("server")];
const SERVERS_VIEW = "the server's view";
const SHARE = { unit: "%", percent: true, range: [0, 1] } as const;

/** Verdicts and charts need a direction. */
type Row = Figure & (Required<Pick<Figure, "better">> | { compared?: never; charts?: never });

/** Every figure of a cell. */
export const FIGURES = {
  ttft_ms: {
    ...ofStreams(field("ttft_ms"), "wait"),
    label: "time to first token",
    unit: "ms",
    better: "lower",
    compared: "TTFT ms",
    columns: main(10, "TTFT ms", ["p50", "p90", "p99"]),
    charts: ["box", "load", "cap"],
    speech: {
      label: "time to first audio",
      compared: "first audio ms",
      columns: main(10, "first audio ms", ["p50", "p90"]),
      file: "first_audio_ms",
    },
  },
  ttfa_ms: {
    ...ofStreams(field("ttfa_ms")),
    label: "time to first answer",
    unit: "ms",
    columns: extra(50, "answer ms", ["p50"]),
    when: "thinks_first",
  },
  decode_tok_s: {
    ...ofStreams(field("decode_tok_s"), "decode"),
    of: "text",
    label: "decode speed",
    unit: "tok/s a stream",
    better: "higher",
    compared: "decode tok/s",
    inTokens: "decode_chars_s",
    columns: main(30, "decode tok/s", ["min", "p50", "p90"]),
    charts: ["box", "load", "cap"],
  },
  total_s: {
    ...ofStreams(field("total_s")),
    // Where it has a wait and a pace of its own, those are judged in its place. A rival may hold its tool calls back.
    ofRound: (cell: MeasuredCell) =>
      isStreamed(cell) && !hasTools(cell) ? () => Number.NaN : ofStreams(field("total_s")).ofRound(cell),
    label: "reply time",
    unit: "s",
    better: "lower",
    compared: "reply s",
    columns: { ...main(37, "reply s", ["p50"]), always: true },
    charts: ["box", "load"],
    when: "no_ttft",
  },
  completion_tokens: {
    ...ofStreams(field("completion_tokens")),
    of: "text",
    label: "output length",
    unit: "tokens",
  },
  prefill_tok_s: {
    ...ofStreams(prefillRate),
    label: "prefill speed",
    unit: "tok/s",
    columns: main(20, "prefill tok/s", ["p50"]),
  },
  prompt_tokens: { ...ofStreams(field("prompt_tokens")), label: "prompt length", unit: "tokens" },
  ttft_from_schedule_ms: {
    ...ofStreams(ttftFromSchedule),
    label: "time to first token from the schedule",
    unit: "ms",
    // Another tool may send a request before it is due.
    range: [Number.NEGATIVE_INFINITY, Number.POSITIVE_INFINITY],
    columns: extra(10, "TTFT from schedule ms", ["p50", "p99"]),
    speech: { columns: extra(10, "audio from schedule ms", ["p50", "p99"]) },
  },
  itl_p50_ms: { ...ofStreams(field("itl_p50_ms")), label: "median gap between chunks", unit: "ms" },
  itl_max_ms: { ...ofStreams(field("itl_max_ms")), label: "longest gap between chunks", unit: "ms" },
  server_load_ms: {
    ...ofStreams(field("server_load_ms")),
    label: "model load time",
    unit: "ms",
    columns: extra(70, "model load ms", ["p50"]),
    when: "cold",
  },
  output_tok_s: {
    ...perSecond(field("completion_tokens")),
    of: "text",
    label: "total throughput",
    unit: "tok/s",
    better: "higher",
    compared: "total tok/s",
    inTokens: "chars_per_s",
    columns: main(40, "total", "tok/s"),
    charts: ["load", "cap"],
  },
  requests_per_s: {
    ...perSecond(() => () => 1),
    label: "request rate",
    unit: "req/s",
    columns: main(45, "total", "req/s"),
  },
  mean_w: {
    ...ofCell((cell) => powerOf(cell)?.mean_w ?? null),
    within: "power",
    label: "power",
    unit: "W",
    columns: main(60, "GPU", "W"),
  },
  j_per_token: {
    ...perOutput("j_per_token", field("completion_tokens")),
    of: "text",
    label: "energy",
    unit: "J/token",
    better: "lower",
    compared: "J/token",
    inTokens: true,
    columns: main(70, "GPU", "J/tok"),
    charts: ["cap"],
  },
  prefill_j_per_token: {
    ...ofCell((cell) => powerOf(cell)?.prefill_j_per_token ?? null),
    within: "power",
    label: "energy of a prompt token",
    unit: "J/token",
    columns: extra(80, "J a token", "prefill"),
  },
  decode_j_per_token: {
    ...ofCell((cell) => powerOf(cell)?.decode_j_per_token ?? null),
    within: "power",
    label: "energy of an output token",
    unit: "J/token",
    columns: extra(81, "J a token", "decode"),
  },

  output_tok_s_per_gpu: {
    ...perGpu,
    label: "throughput for each GPU",
    unit: "tok/s",
    better: "higher",
    compared: "tok/s a GPU",
    columns: main(47, "per GPU", "tok/s"),
    charts: ["speed"],
    when: "several_gpus",
  },
  output_tok_s_per_kw: {
    ...perKw,
    needsPower: true,
    label: "throughput for each kW",
    unit: "tok/s",
    better: "higher",
    compared: "tok/s a kW",
    columns: extra(82, "per kW", "tok/s"),
    charts: ["speed"],
  },
  cost_per_million_tokens: {
    ...perMillion,
    needsPower: true,
    label: "cost",
    unit: "$ a million tokens",
    better: "lower",
    compared: "$/M tokens",
    columns: main(80, "cost", "$/M"),
    charts: ["speed", "cap"],
  },
  answer_tokens: {
    ...answerTokens,
    key: "tokens",
    label: "length of an answer",
    unit: "tokens",
    columns: main(1, "an answer", "tokens"),
  },
  answer_s: {
    ...answerSeconds,
    key: "seconds",
    label: "time of an answer",
    unit: "s",
    better: "lower",
    compared: "answer s",
    columns: main(2, "an answer", "s"),
    charts: ["load"],
  },
  answer_j: {
    ...answerJoules,
    needsPower: true,
    key: "joules",
    label: "energy of an answer",
    unit: "J",
    better: "lower",
    compared: "answer J",
    columns: main(3, "an answer", "J"),
    charts: [],
  },
  answer_cost: {
    ...thousandAnswersCost,
    needsPower: true,
    key: "cost_per_thousand",
    label: "cost of answers",
    unit: "$ a thousand",
    better: "lower",
    compared: "$/k answers",
    columns: main(81, "cost", "$/k"),
    charts: [],
  },

  user_tok_s: {
    ...userSpeed,
    within: "sessions",
    of: "text",
    label: "speed for one user",
    unit: "tok/s",
    better: "higher",
    compared: "user tok/s",
    inTokens: true,
    columns: main(5, "user", "tok/s"),
    charts: ["load"],
  },
  task_s: {
    ...taskTime,
    within: "sessions",
    of: "text",
    label: "median time of a task",
    unit: "s",
    better: "lower",
    compared: "task s",
    columns: main(6, "task s", ["p50"]),
    when: "all_whole",
  },
  tool_call_share: {
    ...ofCell((cell) => shareOf(callingStreams(cell, cell.okRows))),
    ...SHARE,
    label: "share of replies that called a tool",
    columns: main(38, "calls", "made"),
  },
  valid_call_share: {
    ...ofCell((cell) => shareOf(validCalls(cell, cell.okRows))),
    ...SHARE,
    label: "share of tool calls that were valid",
    columns: main(39, "calls", "valid"),
  },

  audio_seconds: { ...ofStreams(field("audio_seconds")), of: "speech", label: "audio length", unit: "s" },
  rtf: {
    ...ofStreams(field("rtf")),
    of: "speech",
    label: "real-time factor",
    unit: "s/audio s",
    better: "lower",
    compared: "rtf",
    columns: main(30, "rtf", ["p50", "p90"]),
    charts: ["box", "load", "cap"],
  },
  speed_x: { ...ofStreams(field("speed_x")), of: "speech", label: "synthesis speed", unit: "audio s/s" },
  underruns: { ...ofStreams(field("underruns")), of: "speech", label: "underruns", unit: "a stream" },
  stall_ms: { ...ofStreams(field("stall_ms")), of: "speech", label: "time stalled", unit: "ms" },
  min_prebuffer_ms: {
    ...ofStreams(field("min_prebuffer_ms")),
    of: "speech",
    label: "least prebuffer",
    unit: "ms",
    columns: extra(40, "prebuffer ms", ["p50", "p90"]),
    when: "stalls",
  },
  audio_s_per_s: {
    ...perSecond(field("audio_seconds")),
    of: "speech",
    label: "audio throughput",
    unit: "audio s/s",
    better: "higher",
    compared: "audio s/s",
    columns: main(40, "total", "audio s/s"),
    charts: ["load", "cap"],
  },
  stalled_share: {
    ...ofCell(stalledShare),
    ...SHARE,
    of: "speech",
    label: "share of streams that stalled",
    better: "lower",
    columns: main(50, "", "stalled"),
    charts: ["load"],
    file: "stalled_pct",
  },
  j_per_audio_s: {
    ...perOutput("j_per_audio_s", field("audio_seconds")),
    of: "speech",
    label: "energy",
    unit: "J/audio s",
    better: "lower",
    compared: "J/audio s",
    columns: main(70, "GPU", "J/audio s"),
    charts: ["cap"],
  },

  steady_output_tok_s: {
    ...ofCell(steadyRate),
    of: "text",
    label: "steady throughput",
    unit: "tok/s",
    columns: extra(20, "steady", "tok/s"),
  },
  peak_overlap: { ...ofCell(mostGenerating), label: "most streams generating at once", unit: "streams" },
  drift_pct: {
    ...ofCell(driftPct),
    label: "last round's speed against the first's",
    unit: "%",
    range: [-100, Number.POSITIVE_INFINITY],
  },
  server_start_ms: {
    ...ofCell(({ rounds }) => distributionOf(rounds, ({ line }) => line?.server_start_ms)),
    label: "server start time",
    unit: "ms",
    columns: extra(60, "server start ms", ["p50"]),
    when: "cold",
  },
  itl_ms: {
    ...ofCell(({ chunks }) => (chunks?.isWhole ? chunks.gaps.distribution() : null)),
    of: "text",
    label: "gap between chunks",
    unit: "ms",
    columns: main(35, "gap ms", ["p99"]),
  },
  cache_hit_share: { ...ofCell(cacheHitShare), ...SHARE, label: "share of prompt tokens from the cache" },
  chars_per_s: {
    ...perSecond(({ table }) => table.charsOf),
    of: "text",
    label: "total throughput in characters",
    unit: "chars/s",
    better: "higher",
    compared: "total chars/s",
    charts: [],
  },
  decode_chars_s: {
    ...ofStreams(
      ({ table }) =>
        (row) =>
          table.decodeShare(row) * table.charsOf(row),
      "decode",
    ),
    of: "text",
    label: "decode speed in characters",
    unit: "chars/s a stream",
    better: "higher",
    compared: "decode chars/s",
    charts: [],
  },
  ttft_p90_ms: {
    ...tailOf(field("ttft_ms"), "wait"),
    key: "ttft_ms",
    label: "p90 time to first token",
    unit: "ms",
    better: "lower",
    compared: "TTFT p90 ms",
    speech: { label: "p90 time to first audio", compared: "first audio p90" },
  },
  longest_gap_ms: {
    ...tailOf(field("itl_max_ms"), "pause"),
    of: "text",
    label: "p90 of the streams' longest gaps",
    unit: "ms",
    better: "lower",
    compared: "long gaps ms",
  },

  gpu_mib: {
    ...ofCell(cardsPeakMib),
    within: "memory",
    label: "peak memory of the cards",
    unit: "MiB",
    columns: ofServer(10, "memory MiB", "GPU"),
  },
  server_mib: {
    ...ofCell(residentPeakMib),
    within: "memory",
    label: "peak resident memory",
    unit: "MiB",
    columns: ofServer(11, "memory MiB", "server"),
  },
  model_mib: {
    ...ofCell(({ server }) => server?.model_mib ?? null),
    within: "memory",
    label: "size of the weights",
    unit: "MiB",
    columns: ofServer(12, "memory MiB", "model"),
  },
  queue_ms: {
    ...ofCell(queueMs),
    within: "server",
    label: "mean wait before scheduling",
    unit: "ms",
    columns: ofServer(20, SERVERS_VIEW, "queue ms"),
    when: "positive",
  },
  waiting_max: {
    ...ofCell(pagePeak("requests_waiting")),
    within: "server",
    label: "longest queue",
    unit: "requests",
    columns: ofServer(21, SERVERS_VIEW, "waiting"),
    when: "positive",
  },
  kv_usage_max: {
    ...ofCell(pagePeak("kv_usage")),
    ...SHARE,
    within: "server",
    label: "peak use of the KV cache",
    columns: ofServer(22, SERVERS_VIEW, "KV"),
    when: "positive",
  },
  preemptions: {
    ...ofCell(preemptionsIn),
    within: "server",
    label: "preemptions",
    unit: "requests",
    columns: ofServer(23, SERVERS_VIEW, "preempted"),
    when: "positive",
  },
  draft_acceptance: {
    ...ofCell(draftAcceptance),
    ...SHARE,
    within: "server",
    label: "share of draft tokens that were kept",
    columns: ofServer(24, SERVERS_VIEW, "drafts kept"),
    when: "positive",
  },
} as const satisfies Record<string, Row>;

type Table = typeof FIGURES;
export type FigureName = keyof Table;
/** The names of the figures whose rows fit `Part`. */
export type NameWith<Part> = { [Name in FigureName]: Table[Name] extends Part ? Name : never }[FigureName];
export type ComparedName = NameWith<{ compared: string }>;
/** Each of these figures as the summary has it. */
export type Values<Names extends FigureName> = { [Name in Names]: ReturnType<Table[Name]["value"]> | null };

export const FIGURE_NAMES = Object.keys(FIGURES) as FigureName[];

/** A figure as it is for text, or for speech. */
export function figureOf(name: FigureName, speech = false): Figure {
  const figure: Figure = FIGURES[name];
  return speech ? { ...figure, ...figure.speech } : figure;
}

export const namesWhere = (holds: (figure: Figure) => unknown): FigureName[] =>
  FIGURE_NAMES.filter((name) => holds(FIGURES[name]));

/** A cell in which all failed made 0 of its own kind of output, and has no figure for the other kind. */
export const appliesTo = (name: FigureName, speech: boolean): boolean =>
  figureOf(name).of !== (speech ? "text" : "speech");

export const COMPARED_NAMES = namesWhere(({ compared }) => compared) as ComparedName[];
export const CHAR_NAMES = COMPARED_NAMES.filter(
  (name) => namesWhere(({ inTokens }) => inTokens === name).length > 0,
);
/** The figures that a comparison rests on, and that `precision` narrows. */
export const HEADLINE_NAMES = COMPARED_NAMES.filter(
  (name) => figureOf(name).shape !== "tail" && !figureOf(name).isDerived && !CHAR_NAMES.includes(name),
);

/** A cell's own figure for its total output, for its energy, and for the pace of one stream. */
export const mainFigures = ({ speech }: { speech: boolean }) =>
  speech
    ? ({ total: "audio_s_per_s", energy: "j_per_audio_s", pace: "rtf" } as const)
    : ({ total: "output_tok_s", energy: "j_per_token", pace: "decode_tok_s" } as const);

/** 1 where more is better, and -1 where less is. */
export const signOf = (name: FigureName): number => (figureOf(name).better === "higher" ? 1 : -1);
