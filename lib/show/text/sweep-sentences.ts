import { mainWorkload, quotedValue } from "../../figures/cell-summary.js";
import { type ComparedName, figureOf, mainFigures } from "../../figures/table.js";
import type { CellSummary } from "../../judge/cell.js";
import type { Sweep, SweepPoint } from "../../judge/sweeps.js";
import { type CellRef, cellFinder, keyOfArm } from "../../read/run.js";
import { LOAD_LEVELS } from "../../read/settings.js";
import { groupBy, keyOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { dollars, figure, listed, numeral, percent } from "../../util/words.js";
import type { Labels } from "../labels.js";
import type { Summary } from "../summary.js";
import { joined, type Section } from "./layout.js";

/** A section for each set of arms, with a sentence for each workload. */
export function sweepSections({ sweeps, cells }: Summary, labels: Labels): Section[] {
  const cellOf = cellFinder(cells);
  const families = groupBy(sweeps, ({ points }) => keyOf(points.map(keyOfArm)));
  return families.map((family) => {
    const sentences = family.map((sweep) => {
      const cell = firstCell(sweep, cellOf);
      const workload = labels.workload(cell);
      return `${workload ? `At ${workload}: ` : ""}${sentenceOf(sweep, cellOf, family.length > 3)}`;
    });
    return {
      title: `Power sweep of ${labels.arms(family[0].points)}`,
      sentences,
      isInLead: sweeps.length === 1,
    };
  });
}

const firstCell = ({ points, cell }: Sweep, cellOf: (ref: CellRef) => CellSummary): CellSummary =>
  cellOf({ ...(points[0] as SweepPoint), cell });

const MAX_TOLD_SWEEPS = 2;

/** The caps to choose under the main workload. Of many sweeps, those with one answer are told together. */
export function sweepLead({ sweeps, cells }: Summary, labels: Labels): string[] {
  const cellOf = cellFinder(cells);
  const main = new Set(mainWorkload(sweeps.map((sweep) => firstCell(sweep, cellOf))));
  const own = sweeps.filter((sweep) => main.has(firstCell(sweep, cellOf)));
  const [cell] = main;
  if (!cell) return [];
  const load = labels.workload(cell, unique([...labels.varying, ...LOAD_LEVELS]));
  const isOnly = own.length === 1 && cells.every((each) => own[0]?.arms.includes(each.arm));
  const nameOfSweep = ({ points }: Sweep) => labels.family(points) + labels.mark(points[0] as SweepPoint);
  const clean = own.filter(
    (sweep) =>
      own.length > MAX_TOLD_SWEEPS && sweep.caps_left_out.length + sweep.caps_without_energy_w.length === 0,
  );
  const single = own.filter((sweep) => !clean.includes(sweep));
  const told = single
    .slice(0, MAX_TOLD_SWEEPS + 1)
    .map(
      (sweep) => `${isOnly ? "" : `For ${nameOfSweep(sweep)}: `}${sentenceOf(sweep, cellOf, own.length > 1)}`,
    );
  const together = (answerOf: (sweep: Sweep) => string): string =>
    groupBy(clean, answerOf)
      .map(
        (alike) =>
          `${answerOf(alike[0])} for ${alike.length === own.length ? `all ${own.length} sweeps` : listed(alike.map(nameOfSweep), 4)}`,
      )
      .join("; ");
  const goal = listed(clean[0]?.judged_by.map((each) => nameOf(each, cell.speech)) ?? []);
  const covered = new Set(own.flatMap(({ points }) => points.map(keyOfArm)));
  const elsewhere = sweeps.filter(({ points }) => !points.some((point) => covered.has(keyOfArm(point))));
  const untold = single.length - told.length + unique(elsewhere.map(nameOfSweep)).length;
  return [
    joined([
      `Power caps${load && ` at ${load}`}${own.every(({ has_intervals, caps_without_energy_w }) => has_intervals && caps_without_energy_w.length === 0) ? ", chosen with 95% confidence" : ""}:`,
      clean.length > 0 &&
        `The least energy is at ${together((sweep) => oneOf(sweep, sweep.most_efficient_caps_w))}.`,
      clean.length > 0 &&
        `The lowest cap shown to be within 5% of the best ${goal} is ${together(lowestNearBest)}.`,
      clean.some(({ cheapest_caps_w }) => cheapest_caps_w.length > 0) &&
        `The least cost is at ${together((sweep) => oneOf(sweep, sweep.cheapest_caps_w))}.`,
      clean.some(({ has_intervals }) => !has_intervals) && NO_INTERVAL,
      ...told,
      untold > 0 && `The full summary has ${plural(untold, "more sweep")}.`,
    ]),
  ];
}

function oneOf(sweep: Sweep, caps: number[]): string {
  return caps.length > 1
    ? `one of ${watts(sweep, caps)}`
    : caps.length > 0
      ? watts(sweep, caps)
      : "an unknown cap";
}

const lowestNearBest = ({ lowest_caps_within_5pct_w: caps }: Sweep): string =>
  caps.length > 0 ? `${numeral(caps.at(-1) as number)} W` : "none";

const NO_INTERVAL = "One round gives no interval, so any of this may be chance.";

/** A cap's figure as the table has it. */
type Quote = (cap: number, name: ComparedName) => number;

function sentenceOf(sweep: Sweep, cellOf: (ref: CellRef) => CellSummary, brief: boolean): string {
  const { speech } = firstCell(sweep, cellOf);
  const quote: Quote = (cap, name) =>
    quotedValue(cellOf({ ...pointAt(sweep, cap), cell: sweep.cell }), name) ?? Number.NaN;
  const leftOut = groupBy(sweep.caps_left_out, ({ reason }) => reason).map(
    (group) =>
      `Left out: ${watts(
        sweep,
        group.map(({ power_cap_w }) => power_cap_w),
      )}, ${group.length > 1 ? "each of which" : "which"} ${group[0].reason}.`,
  );
  return joined([
    energyAnswer(sweep, quote, speech, brief),
    speedAnswer(sweep, quote, speech, brief),
    costAnswer(sweep, quote),
    ...leftOut,
    !sweep.has_intervals && NO_INTERVAL,
  ]);
}

/** Caps that follow each other in the sweep are given as a range. */
function watts({ points }: Sweep, caps: number[]): string {
  const between = points.filter(
    ({ power_cap_w: cap }) => cap >= (caps[0] as number) && cap <= (caps.at(-1) as number),
  );
  const names = caps.map(numeral);
  return `${caps.length > 3 && between.length === caps.length ? `${names[0]} to ${names.at(-1)}` : listed(names, 12)} W`;
}

const pointAt = ({ points }: Sweep, cap: number): SweepPoint =>
  points.find(({ power_cap_w }) => power_cap_w === cap) as SweepPoint;

/** The share by which one cap's estimate lies above another's. */
const changeIn = (sweep: Sweep, name: ComparedName, cap: number, other: number): number =>
  (pointAt(sweep, cap).judged[name] ?? Number.NaN) / (pointAt(sweep, other).judged[name] ?? Number.NaN) - 1;

function nameOf(name: ComparedName, speech: boolean): string {
  const { shape, label } = figureOf(name, speech);
  return shape === "rate" ? "throughput" : label.replace("time to first token", "TTFT");
}

function energyAnswer(sweep: Sweep, quote: Quote, speech: boolean, brief: boolean): string | false {
  const { most_efficient_caps_w: caps, caps_without_energy_w: lacking, best_throughput_cap_w: top } = sweep;
  const [cap] = caps;
  if (cap === undefined) {
    const isUnmeasured = lacking.length > 0 && !brief;
    return isUnmeasured && "Energy was not measured soundly at enough caps to name the most efficient.";
  }
  const name = mainFigures({ speech }).energy;
  const joules = caps.map((each) => quote(each, name)).sort((a, b) => a - b);
  const [least, most] = [figure(joules[0] as number), figure(joules.at(-1) as number)];
  const energy = `${least === most ? least : `${least} to ${most}`} ${figureOf(name).unit}`;
  const saving = -changeIn(sweep, name, cap, top);
  const costs = sweep.judged_by.flatMap((each) => {
    const change = changeIn(sweep, each, cap, top);
    return Number.isNaN(change)
      ? []
      : `${percent(Math.abs(change))} ${change > 0 ? "more" : "less"} ${nameOf(each, speech)}`;
  });
  const trade =
    saving > 0 && !brief ? `, ${percent(saving)} less than at ${numeral(top)} W for ${listed(costs)}` : "";
  const claim =
    lacking.length > 0 || !sweep.has_intervals ? "measured the least energy" : "is the most efficient cap";
  if (caps.length === sweep.points.length) return `The caps cannot be told apart in energy: ${energy}.`;
  const answer =
    caps.length > 1
      ? `${watts(sweep, caps)} measured the least energy, ${energy}, and cannot be told apart.`
      : `${numeral(cap)} W ${claim}: ${energy}${trade}.`;
  return lacking.length > 0
    ? `There is no sound energy figure for ${watts(sweep, lacking)}, which may be more efficient. Of the other caps, ${answer}`
    : answer;
}

/** A cap that saves energy can cost money, as the card is paid by the hour. */
function costAnswer(sweep: Sweep, quote: Quote): string | false {
  const { cheapest_caps_w: caps, most_efficient_caps_w: thrifty, points, has_intervals } = sweep;
  if (caps.length === 0) return false;
  const costAt = (cap: number) => quote(cap, "cost_per_million_tokens");
  const costs = caps.map(costAt).sort((a, b) => a - b);
  const cost = `${unique([costs[0], costs.at(-1)].map((each) => dollars(each as number))).join(" to ")} a million output tokens`;
  if (caps.length === points.length) return `The caps cannot be told apart in cost: ${cost}.`;
  const dearer = thrifty.every((cap) => !caps.includes(cap)) && thrifty.at(-1);
  const claim =
    caps.length > 1
      ? "measured the least cost, and cannot be told apart"
      : has_intervals
        ? "is the cheapest"
        : "measured the least cost";
  return `${watts(sweep, caps)} ${claim}: ${cost}${dearer ? `, against ${dollars(costAt(dearer))} at the more efficient ${numeral(dearer)} W` : ""}.`;
}

function speedAnswer(sweep: Sweep, quote: Quote, speech: boolean, brief: boolean): string | false {
  const {
    lowest_caps_within_5pct_w: caps,
    judged_by,
    best_throughput_cap_w: top,
    points,
    caps_left_out,
  } = sweep;
  const [name] = judged_by;
  if (name === undefined || caps_left_out.length === points.length) return false;
  const goal = `within 5% of the best ${listed(judged_by.map((each) => nameOf(each, speech)))}${caps_left_out.length > 0 ? " among the caps that compare" : ""}`;
  const shown = caps.at(-1);
  if (shown === undefined) return `No cap is shown to be ${goal}.`;
  const best = `${figure(quote(top, name))} ${figureOf(name).unit}`;
  const against = brief ? "" : ` (${shown === top ? `its own ${best}` : `${best} at ${numeral(top)} W`})`;
  return caps.length === 1
    ? `${numeral(shown)} W ${sweep.has_intervals ? "is" : "was"} the lowest cap ${goal}${against}.`
    : `${numeral(shown)} W is ${goal}${against}. ${watts(sweep, caps.slice(0, -1))} may be too; more repeats would tell.`;
}
