import { mainWorkload, quotedValue } from "../figures/cell-summary.js";
import { halfWidthOf } from "../figures/sampling.js";
import { hasTools } from "../figures/stream-values.js";
import { COMPARED_NAMES, type ComparedName, figureOf, HEADLINE_NAMES } from "../figures/table.js";
import { type CellRef, cellRef } from "../read/run.js";
import { isJudgedByUser } from "../read/settings.js";
import { isWindowed } from "../read/windows.js";
import type { JudgedCell } from "./cell.js";
import { type Claim, hasIntervals, leadersOf, leadIn, type Ratio } from "./claims.js";
import type { Obstacle } from "./comparability.js";

/** Who leads by one figure, under the workload that speaks for the run. */
export interface Headline {
  metric: ComparedName;
  /** Those that cannot be told from the one that measured best, which comes first. Empty where none compare. */
  leaders: CellRef[];
  /** How many arms compare in this figure. */
  rivals: number;
  /** The first leader's figure, as the table has it. */
  value: number | null;
  /** As a share, the margin that was used: that of `runner_up.ratio`, or with no rival that of the figure itself. */
  half_width: number | null;
  /** The arm that measured second. `ratio` is the first leader's estimate over its own. */
  runner_up: (CellRef & { value: number; ratio: number }) | null;
  /** The margin allows for an assumed difference between server starts. */
  across_starts: boolean;
  /** Its estimates are a closed loop's, without the opening burst and the drain. */
  while_sending: boolean;
  /** Without intervals, a lead may be chance. */
  has_intervals: boolean;
  /** The best of the arms that are shown to be behind. */
  next: (CellRef & { value: number }) | null;
  left_out: (CellRef & { reason: string })[];
}

/** Whole answers come first where they were asked for, and then totals. But sessions go by what their users see, and with tools only a reply's time is known of every arm. */
function namesFor(cells: JudgedCell[]): ComparedName[] {
  const areAgents = cells.some(({ settings }) => isJudgedByUser(settings));
  const rankOf = (name: ComparedName): number =>
    areAgents && figureOf(name).within === "sessions"
      ? 3
      : name === "total_s" && cells.some(hasTools)
        ? 2
        : Number(figureOf(name).shape === "rate");
  const ofAnswers = COMPARED_NAMES.filter(
    (name) =>
      figureOf(name).shape === "answer" &&
      cells.every(({ estimates, okRows }) => estimates[name] || okRows.length === 0),
  );
  return [...(areAgents ? [] : ofAnswers), ...HEADLINE_NAMES.toSorted((a, b) => rankOf(b) - rankOf(a))];
}

export function headlinesOf(all: JudgedCell[]): Headline[] {
  const main = new Set(mainWorkload(all.map(({ summary }) => summary)));
  const cells = all.filter(({ summary }) => main.has(summary));
  const isBarredBy = (code: Obstacle["code"], lead: Claim<"lead">) =>
    lead.cells.length === 0 && lead.barred.some(({ obstacle }) => obstacle.code === code);
  return namesFor(cells).flatMap((name) => {
    const [own, { inTokens }] = [leadIn(cells, name), figureOf(name)];
    // Where tokens differ or were not counted, characters take their place.
    const lacksTokens =
      own.cells.length === 0 || cells.some(({ voided }) => voided.includes("completion_tokens"));
    const inChars = typeof inTokens === "string" && lacksTokens && leadIn(cells, inTokens as ComparedName);
    const lead = inChars && (inChars.cells.length > 0 || own.barred.length === 0) ? inChars : own;
    return lead.cells.length + lead.barred.length === 0 || isBarredBy("offered_load", lead)
      ? []
      : headlineOf(lead);
  });
}

export function headlineOf(lead: Claim<"lead">): Headline {
  const { figure: metric, cells, estimates, barred } = lead;
  const [[best], [ratio], leaders] = [cells, estimates, leadersOf(lead)];
  const quoted = (cell: JudgedCell) => ({
    ...cellRef(cell),
    value: quotedValue(cell.summary, metric) as number,
  });
  const next = cells.find((cell) => !leaders.includes(cell));
  // A third arm may be tied by a wider margin than the second is.
  const decisive = estimates[cells.indexOf(leaders[1] as JudgedCell) - 1] ?? ratio;
  const rival = cells[estimates.indexOf(decisive as Ratio) + 1];
  return {
    metric,
    leaders: leaders.map(cellRef),
    rivals: cells.length,
    value: best ? quoted(best).value : null,
    half_width: halfWidthOf(decisive ?? best?.summary.intervals[metric] ?? null),
    runner_up: decisive && rival ? { ...quoted(rival), ratio: Math.exp(-decisive.effect.value) } : null,
    across_starts: (decisive?.effect.startError ?? 0) > 0,
    while_sending: best !== undefined && isWindowed(best),
    has_intervals: best !== undefined && hasIntervals(lead),
    next: next ? quoted(next) : null,
    left_out: barred.map(({ cell, obstacle }) => ({ ...cellRef(cell), reason: obstacle.reason })),
  };
}
