import { mainWorkload, type SummarizedCell } from "../../analysis/cell-summary.js";
import { type Ranking, rank } from "../../analysis/conclusions/leaders.js";
import { outsideSearches } from "../../analysis/conclusions/searches.js";
import { failuresOf } from "../../analysis/conclusions/work.js";
import { figure, listed, numeral, percent } from "../../analysis/words.js";
import { CHAR_NAMES, COMPARED_NAMES, metricOf } from "../../schema/metrics.js";
import { sumOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { joined, type Section } from "../text/layout.js";
import { summarySections } from "../text/summary-sentences.js";
import type { ChartedCells } from "./charted-cells.js";
import { folded, html, type Markup } from "./markup.js";
import { CHARTED_METRICS, type ChartedMetric, capitalized, valueLabel } from "./metrics.js";

const MAX_OPEN_SENTENCES = 10;
const MAX_NAMED = 3;

/** The leaders by each figure under the main workload, and the summary's own answers. */
export function answer(chosen: ChartedCells, all: SummarizedCell[]): Markup {
  const { summary } = chosen;
  const unsearched = outsideSearches(summary.cells, summary.searches);
  if (unsearched.length === 0 && summary.searches.length > 0)
    return html`${sections(summarySections(summary))}`;
  const main = new Set(mainWorkload(unsearched));
  const cells = all.filter((cell) => main.has(cell.summary));
  const rankings = new Map(COMPARED_NAMES.map((name) => [name as string, rank(cells, name)]));
  const isBarred = (name: string, code: string) => {
    const { standings, barred } = rankings.get(name) as Ranking;
    return standings.length === 0 && barred.some(({ obstacle }) => obstacle.code === code);
  };
  // Where tokens differ, no arm leads in them, and characters take their place.
  const replaced = COMPARED_NAMES.filter((name) => {
    const { inChars } = metricOf(name);
    return inChars && isBarred(name, "unequal_work") && !isBarred(inChars, "unequal_work");
  });
  const tiles = CHARTED_METRICS.flatMap((metric) => {
    const name = metric.headline;
    if (!name || replaced.includes(name) || isBarred(name, "offered_load")) return [];
    if (CHAR_NAMES.includes(name) && !replaced.some((each) => metricOf(each).inChars === name)) return [];
    return cells[0]?.speech === metric.speech
      ? (tile(chosen, rankings.get(name) as Ranking, metric) ?? [])
      : [];
  });
  if (!cells[0] || tiles.length === 0)
    return html`<p class="notice">No stream succeeded, so there are no figures.</p>`;
  return html`<p class="lead">At ${chosen.workload(cells[0].summary) || "the one workload"}:</p>
<div class="tiles">${tiles}</div>${sections(summarySections(summary))}`;
}

function tile({ legend }: ChartedCells, ranking: Ranking, metric: ChartedMetric): Markup | null {
  const { standings, leaders, barred, hasIntervals } = ranking;
  const [best] = standings;
  const label = valueLabel(metric);
  const leftOut = barred.map(({ cell, obstacle }) =>
    obstacle.code === "simulated" ? legend.name(cell) : `${legend.name(cell)} ${obstacle.reason}`,
  );
  if (!best) {
    if (!leftOut[0]) return null;
    return html`<div class="tile"><div class="what">${capitalized(label)}</div>
<div class="value">No leader</div><div class="remark">${leftOut[0]}. See <a href="#findings">the findings</a>.</div></div>`;
  }
  const { summary, judgedValues, roundValues } = best.cell;
  const isContest = standings.length > 1;
  const failures = failuresOf(best.cell);
  const isWhileSending = judgedValues !== roundValues;
  const remarks = [
    leaders.length > 1 && "These cannot be told apart.",
    isContest && !hasIntervals && "Not every arm has an interval, so the lead may be chance.",
    isWhileSending && "Without the opening burst and the drain.",
    failures.count > 0 &&
      `${numeral(failures.count)} of ${leaders.length > 1 ? "the first one's" : "its"} ${plural(failures.total, "stream")} failed.`,
    !!summary.stalled_share && `${percent(summary.stalled_share)} of its streams stalled.`,
    leftOut.length > 0 && `Left out: ${listed(leftOut, 2)}.`,
  ];
  const superlative = isContest ? `${metric.better === "higher" ? "highest" : "lowest"} ` : "";
  const codes = unique(summary.findings.map(({ code }) => code));
  const named = leaders.slice(0, leaders.length > MAX_NAMED + 1 ? MAX_NAMED : undefined);
  const who = named.map(
    (cell) =>
      html`<div class="who"><i style="background:${legend.series(cell).color}"></i>${legend.name(cell)}</div>`,
  );
  return html`<div class="tile"><div class="what">${capitalized(superlative + label)}</div>
<div class="value">${figure(isWhileSending ? best.value : (metric.value(summary) ?? best.value))} <small>${metric.unit}</small></div>
${who}${named.length < leaders.length && html`<div class="who">and ${leaders.length - named.length} more</div>`}
<div class="remark">${joined(remarks)}${codes.length > 0 && html` See <a href="#findings">${codes.join(", ")}</a>.`}</div></div>`;
}

/** Titled lists of sentences, which are folded when they would push all else off the screen. */
export function sections(all: Section[]): Markup[] {
  const long = sumOf(all, ({ sentences }) => sentences.length) > MAX_OPEN_SENTENCES;
  return all.map(({ title, sentences, staysOpen }) => {
    const list = html`<ul>${sentences.map((sentence) => html`<li>${sentence}</li>`)}</ul>`;
    return long && !staysOpen && sentences.length > 1 ? folded(title, list) : html`<h3>${title}</h3>${list}`;
  });
}
