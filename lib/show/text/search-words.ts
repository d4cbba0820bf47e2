import type { Slo } from "../../judge/slo.js";
import { UNITS } from "../../schema/names.js";
import type { Searched, SearchRecord } from "../../schema/search.js";
import { numeral } from "../../util/words.js";

export const levelText = (over: Searched, level: number, counts = "requests"): string =>
  over === "concurrency"
    ? `concurrency ${numeral(level)}`
    : `${numeral(level)} ${UNITS[over].replace("requests", counts)}`;

export function sloText({ ttft_ms, decode_tok_s, total_s, itl_ms }: Slo, speech = false): string {
  const limits = [
    ttft_ms && `${speech ? "first audio" : "TTFT"} ≤ ${numeral(ttft_ms)} ms`,
    decode_tok_s && `decode ≥ ${numeral(decode_tok_s)} tok/s`,
    total_s && `reply time ≤ ${numeral(total_s)} s`,
    itl_ms && `every gap ≤ ${numeral(itl_ms)} ms`,
  ];
  return limits.filter(Boolean).join(" and ");
}

/** What a search's answer has to keep to. */
export function limitsText(
  { slo, max_slowdown }: Pick<SearchRecord, "slo" | "max_slowdown">,
  speech = false,
): string {
  const limits = [
    slo && sloText(slo, speech),
    max_slowdown && `at most ${numeral(100 * max_slowdown)}% slowdown`,
  ];
  return `with ${limits.filter(Boolean).join(" and ")}`;
}
