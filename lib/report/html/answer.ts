import type { CellSummary } from "../../analysis/cell-summary.js";
import { figure, numeral } from "../../analysis/words.js";
import { bestBy, sumOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import type { Section } from "../text/layout.js";
import { summarySections } from "../text/summary-sentences.js";
import { type ChartedCells, mainWorkload } from "./charted-cells.js";
import { folded, html, type Markup } from "./markup.js";
import { boundsIn, CHARTED_METRICS, type ChartedMetric, capitalized, valueLabel } from "./metrics.js";

const MAX_OPEN_SENTENCES = 10;

/** The leading arm by each figure under the main workload, and the summary's own answers. */
export function answer(chosen: ChartedCells): Markup {
  const cells = mainWorkload(chosen.summary.cells);
  const tiles = CHARTED_METRICS.filter(({ percent }) => !percent).flatMap(
    (metric) => tile(chosen, cells, metric) ?? [],
  );
  if (!cells[0] || tiles.length === 0)
    return html`<p class="notice">No stream succeeded, so there are no figures.</p>`;
  return html`<p class="lead">At ${chosen.workload(cells[0]) || "the one workload"}:</p>
<div class="tiles">${tiles}</div>${sections(summarySections(chosen.summary))}`;
}

/** The cells that may lead: a simulator does not beat hardware, nor does an arm by failing its slow streams. */
function contenders(cells: CellSummary[], metric: ChartedMetric): CellSummary[] {
  const prefer = (all: CellSummary[], test: (cell: CellSummary) => boolean) =>
    all.some(test) ? all.filter(test) : all;
  const measured = cells.filter((cell) => cell.ok > 0 && metric.value(cell) !== null);
  return prefer(
    prefer(measured, (cell) => !cell.simulated),
    (cell) => cell.failed === 0,
  );
}

function tile(chosen: ChartedCells, cells: CellSummary[], metric: ChartedMetric): Markup | null {
  const rivals = contenders(cells, metric);
  const sign = metric.better === "higher" ? 1 : -1;
  const best = bestBy(rivals, (cell) => sign * (metric.value(cell) as number));
  if (!best) return null;
  const superlative = rivals.length > 1 ? `${metric.better === "higher" ? "highest" : "lowest"} ` : "";
  const passedOver = cells.filter((cell) => cell.failed > 0 && !rivals.includes(cell)).length;
  const remarks = [
    best.failed > 0 && `${numeral(best.failed)} of its ${plural(best.streams, "stream")} failed.`,
    rivals.length > 1 && closeness(best, rivals, metric),
    passedOver > 0 && `Leaves out ${plural(passedOver, "arm")} with failures.`,
  ];
  const codes = unique(best.findings.map(({ code }) => code));
  return html`<div class="tile"><div class="what">${capitalized(superlative + valueLabel(metric))}</div>
<div class="value">${figure(metric.value(best) as number)} <small>${metric.unit}</small></div>
<div class="who"><i style="background:${chosen.legend.series(best).color}"></i>${chosen.legend.name(best)}</div>
<div class="remark">${remarks.filter(Boolean).join(" ")}${codes.length > 0 && html` See <a href="#findings">${codes.join(", ")}</a>.`}</div></div>`;
}

function closeness(best: CellSummary, rivals: CellSummary[], metric: ChartedMetric): string | false {
  const { low, high } = boundsIn(best, metric);
  if (low === null || high === null || rivals.some((cell) => boundsIn(cell, metric).low === null))
    return "Not every arm has an interval, so the lead may be chance.";
  const overlaps = (other: ReturnType<typeof boundsIn>) =>
    (other.low as number) <= high && (other.high as number) >= low;
  const close = rivals.filter((cell) => cell !== best && overlaps(boundsIn(cell, metric)));
  return close.length > 0 && `Its interval overlaps that of ${plural(close.length, "other arm")}.`;
}

/** Titled lists of sentences, which are folded when they would push all else off the screen. */
export function sections(all: Section[]): Markup[] {
  const long = sumOf(all, ({ sentences }) => sentences.length) > MAX_OPEN_SENTENCES;
  return all.map(({ title, sentences }) => {
    const list = html`<ul>${sentences.map((sentence) => html`<li>${sentence}</li>`)}</ul>`;
    return long && sentences.length > 1 ? folded(title, list) : html`<h3>${title}</h3>${list}`;
  });
}
