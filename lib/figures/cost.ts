import type { MeasuredCell, MeasuredRound } from "../read/run.js";
import { memo, unique } from "../util/collections.js";
import { known } from "../util/distribution.js";
import { field, perOutput, perSecond } from "./figure.js";
import { powerOf } from "./power.js";

const [SECONDS_AN_HOUR, JOULES_A_KWH] = [3600, 3.6e6];
const throughput = perSecond(field("completion_tokens"));
const energy = perOutput("j_per_token", field("completion_tokens"));

/** The user's word, or the cards that the rounds had, or 0 on a machine that was seen to have none. Otherwise null. */
export const gpuCountOf = memo(({ record, rounds, server }: MeasuredCell): number | null => {
  const said = record?.settings.gpu_count;
  if (typeof said === "number") return said;
  const [seen, ...others] = unique(rounds.map(({ line }) => line?.gpu_uuids?.split(",").length));
  if (others.length > 0) return null;
  return seen ?? (server?.machine?.has_gpu === false ? 0 : null);
});

/** A meter measures what its user says. The cards' power counts only if it is that of all of them. */
function hasWholePower(cell: MeasuredCell): boolean {
  const power = powerOf(cell);
  return !!power && (power.scope !== null || power.gpus.length >= (gpuCountOf(cell) ?? 0));
}

/** Why a cell with a price has no cost. */
export function costLack(cell: MeasuredCell): "gpu_count" | "power" | null {
  if (cell.price?.per_hour !== undefined && gpuCountOf(cell) === null) return "gpu_count";
  return cell.price?.per_kwh !== undefined && !hasWholePower(cell) ? "power" : null;
}

/** A figure that follows from output tokens a second and joules a token, over the cell and in each round alike. */
function fromTotals(of: (cell: MeasuredCell, tokS: number, jPerToken: number) => number) {
  const within = (cell: MeasuredCell, tokS: number | null, jPerToken: number | null): number =>
    of(cell, tokS ?? Number.NaN, hasWholePower(cell) ? (jPerToken ?? Number.NaN) : Number.NaN);
  return {
    shape: "total",
    of: "text",
    inTokens: true,
    isDerived: true,
    value: (cell: MeasuredCell) => known(within(cell, throughput.value(cell), energy.value(cell))),
    ofRound(cell: MeasuredCell) {
      // Most cells have no price, and a round's totals take a pass over its streams.
      if (Number.isNaN(within(cell, 1, 1))) return () => Number.NaN;
      const [tokS, jPerToken] = [throughput.ofRound(cell), energy.ofRound(cell)];
      return (round: MeasuredRound) => within(cell, tokS(round), jPerToken(round));
    },
  } as const;
}

export const perGpu = fromTotals((cell, tokS) => tokS / (gpuCountOf(cell) || Number.NaN));

export const perKw = fromTotals((_cell, _tokS, jPerToken) => 1000 / jPerToken);

export const perMillion = fromTotals((cell, tokS, jPerToken) => {
  const { per_hour, per_kwh } = cell.price ?? {};
  if (per_hour === undefined && per_kwh === undefined) return Number.NaN;
  const paidFor = Math.max(1, gpuCountOf(cell) ?? Number.NaN);
  const rent = per_hour === undefined ? 0 : (per_hour * paidFor) / SECONDS_AN_HOUR / tokS;
  return 1e6 * (rent + (per_kwh === undefined ? 0 : (per_kwh * jPerToken) / JOULES_A_KWH));
});
