import { quotedValue } from "../figures/cell-summary.js";
import { type ComparedName, mainFigures, signOf } from "../figures/table.js";
import type { SearchRecord } from "../schema/search.js";
import { bestBy, maxOf } from "../util/collections.js";
import type { JudgedCell } from "./cell.js";
import { type Ratio, verdictOn } from "./claims.js";
import { isShown, missesSlo, type Probe } from "./probes.js";
import { speedFigures } from "./sweeps.js";

/** A share by which a figure fell, with its 95% interval. */
export interface Fall {
  estimate: number;
  low: number;
  high: number;
}

/** A cap or a clock against the card as it was found, on fresh rounds. */
export interface Trial {
  level: number;
  rounds: number;
  /** Joules a token, or a second of audio, as the table has it. */
  energy: number;
  saving: Fall;
  /** Of the speed figure that fell most. */
  slowdown: Fall & { figure: ComparedName };
  /** Of `max_slowdown` and the SLO together. A slowdown is `broken` by its interval, and an SLO by its estimate. */
  limits: "kept" | "unclear" | "broken";
  /** Why the two do not compare, said of the cap. */
  obstacle: string | null;
  /** With a price, by how much a token's cost fell. */
  cost_saving: Fall | null;
}

/** A limit binds only under this share of what the card reaches by itself. */
const BINDING_SHARE = 0.98;

/** The highest draw, or clock, of any of the cards when left alone. Null where that says nothing of what is capped. */
export function uncappedLevel({ over }: SearchRecord, uncapped: JudgedCell | undefined): number | null {
  const gpus = uncapped?.record?.settings.cap_commands ? [] : (uncapped?.summary.power?.gpus ?? []);
  const reached = maxOf(gpus, (gpu) =>
    over === "clock_mhz"
      ? (gpu.clock_sm_mhz?.max ?? 0)
      : Math.min(gpu.busy_max_w ?? 0, gpu.enforced_limit_w ?? Number.POSITIVE_INFINITY),
  );
  return reached || null;
}

/** The levels that may bind, in round steps. A card's clock moves by 15 MHz. */
export function ladderOf({ over, from, to }: SearchRecord, uncapped: number | null): number[] {
  const top = Math.min(
    to ?? Number.POSITIVE_INFINITY,
    BINDING_SHARE * (uncapped ?? Number.POSITIVE_INFINITY),
  );
  if (!(top >= from && Number.isFinite(top))) return [];
  const steps = over === "clock_mhz" ? [15, 30] : [1, 2, 5, 10];
  const step = steps.findLast((each) => each <= (top - from) / 35) ?? (steps[0] as number);
  const first = Math.floor(from / step) + 1;
  return [
    from,
    ...Array.from(
      { length: Math.max(0, Math.floor(top / step) - first + 1) },
      (_, at) => step * (first + at),
    ),
  ];
}

function fallOf({ effect, low, high }: Ratio, sign = 1): Fall | null {
  if (low === null || high === null) return null;
  const ends = [low, high].map((bound) => 1 - bound ** sign);
  return { estimate: -Math.expm1(sign * effect.value), low: Math.min(...ends), high: Math.max(...ends) };
}

/** Null without two rounds a side that have the figures. */
export function trialOf({ max_slowdown }: SearchRecord, probe: Probe, uncapped: Probe): Trial | null {
  const [cell, baseline] = [probe.parts.confirm, uncapped.parts.confirm];
  if (!cell || !baseline) return null;
  const ratioIn = (name: ComparedName) => verdictOn([baseline], [cell], name);
  const { energy: energyName } = mainFigures(cell);
  const energy = ratioIn(energyName);
  const saving = energy && fallOf(energy.estimates[0] as Ratio);
  const slowdowns = speedFigures(cell).flatMap((figure) => {
    const [ratio] = ratioIn(figure)?.estimates ?? [];
    const fall = ratio && fallOf(ratio, signOf(figure));
    return fall ? { ...fall, figure } : [];
  });
  const [cost] = ratioIn("cost_per_million_tokens")?.estimates ?? [];
  const most = max_slowdown ?? Number.POSITIVE_INFINITY;
  const slowdown = slowdowns.find(({ low }) => low > most) ?? bestBy(slowdowns, ({ high }) => high);
  if (!energy || !saving || !slowdown) return null;
  const { confirm: slo } = probe.tests;
  const isBroken = slowdown.low > most || missesSlo(probe);
  const isKept = slowdown.high <= most && (!slo || isShown(probe));
  return {
    level: probe.level as number,
    rounds: cell.rounds.length,
    energy: quotedValue(cell.summary, energyName) as number,
    saving,
    slowdown,
    limits: isBroken ? "broken" : isKept ? "kept" : "unclear",
    obstacle: energy.barred.find((each) => each.cell === cell)?.obstacle.reason ?? null,
    cost_saving: cost ? fallOf(cost) : null,
  };
}

/** The probe that was put to the trial last. */
export function lastTried({ decisions }: SearchRecord, probes: Probe[]): Probe | undefined {
  const { rounds = [] } = decisions.findLast(({ stage }) => stage === "confirm") ?? {};
  return probes.find(({ level }) => level !== null && rounds.some((round) => round.level === level));
}
