import { metricOf } from "../../schema/metrics.js";
import { recordOf } from "../../util/collections.js";
import { mainWorkload, type SummarizedCell } from "../cell-summary.js";
import type { Bounded } from "../divergence.js";
import type { Fidelity } from "../fidelity.js";
import { boundsOf } from "../intervals.js";
import type { Memory } from "../server-view.js";
import { obstacleTo } from "./comparability.js";
import { effectOf } from "./effect.js";

export const TRADED = ["decode_tok_s", "j_per_token"] as const;
export type Traded = (typeof TRADED)[number];

/** One arm's figure over another's. */
export interface Ratio extends Bounded {
  /** Why the side that is ahead may not be called so, after its name. */
  obstacle: string | null;
}

/** What an arm gains on the reference: on its arm with the same cap and clock, where there is one. */
export interface Trade extends Record<Traded, Ratio | null> {
  against: string;
  same_limits: boolean;
  memory: { of: keyof Memory; ratio: number } | null;
}

export interface Standing {
  /** The workload at which speed, energy and memory are taken: the heaviest that most arms ran. */
  cell: string | null;
  trade: Trade | null;
  /** By each figure: no other arm is shown to be better in it and in top-1 agreement too. Null without the two. */
  unbeaten: Record<Traded, boolean | null>;
}

type Score = Pick<Fidelity, "arm" | "reference" | "is_reference" | "scored_as" | "intervals">;

/** Less than this on a card is a driver's own, and the model is elsewhere. */
const LEAST_MODEL_MIB = 100;

/** One for each score. `cells` are those of their run. */
export function standingsOf(scores: Score[], cells: SummarizedCell[]): Standing[] {
  const scored = cells.filter(({ arm }) => scores.some((score) => score.arm === arm));
  const main = new Set(mainWorkload(scored.map(({ summary }) => summary)));
  const placed = scores.map((score) => ({
    ...score,
    cell: scored.find(({ arm, summary }) => arm === score.arm && main.has(summary) && summary.ok > 0),
  }));
  const references = placed.flatMap(({ is_reference, cell }) => (is_reference && cell) || []);
  return placed.map(({ cell, intervals, scored_as, is_reference, reference }) => {
    const isSetAlike = ({ settings }: SummarizedCell): boolean =>
      settings.power_cap_w === cell?.settings.power_cap_w && settings.clock_mhz === cell.settings.clock_mhz;
    const against = references.find(isSetAlike) ?? references.find(({ arm }) => arm === reference);
    const agreement = intervals?.top1_agreement;
    // Arms of one pass are exactly as faithful as each other.
    const asFaithful = placed.filter(
      (other) =>
        other.scored_as === scored_as || (other.intervals?.top1_agreement.low ?? 0) > (agreement?.high ?? 1),
    );
    return {
      cell: cell?.cell ?? null,
      trade:
        cell && against && !is_reference
          ? { ...tradeOf(against, cell), same_limits: isSetAlike(against) }
          : null,
      unbeaten: recordOf(TRADED, (name) =>
        cell?.summary.intervals[name] && agreement
          ? !asFaithful.some((other) => other.cell && other.cell !== cell && isAhead(other.cell, cell, name))
          : null,
      ),
    };
  });
}

function ratioOf(base: SummarizedCell, cell: SummarizedCell, name: Traded): Ratio | null {
  const effect = effectOf([base], [cell], name);
  if (!effect) return null;
  const [low, high] = boundsOf(effect);
  const [leader, other] =
    effect.value > 0 === (metricOf(name).better === "higher") ? [cell, base] : [base, cell];
  const obstacle = obstacleTo([leader], [other], name, Math.abs(effect.value));
  return {
    estimate: Math.exp(effect.value),
    low,
    high,
    obstacle: obstacle && `${leader.arm} ${obstacle.reason}`,
  };
}

function isAhead(cell: SummarizedCell, other: SummarizedCell, name: Traded): boolean {
  const { low = null, high = null, obstacle } = ratioOf(other, cell, name) ?? {};
  return !obstacle && (metricOf(name).better === "higher" ? (low ?? 0) > 1 : (high ?? 1) < 1);
}

function tradeOf(reference: SummarizedCell, cell: SummarizedCell): Omit<Trade, "same_limits"> {
  const both = [reference, cell];
  const isAllOnCard = ({ summary: { memory }, rounds }: SummarizedCell): boolean =>
    (memory.gpu_mib ?? 0) > Math.max(LEAST_MODEL_MIB, (memory.model_mib ?? 0) / 2) &&
    rounds.every(({ line }) => !line?.gpu_other_processes && (line?.model_gpu_share ?? 1) > 0.99);
  const isOffCard = ({ summary: { memory }, server }: SummarizedCell): boolean =>
    memory.gpu_mib === null ? server?.machine?.has_gpu === false : memory.gpu_mib < LEAST_MODEL_MIB;
  // A model on a card leaves little in its process, and a card that is shared tells nothing of the model.
  const kinds = [
    both.every(isAllOnCard) && "gpu_mib",
    both.every(isOffCard) && "server_mib",
    "model_mib",
  ] as const;
  const of = kinds.find((kind) => kind && both.every(({ summary }) => summary.memory[kind]));
  return {
    against: reference.arm,
    ...recordOf(TRADED, (name) => ratioOf(reference, cell, name)),
    memory: of ? { of, ratio: Number(cell.summary.memory[of]) / Number(reference.summary.memory[of]) } : null,
  };
}
