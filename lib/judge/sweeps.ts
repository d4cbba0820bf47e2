import { isOverloaded } from "../figures/cell-summary.js";
import { hasTools } from "../figures/stream-values.js";
import { type ComparedName, figureOf, mainFigures } from "../figures/table.js";
import type { ArmRef } from "../read/run.js";
import { isJudgedByUser, isOpenLoop, settingEntries } from "../read/settings.js";
import { groupBy, keyOf, unique } from "../util/collections.js";
import { canonicalJson } from "../util/text.js";
import { hasFinding, type JudgedCell } from "./cell.js";
import { hasIntervals, leadersOf, leadIn, standingsIn } from "./claims.js";

export interface SweepPoint extends ArmRef {
  /** For an arm that asked for no cap, the limit that the card enforced. */
  power_cap_w: number;
  /** This and `j_per_token` are null for speech; the two audio figures are null for text. */
  output_tok_s: number | null;
  audio_s_per_s: number | null;
  mean_w: number | null;
  j_per_token: number | null;
  j_per_audio_s: number | null;
  cap_binding: boolean | null;
  /** The geometric means that the answers rest on: each of `judged_by`, and energy. */
  judged: Partial<Record<ComparedName, number>>;
}

/** Arms that differ only in their power cap, under one workload. */
export interface Sweep {
  cell: string;
  arms: string[];
  /** The least energy for its output; null unless every cap has an energy figure and that one stands alone. */
  best_efficiency_cap_w: number | null;
  /** By the estimates alone: the lowest cap within 5% of the best in each of `judged_by`, and the fastest cap. */
  lowest_cap_within_5pct_w: number;
  best_throughput_cap_w: number;
  points: SweepPoint[];
  /** What speed means here: total throughput, or under a rate, where that is the offered load, what a stream sees. Among pauses, what a user sees. */
  judged_by: ComparedName[];
  /** Of the caps with an energy figure, those that cannot be told from the most efficient. */
  most_efficient_caps_w: number[];
  /** The caps that may be the lowest within 5%. The last of them is shown to be within it. */
  lowest_caps_within_5pct_w: number[];
  /** Without intervals, these sets hold the caps within 2% of the answer, which may be chance. */
  has_intervals: boolean;
  caps_without_energy_w: number[];
  /** Caps that can be no answer, such as one that was overloaded. */
  caps_left_out: { power_cap_w: number; reason: string }[];
  /** With a price, the caps that cannot be told from the cheapest. */
  cheapest_caps_w: number[];
}

type Group = [JudgedCell, ...JudgedCell[]];

export function sweepsOf(cells: JudgedCell[]): Sweep[] {
  const alike = (cell: JudgedCell) =>
    keyOf(cell.cell, cell.simulated, settingEntries(cell.settings, ["power_cap_w"]));
  return groupBy(cells.filter(isUsable), alike)
    .flatMap(byRun)
    .flatMap((group) => (hasDistinctCaps(group) ? [group] : groupBy(group, settingsButCap)))
    .map((group) =>
      hasDistinctCaps(group) ? group : group.filter((cell) => cell.settings.power_cap_w !== null),
    )
    .filter((group) => group.length > 1 && hasDistinctCaps(group))
    .filter((group) => group.some((cell) => cell.settings.power_cap_w !== null))
    .map(sweepFrom);
}

const capOf = ({ summary }: JudgedCell): number | null =>
  summary.power_cap_w ?? summary.power?.gpus[0]?.enforced_limit_w ?? null;

const isUsable = (cell: JudgedCell): boolean =>
  capOf(cell) !== null && cell.okRows.length > 0 && !hasFinding(cell.summary, "cap_changed");

// Whoever sets caps by hand makes one run a cap; those runs form a sweep when they share a machine.
function byRun(cells: Group): Group[] {
  const runs = groupBy(cells, (cell) => cell.run_id);
  const machine = (cell: JudgedCell) => keyOf([...cell.hosts].sort(), cell.rounds[0]?.line?.gpu_uuids);
  const singles = runs.filter((run) => run.length === 1).flat();
  return [...runs.filter((run) => run.length > 1), ...groupBy(singles, machine)];
}

const hasDistinctCaps = (cells: JudgedCell[]): boolean => unique(cells.map(capOf)).length === cells.length;

// Two arms at one cap differ in something that lines do not hold, such as the server's command.
function settingsButCap({ record }: JudgedCell): string {
  const { arm, power_cap_w, ...others } = record?.fingerprints ?? {};
  return canonicalJson(others);
}

const NEARLY = 0.95;

export function speedFigures(cell: JudgedCell): ComparedName[] {
  const { speech, settings } = cell;
  if (!isOpenLoop(settings)) return [isJudgedByUser(settings) ? "user_tok_s" : mainFigures({ speech }).total];
  if (speech) return ["rtf", "ttft_ms"];
  return settings.stream === false || hasTools(cell) ? ["total_s"] : ["decode_tok_s", "ttft_ms"];
}

function sweepFrom(unordered: JudgedCell[]): Sweep {
  const capsOf = (some: JudgedCell[]) => some.map((cell) => capOf(cell) as number).sort((a, b) => a - b);
  const cells = unordered.toSorted((a, b) => (capOf(a) as number) - (capOf(b) as number)) as Group;
  const energyName = mainFigures(cells[0]).energy;
  const isUncounted = cells.some(({ voided }) => voided.includes("completion_tokens"));
  const judged_by = speedFigures(cells[0])
    .map((name) => ((isUncounted && figureOf(name).inTokens) || name) as ComparedName)
    .filter((name) => cells.some(({ estimates }) => estimates[name]));
  // Under a rate the objective is what the speed is for, so a cap that loses it is no answer.
  const meets = ({ summary }: JudgedCell) => summary.goodput?.meets_slo === true;
  const mustMeet = isOpenLoop(cells[0].settings) && cells.some(meets);
  const usable = cells.filter((cell) => !mustMeet || meets(cell) || isOverloaded(cell.summary));
  const [speeds, energy] = [judged_by.map((name) => leadIn(usable, name)), leadIn(usable, energyName)];
  const reasons = new Map(
    [energy, ...speeds].flatMap(({ barred }) => barred.map(({ cell, obstacle }) => [cell, obstacle.reason])),
  );
  for (const cell of cells) if (!usable.includes(cell)) reasons.set(cell, "missed the SLO");

  const cost = leadIn(usable, "cost_per_million_tokens");
  const standings = speeds.map(standingsIn);
  const within = (bound: (standing: { low: number; high: number }) => number) =>
    cells.filter((cell) =>
      standings.every((own) => own.some((each) => each.cell === cell && bound(each) >= NEARLY)),
    );
  const [shown] = within(({ low }) => low);
  const possible = within(({ high }) => high);
  const [likeliest] = within(({ low, high }) => Math.sqrt(low * high));
  const fastest = speeds[0]?.cells[0] ?? (cells.at(-1) as JudgedCell);

  const lacking = cells.filter((cell) => !reasons.has(cell) && !cell.estimates[energyName]);
  const isSlack = ({ summary }: JudgedCell) => summary.power?.cap_binding === false;
  const leaders = leadersOf(energy);
  // Caps that the card never reaches are one setting, however their rounds fell.
  const alike = leaders.some(isSlack)
    ? standingsIn(energy).filter(({ cell, high }) => isSlack(cell) && high > NEARLY)
    : [];
  const thriftiest = capsOf(
    energy.cells.length > 1 ? unique([...leaders, ...alike.map(({ cell }) => cell)]) : [],
  );
  return {
    cell: cells[0].cell,
    arms: cells.map(({ arm }) => arm),
    best_efficiency_cap_w: thriftiest.length === 1 && lacking.length === 0 ? (thriftiest[0] as number) : null,
    lowest_cap_within_5pct_w: capOf(likeliest ?? fastest) as number,
    best_throughput_cap_w: capOf(fastest) as number,
    points: cells.map((cell) => pointOf(cell, [...judged_by, energyName, cost.figure])),
    judged_by,
    most_efficient_caps_w: thriftiest,
    lowest_caps_within_5pct_w: capsOf(shown ? possible.slice(0, possible.indexOf(shown) + 1) : []),
    has_intervals: [...speeds, energy].every(hasIntervals),
    caps_without_energy_w: capsOf(lacking),
    cheapest_caps_w: capsOf(cost.cells.length > 1 ? leadersOf(cost) : []),
    caps_left_out: cells.flatMap((cell) => {
      const reason = reasons.get(cell);
      return reason ? { power_cap_w: capOf(cell) as number, reason } : [];
    }),
  };
}

function pointOf(cell: JudgedCell, names: ComparedName[]): SweepPoint {
  const { run_id, arm, output_tok_s, audio_s_per_s, power } = cell.summary;
  return {
    run_id,
    arm,
    power_cap_w: capOf(cell) as number,
    output_tok_s,
    audio_s_per_s,
    mean_w: power?.mean_w ?? null,
    j_per_token: power?.j_per_token ?? null,
    j_per_audio_s: power?.j_per_audio_s ?? null,
    cap_binding: power?.cap_binding ?? null,
    judged: Object.fromEntries(
      names.map((name) => [name, cell.summary.intervals[name]?.estimate]).filter(([, value]) => value),
    ),
  };
}
