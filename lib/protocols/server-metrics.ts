import { groupBy, keyOf, maxOf, recordOf, sumOf } from "../util/collections.js";
import { MIB } from "../util/text.js";
import type { Control } from "../wire/control.js";
import { parsePage, type Series } from "./prometheus.js";

/** Each figure's names on the pages of vLLM, SGLang and llama.cpp. The first that a page has counts. */
const NAMES = {
  requests_running: ["vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing"],
  requests_waiting: ["vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred"],
  kv_usage: [
    ...["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"],
    ...["sglang:token_usage", "llamacpp:kv_cache_usage_ratio"],
  ],
  generated_tokens: [
    ...["vllm:generation_tokens_total", "sglang:generation_tokens_total"],
    "llamacpp:tokens_predicted_total",
  ],
  preemptions: ["vllm:num_preemptions_total", "sglang:num_retracted_requests_total"],
  queue_s: ["vllm:request_queue_time_seconds_sum", "sglang:queue_time_seconds_sum"],
  queued: ["vllm:request_queue_time_seconds_count", "sglang:queue_time_seconds_count"],
  drafted: ["vllm:spec_decode_num_draft_tokens_total", "llamacpp:spec_decode_num_draft_tokens_total"],
  accepted: ["vllm:spec_decode_num_accepted_tokens_total", "llamacpp:spec_decode_num_accepted_tokens_total"],
  started: ["process_start_time_seconds"],
};
export type Figure = keyof typeof NAMES;
const FIGURES = Object.keys(NAMES) as Figure[];
const WANTED = new Set(Object.values(NAMES).flat());
const NOT_SUMMED: Figure[] = ["kv_usage", "started"];
/** SGLang's ranks of one scheduler each repeat its value. */
const REPEATING_LABELS = ["tp_rank", "pp_rank", "moe_ep_rank"];
/** On these, SGLang's empty priority is the total of the others. On a counter it is one more part. */
const WITH_TOTAL: Figure[] = ["requests_running", "requests_waiting"];

export const MAX_PAGE_MIB = 4;

/** What a server's metrics page says. A figure that it lacks is null. */
export type Reading = Record<Figure, number | null> & {
  /** How far `generated_tokens` may be off, as llama.cpp prints six digits. */
  rounding: number;
  bytes: number;
};

export function readingOf(page: string): Reading {
  const found = parsePage(page, WANTED);
  const figures = recordOf(FIGURES, (figure) => {
    const series = NAMES[figure].map((name) => found.get(name)).find(Boolean);
    if (!series || series.some(({ value }) => value < 0)) return null;
    const value = NOT_SUMMED.includes(figure)
      ? highest(series)
      : totalOf(series, WITH_TOTAL.includes(figure));
    return value <= (figure === "kv_usage" ? 1 : Number.MAX_SAFE_INTEGER) ? value : null;
  });
  const digits = String(Math.round(figures.generated_tokens ?? 0)).length;
  const isRounded = digits > 6 && found.has("llamacpp:tokens_predicted_total");
  return { ...figures, rounding: isRounded ? 10 ** (digits - 6) : 0, bytes: page.length };
}

const highest = (series: Series[]): number => maxOf(series, ({ value }) => value);

function totalOf(series: Series[], mayHaveTotal: boolean): number {
  const totals = series.filter(({ labels }) => mayHaveTotal && labels.priority === "");
  const sourceOf = ({ labels }: Series): string =>
    keyOf(Object.entries(labels).filter(([name]) => !REPEATING_LABELS.includes(name)));
  return sumOf(groupBy(totals.length > 0 ? totals : series, sourceOf), highest);
}

/** Rejects, with the cause, unless the page is there and is one of those servers'. */
export async function readPage(control: Control, path: string): Promise<Reading> {
  const page = await control.text(path);
  if (page.length > MAX_PAGE_MIB * MIB) throw new Error(`the page is over ${MAX_PAGE_MIB} MiB`);
  if (!/^(vllm|sglang|llamacpp):/m.test(page))
    throw new Error("the page has no figures of vLLM, SGLang or llama.cpp");
  return readingOf(page);
}
