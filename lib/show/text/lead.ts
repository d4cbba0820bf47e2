import type { CellSummary } from "../../judge/cell.js";
import { outsideSearches } from "../../judge/searches.js";
import { keyOfArm, keyOfCell } from "../../read/run.js";
import { groupBy, unique } from "../../util/collections.js";
import { listed, numeral } from "../../util/words.js";
import { Labels } from "../labels.js";
import type { Summary } from "../summary.js";
import { cacheLead } from "./cache-sentences.js";
import { costLead, cutOffLead } from "./cost-sentences.js";
import { fidelityLead } from "./fidelity-sentences.js";
import { historyLead } from "./history-sentences.js";
import { joined } from "./layout.js";
import { leaderSentences } from "./leader-sentences.js";
import { precisionLead } from "./precision-sentences.js";
import { searchLead } from "./search-sentences.js";
import { sloLead } from "./slo-sentences.js";
import { sweepLead } from "./sweep-sentences.js";

/** The answer to what the plan asks. Where it asks for no limit or cap, who leads under the heaviest workload. */
export function leadOf(summary: Summary): string[] {
  const { cells, searches } = summary;
  if (cells.length === 0) return ["No stream was measured."];
  if (cells.every(({ ok }) => ok === 0) && searches.length === 0)
    return ["No stream succeeded, so there are no figures."];
  const labels = new Labels(cells);
  const asked = [
    ...historyLead(summary, labels),
    ...searchLead(summary),
    ...sloLead(summary, labels),
    ...sweepLead(summary, labels),
  ];
  const trades = fidelityLead(summary, labels);
  const gridded = outsideSearches(cells, searches);
  const inCurves = new Set(summary.goodput?.capacity.flatMap(({ loads }) => loads.map(keyOfCell)));
  const unjudged = gridded.filter(
    (cell) => cell.slo && !cell.goodput && cell.ok > 0 && !inCurves.has(keyOfCell(cell)),
  );
  const failure = joined([
    failureSentence(gridded, labels),
    unjudged.length > 0 &&
      `The SLO cannot be judged for ${labels.arms(unjudged)}, for want of a figure that it asks for.`,
  ]);
  const leaders = asked.length > 0 ? [] : leaderSentences(summary, labels, !failure && trades.length === 0);
  const answer = joined([...leaders, failure]);
  return [
    ...asked,
    ...trades,
    answer,
    cutOffLead(summary, labels) || "",
    ...costLead(summary, labels),
    ...precisionLead(summary, labels),
    cacheLead(summary) || "",
  ].filter(Boolean);
}

/** An arm that has no figures is in no other answer. */
function failureSentence(cells: CellSummary[], labels: Labels): string | false {
  const isDead = ({ ok, failed }: CellSummary) => ok === 0 && failed > 0;
  const arms = groupBy(cells, keyOfArm).filter((own) => own.some(isDead));
  const wholly = arms.filter((own) => own.every(isDead)).map(([cell]) => cell);
  const partly = arms
    .filter((own) => !own.every(isDead))
    .map((own) => labels.cell(own.find(isDead) as CellSummary));
  return (
    arms.length > 0 &&
    `Every stream failed for ${listed([...(wholly.length > 0 ? [labels.arms(wholly)] : []), ...partly])}.`
  );
}

/** Whoever reads only the answer must learn that there are findings. */
export function cautionOf({ findings }: Summary): string | false {
  const codes = unique(findings.map(({ code }) => code));
  return (
    codes.length > 0 && `Read it with the ${codes.length > 1 ? "findings" : "finding"} ${listed(codes, 8)}.`
  );
}

/** "The best" and "the highest measured" are then so only among these, so it goes wherever they are quoted. */
export const selectionOf = ({ cells, cells_left_out }: Summary): string | false =>
  cells_left_out > 0 &&
  `This covers only ${numeral(cells.length)} of the ${numeral(cells.length + cells_left_out)} cells that were measured.`;
