import { sumOf } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import type { SummarizedCell } from "../cell-summary.js";
import { ownTokens, pagedRounds } from "../server-view.js";
import { numeral, percent } from "../words.js";
import { type CellChecks, type Observation, remedyFor } from "./finding.js";

/** Less than this share of our own tokens, such as a health check's, moves no figure. */
const FOREIGN_SHARE = 0.02;

function foreignTraffic(cell: SummarizedCell): Observation | null {
  const rounds = pagedRounds(cell).flatMap((round) => {
    const made = round.line?.page_tokens;
    const [least, most] = ownTokens(cell, round);
    return made == null || !Number.isFinite(most) ? [] : [{ round, made, least, most }];
  });
  // Tokens that one round lacks were counted late, and may be another's excess.
  const late = sumOf(rounds, ({ made, least }) => Math.max(0, least - made));
  const crowded = rounds.filter(({ made, most }) => made > (1 + FOREIGN_SHARE) * most);
  if (sumOf(crowded, ({ made, most }) => made - most) <= late) return null;
  const made = sumOf(crowded, (each) => each.made);
  const ours = sumOf(crowded, ({ round }) => sumOf(round.rows, (row) => cell.tokensOf(row) || 0));
  return {
    evidence:
      `In ${numeral(crowded.length)} of ${plural(cell.rounds.length, "round")}, the server made ${plural(made, "token")} ` +
      `by its own count, and our streams got ${numeral(ours)}. The rest was work that these figures do not count.`,
    remedy: "Stop the server's other clients, or give the run a server of its own, and measure again.",
    weight: 1 - ours / made,
  };
}

function preempted(cell: SummarizedCell): Observation | null {
  const { server, streams } = cell.summary;
  if (!server?.preemptions) return null;
  const full =
    server.kv_usage_max === null
      ? ""
      : `, and samples showed its KV cache up to ${percent(server.kv_usage_max)} full`;
  return {
    evidence:
      `The server counted ${plural(server.preemptions, "preemption")} during ${plural(streams, "stream")}${full}. ` +
      "A preempted stream stands still, and is then computed again.",
    remedy: remedyFor(cell, {
      vllm: "Give the KV cache more room (--gpu-memory-utilization), or lower --max-num-seqs or the load.",
      sglang:
        "Give the KV cache more room (--mem-fraction-static), or lower --max-running-requests or the load.",
      other: "Give the KV cache more room, or lower the load or the lengths.",
    }),
    weight: server.preemptions / streams,
  };
}

export const SERVER_VIEW_CHECKS = { preempted, foreign_traffic: foreignTraffic } satisfies CellChecks;
