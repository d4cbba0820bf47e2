import { figureOf } from "../../figures/table.js";
import type { Headline } from "../../judge/headline.js";
import { cellFinder } from "../../read/run.js";
import { capitalized, figure, marginText } from "../../util/words.js";
import { quotedName } from "../shown.js";
import { joined, type Section } from "../text/layout.js";
import { cautionOf, leadOf } from "../text/lead.js";
import { isDecisive, leadText, superlative, troubleOf } from "../text/leader-sentences.js";
import { summarySections } from "../text/summary-sentences.js";
import type { ChartedCells } from "./charted-cells.js";
import { folded, html, type Markup } from "./markup.js";

/** The answer in words, what to distrust, and a tile for each figure in which some arms stand out. */
export function answer(chosen: ChartedCells): Markup {
  const { summary } = chosen;
  const caution = cautionOf(summary);
  // A sweep tells its caps apart among fewer rivals, so a tie among all arms could gainsay its answer.
  const headlines = summary.headlines.filter(
    (headline) =>
      summary.histories.length === 0 &&
      isDecisive(headline) &&
      (summary.sweeps.length === 0 || headline.leaders.length === 1),
  );
  const cell = headlines[0]?.leaders.map(cellFinder(summary.cells))[0];
  const isClear = summary.cells.some(({ ok }) => ok > 0) && !caution;
  return html`${leadOf(summary).map((text) => html`<p class="lead">${text}</p>`)}
${caution && html`<p class="caution"><a href="#findings">${caution}</a></p>`}${isClear && html`<p class="remark">No check found a reason to distrust these figures.</p>`}
${
  cell &&
  html`<p class="remark">At ${chosen.workload(cell) || "the one workload"}, with 95% intervals:</p>
<div class="tiles">${headlines.map((headline) => tile(chosen, headline))}</div>`
}`;
}

/** The answers that the lead gives only in part, or not at all. */
export function furtherAnswers({ summary }: ChartedCells): Markup | false {
  const rest = summarySections(summary).filter(({ isInLead }) => !isInLead);
  return rest.length > 0 && html`${sections(rest)}`;
}

function tile({ legend, summary }: ChartedCells, headline: Headline): Markup {
  const { metric, rivals, value, half_width, runner_up, while_sending, left_out } = headline;
  const leaders = headline.leaders.map(cellFinder(summary.cells));
  const [best] = leaders as [(typeof leaders)[number]];
  const what = joined([rivals > 1 && superlative(headline), quotedName(metric, best.speech, false)]);
  const remarks = [
    leaders.length > 1 && "These cannot be told apart.",
    runner_up !== null && `Against ${legend.name(runner_up)}, ${leadText(headline)}.`,
    while_sending && "Judged without the opening burst and the drain.",
    troubleOf(best, leaders.length > 1 ? "The first" : "It"),
    left_out[0] &&
      `Left out: ${legend.name(left_out[0])} ${left_out[0].reason}${left_out.length > 1 ? `, and ${left_out.length - 1} more` : ""}.`,
  ];
  const who = leaders.map(
    (cell) =>
      html`<div class="who"><svg aria-hidden="true"><rect width="10" height="10" rx="2" fill="${legend.series(cell).color}"/></svg>${legend.name(cell)}</div>`,
  );
  return html`<div class="tile"><div class="what">${capitalized(what)}</div>
<div class="value">${figure(value as number)} <small>${figureOf(metric).unit}</small> <small>${runner_up ? "" : half_width === null ? "no interval" : marginText(half_width)}</small></div>
${who}<div class="remark">${joined(remarks.map((remark) => remark ?? false))}</div></div>`;
}

const MAX_OPEN_SENTENCES = 10;

/** Titled lists of sentences. Only a long one is folded. */
export const sections = (all: Section[]): Markup[] =>
  all.map(({ title, sentences }) => {
    const list = html`<ul>${sentences.map((sentence) => html`<li>${sentence}</li>`)}</ul>`;
    return sentences.length > MAX_OPEN_SENTENCES ? folded(title, list) : html`<h3>${title}</h3>${list}`;
  });
