import { COMPARED_NAMES, figureOf, HEADLINE_NAMES } from "../../figures/table.js";
import { restatedBy, SHARE_NAMES, SHARES } from "../../judge/compare/share-tests.js";
import type { MetricComparison, Verdict } from "../../judge/compare/verdict.js";
import { countOf, groupBy, keyOf, tally, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { armNames, listed, numeral, percent, ratioText } from "../../util/words.js";
import type { CellComparison, Comparison } from "../comparison.js";
import { SIMULATED_MARK } from "../labels.js";
import type { Section } from "./layout.js";

const VERDICT_ORDER: Verdict[] = ["better", "worse", "equivalent", "unclear"];

export const cellTitle = (cell: CellComparison): string =>
  cell.workload ? `${cell.candidate.label} at ${cell.workload}` : cell.candidate.label;

export function againstOf({ baseline, candidate }: CellComparison): string {
  if (baseline.arm !== candidate.arm) return baseline.label;
  return `its old results${baseline.label.endsWith(SIMULATED_MARK) ? SIMULATED_MARK : ""}`;
}

export const intervalText = ({ low, high }: MetricComparison): string | null =>
  low === null || high === null ? null : `${ratioText(low)} to ${ratioText(high)}`;

export function preamble({ baseline, by, threshold, cells }: Comparison): string {
  const against = by === null ? (cells[0]?.baseline.label ?? baseline) : `its like with ${by} ${baseline}`;
  const sides = baseline === null ? "New results against old" : `Each arm against ${against}`;
  return `${sides}. Differences under ${numeral(100 * threshold)}% do not count.`;
}

/** The shares that there is something to say about. Speech always shows its stalls. */
export const toldShares = ({ shares, metrics, speech }: CellComparison) =>
  SHARE_NAMES.flatMap((name) => {
    const [share, figures] = [shares[name], restatedBy(name)];
    const isTold = figures
      ? isDifferent(share?.verdict) && !figures.some((each) => metrics[each]?.verdict === share?.verdict)
      : share?.verdict || name === "missed_slo" || (name === "stalled" && (speech || share?.candidate));
    return share && isTold ? { name, ...share } : [];
  });

const verdictsOf = (cells: CellComparison[]): Verdict[] =>
  cells.flatMap((cell) => [
    ...[...Object.values(cell.metrics), ...toldShares(cell)].flatMap((each) => each?.verdict ?? []),
    ...cell.notes.filter(({ code }) => code === "crashed").map((): Verdict => "worse"),
  ]);

const MAX_TOLD_CELLS = 4;

/** A few cells are told one by one, by the figures in which they differ. Of more, only the tally. */
export function comparisonLead(comparison: Comparison): string[] {
  const { cells } = comparison;
  if (cells.length === 0 || cells.length > MAX_TOLD_CELLS) return [conclusion(comparison)];
  const each = cells.map((cell) => {
    const figures = [
      ...COMPARED_NAMES.flatMap((name) => {
        const [own, label] = [cell.metrics[name], figureOf(name, cell.speech).compared as string];
        if (
          !own ||
          (!HEADLINE_NAMES.includes(name) && !figureOf(name).isDerived && !isDifferent(own.verdict))
        )
          return [];
        const ratio = ` (${ratioText(own.ratio)} times; ${intervalText(own)})`;
        return { verdict: own.verdict, text: label + (isDifferent(own.verdict) ? ratio : "") };
      }),
      ...toldShares(cell).flatMap(({ name, verdict }) => {
        return verdict && isDifferent(verdict) ? { verdict, text: `streams (${SHARES[name].label})` } : [];
      }),
      ...cell.notes.flatMap(({ code }) => (code === "crashed" ? { verdict: "worse", text: "crashes" } : [])),
    ];
    const told = VERDICT_ORDER.flatMap((verdict) => {
      const texts = figures.filter((each) => each.verdict === verdict).map(({ text }) => text);
      return texts.length > 0 ? `${verdict} in ${listed(texts, texts.length)}` : [];
    });
    return `${cellTitle(cell)} against ${againstOf(cell)}: ${told.join("; ") || "no figure can be compared"}.`;
  });
  // A cell's own verdicts do not show what the correction across cells, or a missing cell, makes of them.
  const isQualified =
    comparison.regressions === 0 && (comparison.inconclusive > 0 || verdictsOf(cells).includes("worse"));
  return isQualified ? [...each, gateSentence(comparison)] : each;
}

const isDifferent = (verdict: unknown): boolean => verdict === "better" || verdict === "worse";

/** The tally, and what the regression gate makes of it. */
export function conclusion(comparison: Comparison): string {
  const verdicts = verdictsOf(comparison.cells);
  const each = tally(verdicts).sort(([a], [b]) => VERDICT_ORDER.indexOf(a) - VERDICT_ORDER.indexOf(b));
  const told = each.map(([verdict, count]) => `${numeral(count)} ${verdict}`).join(", ");
  return `${told && `${plural(verdicts.length, "figure")}: ${told}. `}${gateSentence(comparison)}`;
}

function gateSentence({
  cells,
  cells_judged,
  regressions,
  inconclusive,
  invalid,
  gross,
}: Comparison): string {
  if (cells_judged === 0) return "No cell could be judged.";
  const regressed = cells.filter((cell) => cell.regression);
  if (regressions > 0)
    return `Regression in ${numeral(regressions)} of ${plural(cells.length, "cell")}: ${regressions > 2 ? armNames(regressed.map(({ candidate }) => candidate.label)) : listed(regressed.map(cellTitle))}.`;
  if (invalid > 0) return `${plural(invalid, "cell")} could not be judged: see the notes.`;
  const open = cells.filter((cell) => cell.inconclusive);
  const where =
    open.length === inconclusive && open.length <= 2
      ? listed(open.map(cellTitle))
      : plural(inconclusive, "cell");
  const doubt =
    inconclusive > 0 ? `, but one of ${percent(gross)} or more cannot be excluded in ${where}` : "";
  return `No regression${verdictsOf(cells).includes("worse") ? ` holds up once all ${cells.some(({ notes }) => notes.some(({ code }) => code === "history")) ? "cells and runs" : "cells"} are allowed for` : " is shown"}${doubt}.`;
}

export function comparisonSections({ cells, unmatched }: Comparison): Section[] {
  // What several cells share is told once.
  function told(sentencesOf: (cell: CellComparison) => string[]): string[] {
    const all = cells.flatMap((cell) => sentencesOf(cell).map((sentence) => ({ cell, sentence })));
    return groupBy(all, ({ sentence }) => sentence).map((group) => {
      const concerned = group.map(({ cell }) => cell);
      return concerned.length === cells.length
        ? group[0].sentence
        : `${group[0].sentence} (${placesOf(concerned, cells)})`;
    });
  }
  const findings = (["baseline", "candidate"] as const).flatMap((side) => {
    const compared = cells.map((cell) => cell[side]);
    const sides = groupBy(compared, ({ arm, cell }) => keyOf(arm, cell)).map(([first]) => first);
    const codes = tally(sides.flatMap((each) => each.findings)).map(([code, count]) =>
      sides.length > 1 ? `${code} (${plural(count, "cell")})` : code,
    );
    return codes.length > 0 ? `${side}: ${codes.join(", ")}` : [];
  });
  const alone = groupBy(unmatched, ({ side, arm }) => keyOf(side, arm)).map(
    (group) =>
      `${group[0].side} ${group[0].arm}: ${group.length > 1 ? plural(group.length, "cell") : group[0].cell}`,
  );
  return [
    {
      title: "The sides also differ in (baseline → candidate)",
      sentences: told(({ differences }) =>
        differences.map((each) => `${each.field}: ${each.baseline} → ${each.candidate}`),
      ),
    },
    { title: "Output", sentences: told(outputSentence) },
    { title: "Notes", sentences: told(({ notes }) => notes.map(({ message }) => message)) },
    { title: "Findings, which summarize explains", sentences: findings },
    { title: "Not compared, for want of a counterpart", sentences: alone },
  ].filter(({ sentences }) => sentences.length > 0);
}

function outputSentence({ same_output, speech }: CellComparison): string[] {
  const [same, other] = speech ? ["the same audio", "other audio"] : ["the same text", "another text"];
  return same_output === null
    ? []
    : [`The probe prompt drew ${same_output ? `${same} as` : `${other} than`} the baseline's.`];
}

function placesOf(concerned: CellComparison[], all: CellComparison[]): string {
  const arms = unique(concerned.map(({ candidate }) => candidate.label));
  const wholeArms = countOf(all, (cell) => arms.includes(cell.candidate.label)) === concerned.length;
  if (wholeArms) return armNames(arms);
  return concerned.length > 2 ? `some cells of ${armNames(arms)}` : listed(concerned.map(cellTitle));
}
