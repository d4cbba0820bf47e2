import { mainWorkload } from "../figures/cell-summary.js";
import { costLack } from "../figures/cost.js";
import { type CellRef, cellRef, keyOfArm, keyOfCell } from "../read/run.js";
import { LOAD_LEVELS, workloadOf } from "../read/settings.js";
import { isLoad } from "../schema/search.js";
import { bestBy, groupBy } from "../util/collections.js";
import type { JudgedCell } from "./cell.js";
import { type Claim, leadIn } from "./claims.js";
import { type Headline, headlineOf } from "./headline.js";
import type { History } from "./history.js";
import { outsideSearches, type Search } from "./searches.js";

export interface Cost {
  /** Under an SLO, among all loads that meet it, for each workload. Otherwise under the main workload alone. */
  cheapest: (Headline & { under_slo: boolean })[];
  /** Cells with a price and no cost, and what they lack. */
  unknown: (CellRef & { lacks: "gpu_count" | "power" })[];
}

/** Null without a price. */
export function costOf(all: JudgedCell[], searches: Search[], histories: History[]): Cost | null {
  if (!all.some(({ price }) => price)) return null;
  const answers = new Set(
    searches.flatMap(({ over, best, probes }) =>
      probes.filter(({ level }) => isLoad(over) && level === best).map(keyOfCell),
    ),
  );
  const past = new Set(
    histories.flatMap(({ arm, cell, run_ids }) =>
      run_ids.slice(0, -1).map((run_id) => keyOfCell({ run_id, arm, cell })),
    ),
  );
  const cells = [
    ...outsideSearches(all, searches).filter((cell) => !past.has(keyOfCell(cell))),
    ...all.filter((cell) => answers.has(keyOfCell(cell))),
  ];
  const under_slo = cells.some(({ summary }) => summary.slo);
  const main = new Set(mainWorkload(cells.map(({ summary }) => summary)));
  const eligible = cells.filter(({ summary }) =>
    under_slo ? summary.goodput?.meets_slo && summary.backlog?.trend !== "doubtful" : main.has(summary),
  );
  const cheapest = groupBy(eligible, ({ settings }) => workloadOf(settings, LOAD_LEVELS))
    .map(cheapestIn)
    .filter((lead) => lead.cells.length + lead.barred.length > 0)
    .map((lead) => ({ ...headlineOf(lead), under_slo }));
  const unknown = all.flatMap((cell) => {
    const lacks = cell.okRows.length > 0 && !cell.speech && costLack(cell);
    return lacks ? { ...cellRef(cell), lacks } : [];
  });
  return { cheapest, unknown };
}

/** Each arm at its cheapest load. None is named behind a cheaper one that does not compare. */
function cheapestIn(cells: JudgedCell[]): Claim<"lead"> {
  const figure = cells.every(({ estimates }) => estimates.answer_cost)
    ? "answer_cost"
    : "cost_per_million_tokens";
  const savingOf = ({ estimates: { [figure]: cost } }: JudgedCell) => cost && -cost.value;
  const arms = groupBy(cells, keyOfArm).flatMap((own) => bestBy(own, savingOf) ?? []);
  const [lead, least] = [leadIn(arms, figure), bestBy(arms, savingOf)];
  const barred = lead.barred.filter(({ cell }) => cell === least);
  return barred.length > 0 ? { ...lead, cells: [], estimates: [], barred } : lead;
}
