import type { CellSummary } from "../../judge/cell.js";
import { ENOUGH_RUNS, START_SPREAD } from "../../judge/effect.js";
import type { Change, History } from "../../judge/history.js";
import { cellFinder } from "../../read/run.js";
import { bestBy, groupBy, keyOf, maxOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { listed, percent } from "../../util/words.js";
import type { Labels } from "../labels.js";
import { quotedName } from "../shown.js";
import type { Summary } from "../summary.js";
import { joined, type Section } from "./layout.js";

/** A history's cells, the oldest first. */
export function runsOf({ arm, cell, run_ids }: History, cells: CellSummary[]): CellSummary[] {
  const cellOf = cellFinder(cells);
  return run_ids.map((run_id) => cellOf({ run_id, arm, cell }));
}

/** Each history's cells together and in order, where its first stood. */
export function overTime(cells: CellSummary[], { histories }: Summary): CellSummary[] {
  const places = new Map(histories.map(({ arm, cell, run_ids }) => [keyOf(arm, cell), run_ids]));
  if (places.size === 0) return cells;
  const placeOf = ({ arm, cell, run_id }: CellSummary) => places.get(keyOf(arm, cell))?.indexOf(run_id) ?? 0;
  return groupBy(cells, ({ arm, cell }) => keyOf(arm, cell)).flatMap((own) =>
    own.sort((a, b) => placeOf(a) - placeOf(b)),
  );
}

export const historyName = (cell: CellSummary, labels: Labels): string =>
  joined([labels.bare(cell) + labels.mark(cell), labels.workload(cell)], " at ");

function changeSentences(history: History, { cells }: Summary, labels: Labels): string[] {
  const runs = runsOf(history, cells);
  const [first] = runs as [CellSummary];
  const placeOf = ({ run_id }: Change) => history.run_ids.indexOf(run_id);
  const said = ({ figure, ratio, kind }: Change) =>
    `${quotedName(figure, first.speech)} ${kind === "step" ? (ratio > 1 ? "rose" : "fell") : `has ${ratio > 1 ? "risen" : "fallen"}`} by ${percent(Math.abs(ratio - 1))}${kind === "drift" ? " a run" : ""}`;
  const latestFirst = history.changes.toSorted((a, b) => placeOf(b) - placeOf(a));
  return groupBy(latestFirst, ({ run_id, kind }) => keyOf(run_id, kind)).map((own) => {
    const when = `${own[0].kind === "step" ? "at" : "since about"} the run of ${labels.run(runs[placeOf(own[0])] as CellSummary)}`;
    return `${historyName(first, labels)}: ${when}, ${listed(own.map(said), 4)}.`;
  });
}

const allChanges = (summary: Summary, labels: Labels): string[] =>
  summary.histories.flatMap((history) => changeSentences(history, summary, labels));

const MAX_TOLD = 4;

export function historyLead(summary: Summary, labels: Labels): string[] {
  const { histories, cells } = summary;
  const longest = bestBy(histories, ({ run_ids }) => run_ids.length);
  if (!longest) return [];
  const [runs, changes] = [runsOf(longest, cells), allChanges(summary, labels)];
  const count = plural(unique(histories.flatMap(({ run_ids }) => run_ids)).length, "run");
  const span = `${count}, from ${labels.run(runs[0] as CellSummary)} to ${labels.run(runs.at(-1) as CellSummary)}`;
  const flawed = maxOf(histories, ({ left_out }) => left_out);
  const leftOut =
    flawed > 0
      ? [`That leaves out up to ${plural(flawed, "run")} a cell, for failures, findings or lighter work.`]
      : [];
  if (changes.length === 0) return [`No change is shown over ${span}.`, ...leftOut];
  const rest = changes.length - MAX_TOLD;
  return [
    `Over ${span}${runs.length < ENOUGH_RUNS ? `, which are few, so that ${percent(START_SPREAD)} a server start is assumed` : ""}:`,
    ...changes.slice(0, MAX_TOLD),
    ...leftOut,
    ...(rest > 0 ? [`The full summary has ${plural(rest, "more change")}.`] : []),
  ];
}

export function historySections(summary: Summary, labels: Labels): Section[] {
  const sentences = allChanges(summary, labels);
  return sentences.length > MAX_TOLD ? [{ title: "Changes over time", sentences }] : [];
}
