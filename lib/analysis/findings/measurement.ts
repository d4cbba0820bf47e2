import { bestBy } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import type { SummarizedCell } from "../cell-summary.js";
import { medianOf, quantileOf } from "../distribution.js";
import type { MeasuredRound } from "../rounds.js";
import { figure, numeral, percent } from "../words.js";
import { affected, type CellChecks, type Observation, waitName } from "./finding.js";
import { TELLING_CHUNKS } from "./serving.js";

// A delay matters from this share of the figure that it adds to.
const MATERIAL_SHARE = 0.05;
// Any machine shows this much scheduling noise now and then.
const NOISE_MS = 10;
const LOOPBACK_MS = 2;

function tokensEstimated(cell: SummarizedCell): Observation | null {
  const { texts, numbers } = cell.table;
  const estimated = affected(cell, 0, (row) => {
    const source = texts.token_source.at(row);
    if (source !== null) return source === "chunks";
    return (
      Number.isNaN(numbers.prompt_tokens.at(row)) &&
      numbers.completion_tokens.at(row) === numbers.chunks.at(row)
    );
  });
  return (
    estimated && {
      evidence: `The server gave no token count for ${estimated.count}, so chunks were counted. A chunk can hold several tokens, and token rates may read too low.`,
      remedy: "Have the server, and any proxy before it, pass on usage (stream_options.include_usage).",
      weight: estimated.weight,
    }
  );
}

function buffered(cell: SummarizedCell): Observation | null {
  if (cell.settings.stream === false) return null;
  const { chunks, reads, t_first_token, t_last_token } = cell.table.numbers;
  const readsOf = (row: number) => (t_first_token.at(row) === t_last_token.at(row) ? 1 : reads.at(row));
  const isBunched = (row: number) => chunks.at(row) >= TELLING_CHUNKS && readsOf(row) <= chunks.at(row) / 4;
  const bunched = affected(cell, 0.25, isBunched);
  if (!bunched) return null;
  const typical = `${plural(medianOf(bunched.rows, chunks.read), "chunk")} in ${plural(medianOf(bunched.rows, readsOf), "read")}`;
  return {
    evidence: `Output came in bursts in ${bunched.count}: typically ${typical}. TTFT and decode speed then time the buffer, not the model.`,
    remedy:
      "Turn off buffering and compression in any proxy (nginx: proxy_buffering off), or reach the server directly.",
    weight: bunched.weight,
  };
}

function networkLatency({ table, okRows, speech, summary }: SummarizedCell): Observation | null {
  const ttft = summary.ttft_ms;
  // Handshakes of one wave wait for each other, so the quick ones are the ones that time the network.
  const trip = quantileOf(okRows, table.numbers.connect_ms.read, 0.1);
  if (!ttft || !(trip >= Math.max(LOOPBACK_MS, MATERIAL_SHARE * ttft.p50))) return null;
  if (okRows.some((row) => table.numbers.connect_ms.at(row) < LOOPBACK_MS / 2)) return null;
  return {
    evidence: `Connecting took ${figure(trip)} ms. ${speech ? "First-audio time" : "TTFT"} holds one such round trip, which is ${percent(trip / ttft.p50)} of its median.`,
    remedy: "To time the server alone, run streambench on its machine or close to it.",
    weight: trip / ttft.p50,
  };
}

/** The round's worst sign of a busy client. A `weight` over 1 could have moved a figure. */
function strainOf({ line, seconds, spans }: MeasuredRound, ttftMs: number) {
  if (!line) return undefined;
  const limit = Math.max(NOISE_MS, MATERIAL_SHARE * ttftMs);
  const spreadLimit = Math.max(NOISE_MS, Math.min(ttftMs, (MATERIAL_SHARE * 1000 * seconds) / spans.length));
  const sign = (value: number | null, most: number, seen: (text: string) => string) => ({
    weight: (value ?? 0) / most,
    seen: () => seen(figure(value ?? 0)),
  });
  const signs = [
    sign(line.loop_lag_p99_ms, limit, (ms) => `its event loop ran ${ms} ms late (p99)`),
    sign(line.send_late_p99_ms, limit, (ms) => `it sent ${ms} ms behind the schedule (p99)`),
    sign(line.send_spread_ms, spreadLimit, (ms) => `it took ${ms} ms to send a wave`),
    // Over a shorter round, the CPU figure is mostly the round's set-up.
    sign(seconds >= 1 ? line.client_cpu_pct : null, 90, (pct) => `it used ${pct}% of a core`),
  ];
  return bestBy(signs, ({ weight }) => weight);
}

function clientSaturated({ rounds, summary }: SummarizedCell): Observation | null {
  if (!summary.total_s) return null;
  const ttftMs = summary.ttft_ms?.p50 ?? 1000 * summary.total_s.p50;
  const strains = rounds.flatMap((round) => strainOf(round, ttftMs) ?? []).filter(({ weight }) => weight > 1);
  const worst = bestBy(strains, ({ weight }) => weight);
  if (!worst || strains.length < rounds.length / 3) return null;
  return {
    evidence: `The client was too busy in ${numeral(strains.length)} of ${plural(rounds.length, "round")}: ${worst.seen()}, against a median ${summary.ttft_ms ? waitName(summary) : "reply time"} of ${figure(ttftMs)} ms. Its own delay counts as the server's.`,
    remedy:
      summary.client === "sdk"
        ? "Use client: wire, which costs far less than the SDKs."
        : "Give the client a core of its own, or lower the load; streambench calibrate shows how much this machine can time.",
    weight: worst.weight,
  };
}

export const MEASUREMENT_CHECKS = {
  tokens_estimated: tokensEstimated,
  buffered,
  network_latency: networkLatency,
  client_saturated: clientSaturated,
} satisfies CellChecks;
