import { sumOf } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import type { SummarizedCell } from "../cell-summary.js";
import { ownTokens, pagedRounds } from "../server-view.js";
import { numeral, percent } from "../words.js";
import { type CellChecks, type Observation, remedyFor } from "./finding.js";

/** Less than this share of our own tokens, such as a health check's, moves no figure. */
const FOREIGN_SHARE = 0.02;

function foreignTraffic(cell: SummarizedCell): Observation | null {
  const crowded = cell.rounds.filter(
    (round) =>
      round.line?.page_tokens && round.line.page_tokens > (1 + FOREIGN_SHARE) * ownTokens(cell, round)[1],
  );
  if (crowded.length === 0 || cell.hasLatePage) return null;
  const made = sumOf(crowded, ({ line }) => line?.page_tokens ?? 0);
  const ours = sumOf(crowded, ({ rows }) => sumOf(rows, (row) => cell.tokensOf(row) || 0));
  return {
    evidence:
      `In ${numeral(crowded.length)} of ${plural(cell.rounds.length, "round")}, the server made ${plural(made, "token")} ` +
      `by its own count, and our streams got ${numeral(ours)}. The rest was work that these figures do not count.`,
    remedy: "Stop the server's other clients, or give the run a server of its own, and measure again.",
    weight: 1 - ours / made,
  };
}

function preempted(cell: SummarizedCell): Observation | null {
  const counted = pagedRounds(cell).filter(({ line }) => line?.page_preemptions != null);
  const count = sumOf(counted, ({ line }) => line?.page_preemptions ?? 0);
  if (count === 0) return null;
  const streams = sumOf(counted, ({ rows }) => rows.length);
  const peak = cell.summary.server?.kv_usage_max ?? null;
  const full = peak === null ? "" : `, and samples showed its KV cache up to ${percent(peak)} full`;
  return {
    evidence:
      `The server counted ${plural(count, "preemption")} during ${plural(streams, "stream")}${full}. ` +
      "A preempted stream stands still, and is then computed again.",
    remedy: remedyFor(cell, {
      vllm: "Give the KV cache more room (--gpu-memory-utilization), or lower --max-num-seqs or the load.",
      sglang:
        "Give the KV cache more room (--mem-fraction-static), or lower --max-running-requests or the load.",
      other: "Give the KV cache more room, or lower the load or the lengths.",
    }),
    weight: count / streams,
  };
}

export const SERVER_VIEW_CHECKS = { preempted, foreign_traffic: foreignTraffic } satisfies CellChecks;
