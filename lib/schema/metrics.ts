import type { StreamLine } from "./stream-line.js";

export type NumberField = keyof {
  [Name in keyof StreamLine as NonNullable<StreamLine[Name]> extends number ? Name : never]: Name;
};

export type Quantile = "min" | "p50" | "p90" | "p99";

/** A metric's columns in a summary's tables, which go by ascending `place`. */
interface MetricColumns {
  table: "main" | "extra";
  place: number;
  group: string;
  /** One column's title, or the quantiles of a distribution. */
  titles: string | Quantile[];
}

/** A figure of a cell. Its key in `METRICS` is its name in the summary. */
export interface Metric {
  /**
   * `streams`, `rounds` and `gaps` are distributions, over the ok streams, the rounds or the gaps between chunks.
   * A `rate` is the ok streams' total a
   * second, a `number` is worked out for the cell as a whole, and `power` is a field of the cell's `power`.
   * A `tail` is the p90 of each round's streams, which only intervals and verdicts have.
   */
  shape: "streams" | "rounds" | "gaps" | "rate" | "number" | "power" | "tail";
  /** The line's fields that it needs; by default the one of its name. The first is its value, unless the analysis computes one. */
  fields?: readonly NumberField[];
  /** Of an energy: the rate whose total it is divided by. Of a tail: the figure that each stream has. */
  per?: string;
  /** The part of a stream that it tells of, if only one. A `pause` may come at any time. */
  part?: "wait" | "decode" | "pause";
  /** Its like in characters, by which models with different tokens are compared. */
  inChars?: string;
  /** It is null in cells of the other kind. */
  of?: "text" | "speech";
  /** As it stands inside a sentence. */
  label: string;
  unit: string;
  better?: "lower" | "higher";
  /** It is a share, shown as a percentage. Any other figure gets three significant digits. */
  percent?: true;
  /** Its name in a comparison. With one, it gets an interval over rounds and `compare` judges it. */
  compared?: string;
  columns?: MetricColumns;
  /** The report draws it as boxes, against the load, or against the power cap. */
  charts?: readonly ("box" | "load" | "cap")[];
  /** Its name in the charts' files, where that is not its own. */
  file?: string;
  /** It is shown only for cells in which it tells something. */
  when?: "no_ttft" | "thinks_first" | "cold" | "sustained" | "stalls";
  /** What differs in a speech cell. */
  speech?: Partial<Pick<Metric, "label" | "compared" | "columns" | "file">>;
}

/** Verdicts and charts need a direction. */
type Directed = Required<Pick<Metric, "better">>;

const columnsIn =
  (table: MetricColumns["table"]) =>
  (place: number, group: string, titles: MetricColumns["titles"]): MetricColumns => ({
    table,
    place,
    group,
    titles,
  });
const [main, extra] = [columnsIn("main"), columnsIn("extra")];

/** Every metric. Those of one shape stand in the summary and its CSV in this order. */
export const METRICS = {
  ttft_ms: {
    part: "wait",
    shape: "streams",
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
    shape: "streams",
    label: "time to first answer",
    unit: "ms",
    better: "lower",
    columns: extra(50, "answer ms", ["p50"]),
    when: "thinks_first",
  },
  decode_tok_s: {
    part: "decode",
    shape: "streams",
    of: "text",
    label: "decode speed",
    unit: "tok/s a stream",
    better: "higher",
    compared: "decode tok/s",
    inChars: "decode_chars_s",
    columns: main(30, "tok/s a stream", ["min", "p50", "p90"]),
    charts: ["box", "load", "cap"],
  },
  total_s: {
    shape: "streams",
    label: "reply time",
    unit: "s",
    better: "lower",
    compared: "reply s",
    columns: main(20, "reply s", ["p50"]),
    charts: ["box", "load"],
    when: "no_ttft",
  },
  completion_tokens: { shape: "streams", of: "text", label: "output length", unit: "tokens" },
  prefill_tok_s: { shape: "streams", fields: ["server_prefill_ms"], label: "prefill speed", unit: "tok/s" },
  prompt_tokens: { shape: "streams", label: "prompt length", unit: "tokens" },
  ttft_from_schedule_ms: {
    shape: "streams",
    fields: ["t_scheduled"],
    label: "time to first token from the schedule",
    unit: "ms",
    better: "lower",
    columns: extra(10, "TTFT from schedule ms", ["p50", "p99"]),
    speech: { columns: extra(10, "audio from schedule ms", ["p50", "p99"]) },
  },
  itl_p50_ms: { shape: "streams", label: "median gap between chunks", unit: "ms", better: "lower" },
  itl_max_ms: { shape: "streams", label: "longest gap between chunks", unit: "ms", better: "lower" },
  server_load_ms: {
    shape: "streams",
    label: "model load time",
    unit: "ms",
    better: "lower",
    columns: extra(70, "model load ms", ["p50"]),
    when: "cold",
  },
  output_tok_s: {
    shape: "rate",
    fields: ["completion_tokens"],
    of: "text",
    label: "total throughput",
    unit: "tok/s",
    better: "higher",
    compared: "total tok/s",
    inChars: "chars_per_s",
    columns: main(40, "total", "tok/s"),
    charts: ["load", "cap"],
  },
  requests_per_s: {
    shape: "rate",
    label: "request rate",
    unit: "req/s",
    columns: extra(30, "served", "req/s"),
    when: "sustained",
  },
  mean_w: { shape: "power", label: "power", unit: "W", better: "lower", columns: main(60, "GPU", "W") },
  j_per_token: {
    shape: "power",
    per: "output_tok_s",
    of: "text",
    label: "energy",
    unit: "J/token",
    better: "lower",
    compared: "J/token",
    columns: main(70, "GPU", "J/tok"),
    charts: ["cap"],
  },
  audio_seconds: { shape: "streams", of: "speech", label: "audio length", unit: "s" },
  rtf: {
    shape: "streams",
    of: "speech",
    label: "real-time factor",
    unit: "s/audio s",
    better: "lower",
    compared: "rtf",
    columns: main(30, "rtf", ["p50", "p90"]),
    charts: ["box", "load", "cap"],
  },
  speed_x: { shape: "streams", of: "speech", label: "synthesis speed", unit: "audio s/s", better: "higher" },
  underruns: { shape: "streams", of: "speech", label: "underruns", unit: "a stream", better: "lower" },
  stall_ms: { shape: "streams", of: "speech", label: "time stalled", unit: "ms", better: "lower" },
  min_prebuffer_ms: {
    shape: "streams",
    of: "speech",
    label: "least prebuffer",
    unit: "ms",
    better: "lower",
    columns: extra(40, "prebuffer ms", ["p50", "p90"]),
    when: "stalls",
  },
  audio_s_per_s: {
    shape: "rate",
    fields: ["audio_seconds"],
    of: "speech",
    label: "audio throughput",
    unit: "audio s/s",
    better: "higher",
    compared: "audio s/s",
    columns: main(40, "total", "audio s/s"),
    charts: ["load", "cap"],
  },
  stalled_share: {
    shape: "number",
    of: "speech",
    label: "share of streams that stalled",
    unit: "%",
    better: "lower",
    percent: true,
    columns: main(50, "", "stalled"),
    charts: ["load"],
    file: "stalled_pct",
  },
  j_per_audio_s: {
    shape: "power",
    per: "audio_s_per_s",
    of: "speech",
    label: "energy",
    unit: "J/audio s",
    better: "lower",
    compared: "J/audio s",
    columns: main(70, "GPU", "J/audio s"),
    charts: ["cap"],
  },
  steady_output_tok_s: {
    shape: "number",
    of: "text",
    label: "steady throughput",
    unit: "tok/s",
    columns: extra(20, "steady", "tok/s"),
  },
  peak_overlap: { shape: "number", label: "most streams generating at once", unit: "streams" },
  drift_pct: { shape: "number", label: "last round's speed against the first's", unit: "%" },
  server_start_ms: {
    shape: "rounds",
    label: "server start time",
    unit: "ms",
    better: "lower",
    columns: extra(60, "server start ms", ["p50"]),
    when: "cold",
  },
  itl_ms: {
    shape: "gaps",
    of: "text",
    label: "gap between chunks",
    unit: "ms",
    better: "lower",
    columns: main(35, "gap ms", ["p99"]),
  },
  chars_per_s: {
    shape: "rate",
    fields: ["text_chars"],
    of: "text",
    label: "total throughput in characters",
    unit: "chars/s",
    better: "higher",
    compared: "total chars/s",
    charts: [],
  },
  decode_chars_s: {
    part: "decode",
    shape: "streams",
    fields: ["text_chars"],
    of: "text",
    label: "decode speed in characters",
    unit: "chars/s a stream",
    better: "higher",
    compared: "decode chars/s",
    charts: [],
  },
  ttft_p90_ms: {
    part: "wait",
    shape: "tail",
    per: "ttft_ms",
    label: "p90 time to first token",
    unit: "ms",
    better: "lower",
    compared: "TTFT p90 ms",
    speech: { label: "p90 time to first audio", compared: "first audio p90" },
  },
  longest_gap_ms: {
    part: "pause",
    shape: "tail",
    per: "itl_max_ms",
    of: "text",
    label: "p90 of the streams' longest gaps",
    unit: "ms",
    better: "lower",
    compared: "long gaps ms",
  },
} as const satisfies Record<string, Metric & (Directed | { compared?: never; charts?: never })>;

export type MetricName = keyof typeof METRICS;
/** The names of the metrics whose entries fit `Part`. */
type NameWith<Part> = {
  [Name in MetricName]: (typeof METRICS)[Name] extends Part ? Name : never;
}[MetricName];
export type NameOfShape<Shape extends Metric["shape"]> = NameWith<{ shape: Shape }>;
export type ComparedName = NameWith<{ compared: string }>;

export const METRIC_NAMES = Object.keys(METRICS) as MetricName[];
export const COMPARED_NAMES = METRIC_NAMES.filter((name) => "compared" in METRICS[name]) as ComparedName[];

export const namesOfShape = <Shape extends Metric["shape"]>(...shapes: Shape[]) =>
  METRIC_NAMES.filter((name) =>
    shapes.some((shape) => shape === METRICS[name].shape),
  ) as NameOfShape<Shape>[];

/** A metric as it is for text, or for speech. */
export function metricOf(name: MetricName, speech = false): Metric {
  const metric: Metric = METRICS[name];
  return speech ? { ...metric, ...metric.speech } : metric;
}

/** A cell in which all failed made 0 of its own kind of output, and has no figure for the other kind. */
export const appliesTo = (name: MetricName, speech: boolean): boolean =>
  metricOf(name).of !== (speech ? "text" : "speech");

export const CHAR_NAMES = COMPARED_NAMES.flatMap((name) => metricOf(name).inChars ?? []) as ComparedName[];

/** The figures that a comparison rests on, and that `precision` narrows. */
export const HEADLINE_NAMES = COMPARED_NAMES.filter(
  (name) => metricOf(name).shape !== "tail" && !CHAR_NAMES.includes(name),
);

/** A closed loop's opening burst, in which all prompts come at once, distorts it. */
export const suffersBurst = (name: MetricName): boolean =>
  ["wait", "pause"].includes(metricOf(name).part ?? "");
