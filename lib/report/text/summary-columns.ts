import type { CellSummary } from "../../analysis/cell-summary.js";
import { unique } from "../../analysis/collections.js";
import type { Distribution } from "../../analysis/distribution.js";
import type { DistributionName } from "../../analysis/metrics.js";
import { amount, figure, percent } from "../../analysis/words.js";
import type { GridColumn } from "./grid.js";

/** A column of figures. It is shown when some cell has one, and null is shown as a dash. */
export interface FigureColumn extends GridColumn {
  text(cell: CellSummary): string | null;
}

export const THIN_MARK = "*";
/** A quantile needs enough streams for one of them to lie beyond it. */
export const STREAMS_NEEDED = { min: 1, p50: 3, p90: 10, p99: 100 } as const;
type Quantile = keyof typeof STREAMS_NEEDED;

function number(
  group: string,
  title: string,
  read: (cell: CellSummary) => number | null | undefined,
  show = figure,
): FigureColumn {
  const text = (cell: CellSummary) => {
    const value = read(cell);
    return value === null || value === undefined ? null : show(value);
  };
  return { group, title, align: "right", text };
}

function quantiles(
  group: string,
  name: DistributionName | "server_start_ms" | `header_${string}`,
  shown: Quantile[],
  when: (cell: CellSummary) => boolean = () => true,
): FigureColumn[] {
  return shown.map((title) => ({
    group,
    title,
    align: "right",
    text(cell) {
      const all: Distribution | null | undefined = cell[name];
      if (!all || !when(cell)) return null;
      return figure(all[title]) + (all.count < STREAMS_NEEDED[title] ? THIN_MARK : "");
    },
  }));
}

function margin({ intervals }: CellSummary): number | null {
  const interval = intervals.output_tok_s ?? intervals.audio_s_per_s;
  return interval?.low && interval.high ? Math.sqrt(interval.high / interval.low) - 1 : null;
}

export const OK_COLUMN: FigureColumn = {
  title: "ok/total",
  align: "right",
  text: (cell) => `${cell.ok}/${cell.streams}`,
};

const REPLY_TIME = quantiles("reply s", "total_s", ["p50"], (cell) => cell.ttft_ms === null);
const MARGIN = number("total", "±", margin, (share) => (share < 1 ? percent(share) : ">99%"));
const WATTS = number("GPU", "W", (cell) => cell.power?.mean_w);

export const MAIN_COLUMNS: FigureColumn[] = [
  ...quantiles("TTFT ms", "ttft_ms", ["p50", "p90", "p99"]),
  ...REPLY_TIME,
  ...quantiles("tok/s a stream", "decode_tok_s", ["min", "p50", "p90"]),
  number("total", "tok/s", (cell) => cell.output_tok_s),
  MARGIN,
  WATTS,
  number("GPU", "J/tok", (cell) => cell.power?.j_per_token),
];

export const SPEECH_COLUMNS: FigureColumn[] = [
  ...quantiles("first audio ms", "ttft_ms", ["p50", "p90"]),
  ...quantiles("rtf", "rtf", ["p50", "p90"]),
  number("total", "audio s/s", (cell) => cell.audio_s_per_s),
  MARGIN,
  number("", "stalled", (cell) => cell.stalled_share, percent),
  WATTS,
  number("GPU", "J/audio s", (cell) => cell.power?.j_per_audio_s),
];

const stalls = (cell: CellSummary) => Boolean(cell.stalled_share);
const isCold = (cell: CellSummary) => cell.warm_state === "cold";
const thinksFirst = ({ ttfa_ms, ttft_ms }: CellSummary) => (ttfa_ms?.p50 ?? 0) > 1.01 * (ttft_ms?.p50 ?? 0);

/** Figures that only some runs have, which go in a second table. */
export function extraColumns(cells: CellSummary[]): FigureColumn[] {
  const headers = unique(
    cells.flatMap((cell) => Object.keys(cell).filter((name) => name.startsWith("header_"))),
  );
  return [
    ...quantiles("TTFT from schedule ms", "ttft_from_schedule_ms", ["p50", "p99"], (cell) => !cell.speech),
    ...quantiles("audio from schedule ms", "ttft_from_schedule_ms", ["p50", "p99"], (cell) => cell.speech),
    number("steady", "tok/s", (cell) => cell.steady_output_tok_s),
    number("served", "req/s", (cell) => ((cell.load ?? "wave") === "wave" ? null : cell.requests_per_s)),
    ...quantiles("prebuffer ms", "min_prebuffer_ms", ["p50", "p90"], stalls),
    ...quantiles("answer ms", "ttfa_ms", ["p50"], thinksFirst),
    ...quantiles("server start ms", "server_start_ms", ["p50"], isCold),
    ...quantiles("model load ms", "server_load_ms", ["p50"], isCold),
    number("within the SLO", "share", (cell) => cell.goodput?.share, percent),
    number("within the SLO", "req/s", (cell) => cell.goodput?.requests_per_s),
    number("within the SLO", "tok/s", (cell) => cell.goodput?.output_tok_s),
    ...headers.flatMap((name) =>
      quantiles(
        name.replace(/^header_(server-timing)_(.*)/, "$1 $2 ms").slice(0, 40),
        name as `header_${string}`,
        ["p50", "p90"],
      ),
    ),
  ];
}

/** Short titles for the workload settings that tell rows apart. */
export const SETTING_TITLES: Record<string, string> = {
  concurrency: "conc",
  prompt_length: "prompt",
  max_tokens: "output",
  duration_s: "secs",
  warm_state: "state",
  prefix_cache: "cache",
  shared_prefix_length: "shared",
  text_length: "text",
};

export const settingText = (value: unknown): string =>
  typeof value === "number" ? amount(value) : String(value ?? "-");
