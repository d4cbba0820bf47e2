import { type ComparedName, metricOf } from "../../schema/metrics.js";
import type { SearchRecord } from "../../schema/search.js";
import { bestBy, maxOf } from "../../util/collections.js";
import type { SummarizedCell } from "../cell-summary.js";
import { known } from "../distribution.js";
import { boundsOf, type LogEstimate, meanEstimate } from "../intervals.js";
import type { MeasuredRound } from "../rounds.js";
import { obstacleTo } from "./comparability.js";
import type { Probe } from "./probes.js";
import { energyFigure, speedFigures } from "./sweeps.js";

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
  /** Joules a token, or a second of audio. */
  energy: number;
  saving: Fall;
  /** Of the speed figure that fell most. */
  slowdown: Fall & { figure: ComparedName };
  /** Of `max_slowdown` and the SLO together. A slowdown is `broken` by its interval, and an SLO by its estimate. */
  limits: "kept" | "unclear" | "broken";
  /** Why the two do not compare, said of the cap. */
  obstacle: string | null;
}

/** A limit binds only under this share of what the card reaches by itself. */
const BINDING_SHARE = 0.98;

/** The highest draw, or clock, of any of the cards when left alone. Null where that says nothing of what is capped. */
export function freeLevel({ over }: SearchRecord, free: SummarizedCell | undefined): number | null {
  const gpus = free?.record?.settings.cap_commands ? [] : (free?.summary.power?.gpus ?? []);
  const reached = maxOf(gpus, (gpu) =>
    over === "clock_mhz"
      ? (gpu.clock_sm_mhz?.max ?? 0)
      : Math.min(gpu.busy_max_w ?? 0, gpu.enforced_limit_w ?? Number.POSITIVE_INFINITY),
  );
  return reached || null;
}

/** The levels that may bind, in round steps. A card's clock moves by 15 MHz. */
export function ladderOf({ over, from, to }: SearchRecord, free: number | null): number[] {
  const top = Math.min(to ?? Number.POSITIVE_INFINITY, BINDING_SHARE * (free ?? Number.POSITIVE_INFINITY));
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

/** By repeat, the logarithm of a figure in these of a probe's rounds. Closed loops count while sending, if all of `among` can. */
export function logsByRepeat(
  { cell }: Probe,
  rounds: MeasuredRound[],
  name: ComparedName,
  among: Probe[],
): Map<number, number> {
  const isWindowed = among.every(
    (probe) => !probe.cell || probe.cell.judgedValues !== probe.cell.roundValues,
  );
  const values = (isWindowed ? cell?.judgedValues : cell?.roundValues)?.[name] ?? [];
  const entries = rounds.map(
    (round) => [round.repeat ?? 0, Math.log(values[cell?.rounds.indexOf(round) ?? 0] ?? 0)] as const,
  );
  return new Map(entries.filter(([, log]) => Number.isFinite(log)));
}

function fallOf(estimate: LogEstimate): Fall {
  const [low, high] = boundsOf(estimate) as [number, number];
  return { estimate: -Math.expm1(estimate.value), low: 1 - high, high: 1 - low };
}

/** Null without two pairs of rounds that have the figures. */
export function trialOf({ max_slowdown }: SearchRecord, probe: Probe, free: Probe): Trial | null {
  const [{ cell }, pair] = [probe, [probe, free]];
  if (!cell || !free.cell) return null;
  function change(name: ComparedName, sign = 1): LogEstimate | null {
    const [own, others] = pair.map((each) => logsByRepeat(each, each.rounds.confirm, name, pair));
    const differences = [...(own ?? [])].flatMap(
      ([repeat, log]) => known(sign * (log - (others?.get(repeat) ?? Number.NaN))) ?? [],
    );
    return differences.length > 1 ? meanEstimate(differences) : null;
  }
  const energyName = energyFigure(cell.speech);
  const energy = change(energyName);
  const slowdowns = speedFigures(cell).flatMap((figure) => {
    const speed = change(figure, metricOf(figure).better === "higher" ? 1 : -1);
    return speed ? { ...fallOf(speed), figure } : [];
  });
  const most = max_slowdown ?? Number.POSITIVE_INFINITY;
  const slowdown = slowdowns.find(({ low }) => low > most) ?? bestBy(slowdowns, ({ high }) => high);
  if (!energy || !slowdown) return null;
  const { confirm: slo } = probe.tests;
  const isBroken = slowdown.low > most || slo?.meets === false;
  const isKept = slowdown.high <= most && (!slo || slo.outcome === "pass");
  const logs = [...logsByRepeat(probe, probe.rounds.confirm, energyName, pair).values()];
  return {
    level: probe.level as number,
    rounds: energy.df + 1,
    energy: Math.exp(meanEstimate(logs).value),
    saving: fallOf(energy),
    slowdown,
    limits: isBroken ? "broken" : isKept ? "kept" : "unclear",
    obstacle: obstacleTo([cell], [free.cell], energyName, Math.max(0, -energy.value))?.reason ?? null,
  };
}

/** The probe that was put to the trial last. */
export function lastTried({ decisions }: SearchRecord, probes: Probe[]): Probe | undefined {
  const { rounds = [] } = decisions.findLast(({ stage }) => stage === "confirm") ?? {};
  return probes.find(({ level }) => level !== null && rounds.some((round) => round.level === level));
}
