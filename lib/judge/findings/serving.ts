import type { SummarizedCell } from "../../figures/cell-summary.js";
import { peakOverlap } from "../../figures/stream-values.js";
import { longestStalls } from "../../read/chunks.js";
import type { MeasuredRound } from "../../read/run.js";
import { bestBy, countOf, maxOf, sumOf } from "../../util/collections.js";
import { medianOf, quantileOf } from "../../util/distribution.js";
import { plural } from "../../util/text.js";
import { figure, numeral, percent, quoted, quotedList } from "../../util/words.js";
import { affected, type Findings, type Observation, remedyFor, waitName } from "./finding.js";
import { disturbanceMs } from "./machine.js";

const FAILURE_REMEDIES: Record<string, string> = {
  connect: "Check that the server is up at that address, and read its log.",
  timeout: "Lower the load, or raise timeout_s and idle_timeout_s.",
  client_limit: "The limit is this machine's: raise it (ulimit -n for open files), or lower the concurrency.",
  protocol: "Check that backend and url name the kind of server that is listening there.",
};

function failures({ summary, table, rows, speech }: SummarizedCell): Observation | null {
  const { failed, streams, ok, errors } = summary;
  const kinds = Object.entries(errors).sort((a, b) => b[1] - a[1]);
  if (!kinds[0]) return null;
  const [commonest] = kinds[0];
  const { error } = table.texts;
  const told = rows.find((row) => table.errorKind.at(row) === commonest && error.at(row));
  const example = told === undefined ? null : error.at(told);
  return {
    evidence:
      `${numeral(failed)} of ${plural(streams, "stream")} failed ` +
      `(${kinds.map(([kind, count]) => `${kind}: ${numeral(count)}`).join(", ")})` +
      `${example ? `, as in ${quoted(example)}` : ""}.` +
      (ok > 0 ? " Latencies cover only the rest, which may be the easy ones." : ""),
    remedy:
      Object.hasOwn(FAILURE_REMEDIES, commonest) && !(speech && /protocol|client_limit/.test(commonest))
        ? (FAILURE_REMEDIES[commonest] as string)
        : "Read the error field of the failed lines, and the server's log.",
    weight: failed / streams,
    cause: example ?? commonest,
  };
}

function stalls(cell: SummarizedCell): Observation | null {
  const longest = longestStalls(cell);
  const stalled = longest.size > 0 && affected(cell, 0.01, (row) => longest.has(row));
  if (!stalled) return null;
  const usual = cell.summary.itl_ms?.p50 ?? cell.summary.itl_p50_ms?.p50;
  const worst = maxOf(stalled.rows, (row) => longest.get(row) ?? 0);
  return {
    evidence:
      `Output stopped in mid-answer in ${stalled.count}, for up to ${figure(worst)} ms${usual ? `, where the median gap is ${figure(usual)} ms` : ""}. ` +
      "Decode speed averages that away.",
    remedy: stalled.rows.every((row) => cell.table.numbers.draft_tokens.at(row) > 0)
      ? "The server speculates, and checking a long draft is one long step. Shorter drafts pause less."
      : "The usual causes are other requests' prompts, which a smaller prefill batch shortens, and preemption for want of KV cache. The report's timeline shows when.",
    weight: stalled.weight,
  };
}

// A server may add a tag, a date or a folder to the name that it was asked for.
const bareName = (model: string): string =>
  (model.toLowerCase().split(/[\\/]/).filter(Boolean).at(-1) ?? "").replace(
    /(:latest|\.gguf|-\d{4}-\d\d-\d\d|-\d{8})$/,
    "",
  );

function wrongModel({ table, okRows, settings: { model } }: SummarizedCell): Observation | null {
  if (model === null) return null;
  const served = table.texts.served_model.among(okRows);
  const others = served.filter((name) => name !== "" && bareName(name) !== bareName(model));
  if (others.length === 0) return null;
  return {
    evidence: `The model asked for is ${quoted(model)}, but replies name ${quotedList(others)}.`,
    remedy:
      "Some servers answer any name with the model that they hold. Load the right one, or correct model.",
    weight: others.length,
  };
}

/** The most that a warm Ollama reports for a lone request, and the least that a real load takes. */
const [WARM_LOAD_MS, LEAST_LOAD_MS] = [400, 250];

function modelReloaded(cell: SummarizedCell): Observation | null {
  const loads = cell.summary.server_load_ms;
  if (cell.settings.warm_state === "cold" || !loads) return null;
  const { server_load_ms: load, t_send, t_last_token } = cell.table.numbers;
  // A warm Ollama reads the model's metadata for each request, and requests that come together share the cores for it.
  const warmMs = Math.min(loads.min, WARM_LOAD_MS);
  const leastOf = ({ okRows }: MeasuredRound) => quantileOf(okRows, load.read, 0);
  const usualLeast = medianOf(cell.rounds, leastOf);
  const slow = sumOf(cell.rounds, (round) => {
    // A load holds up every stream of a wave, also the quickest.
    if (leastOf(round) > Math.max(LEAST_LOAD_MS, 5 * usualLeast) + 2 * disturbanceMs(round))
      return round.okRows.length;
    const open = peakOverlap(round.okRows, t_send.read, t_last_token.read);
    const limit =
      Math.max(LEAST_LOAD_MS, Math.min(1000, 5 * warmMs), 1.2 * warmMs * (open + 1)) +
      4 * disturbanceMs(round);
    return countOf(round.okRows, (row) => load.at(row) > limit);
  });
  if (slow === 0) return null;
  return {
    evidence: `${plural(slow, "stream")} of a warm cell waited for the model to load, up to ${figure(loads.max)} ms, and TTFT includes it.`,
    remedy: remedyFor(cell, {
      ollama:
        "Keep other clients off the server, give arms of one model the same context_length, and raise OLLAMA_KEEP_ALIVE.",
      other: "Keep other clients off the server, and keep warmup above 0.",
    }),
    weight: slow,
  };
}

function coldStart({ rounds, speech }: SummarizedCell): Observation | null {
  const cold = countOf(rounds, ({ line, okRows }) => line?.warmup_failed === true && okRows.length > 0);
  if (cold === 0) return null;
  return {
    evidence: `No warm-up stream succeeded before ${numeral(cold)} of ${plural(rounds.length, "warm round")}, so ${waitName({ speech })} there may include the model's loading and other first-use costs.`,
    remedy:
      "Read the errors in warmup.jsonl. Wait until the server is ready, or raise warmup, and measure again.",
    weight: cold / rounds.length,
  };
}

function cpuOffload({ rounds, server }: SummarizedCell): Observation | null {
  // There every arm runs on the CPU, and only some servers say so.
  const lacksGpu = server?.machine && !server.machine.has_gpu && server.gpus.length === 0;
  if (lacksGpu && rounds.every(({ line }) => !line?.model_gpu_share)) return null;
  const shares = rounds.flatMap(({ line }) => line?.model_gpu_share ?? []).filter((share) => share < 1);
  const least = bestBy(shares, (share) => -share);
  if (least === undefined) return null;
  return {
    evidence:
      least === 0
        ? "None of the model was in GPU memory, so these are the CPU's figures."
        : `Only ${percent(least)} of the model was in GPU memory; the rest ran on the CPU.`,
    remedy: "If a GPU was meant, free its memory, or lower context_length, the slots or the quantization.",
    weight: sumOf(shares, (share) => 1 - share) / rounds.length,
  };
}

export const SERVING_FINDINGS = {
  failures: { inCell: failures },
  wrong_model: { inCell: wrongModel, bars: "verdict" },
  stalls: { inCell: stalls },
  model_reloaded: { inCell: modelReloaded },
  cold_start: { inCell: coldStart },
  cpu_offload: { inCell: cpuOffload },
} satisfies Findings;
