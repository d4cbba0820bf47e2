import { expressionInterpreter } from "vega-interpreter";
import { plural } from "../../../util/text.js";
import type { Chart } from "../charts/chart.js";
import { panelsOf, ROOMS } from "../charts/panels.js";
import { specOf, withView } from "../charts/spec.js";
import { folded, html } from "../markup.js";

/** A chart of more takes seconds to draw, and several screens to show, so it waits for a click. */
const [MAX_OPEN_PANELS, MAX_OPEN_ROWS] = [16, 2000];

/** Small charts do not wait to be scrolled to, so that a search or a screenshot of the page finds them. */
const MAX_EAGER_ROWS = 300;

/** The widest layout that fits. */
export function roomIn(place: HTMLElement): number {
  return [ROOMS.page, ROOMS.twoColumns].find((room) => room <= 1.1 * place.clientWidth) ?? ROOMS.oneColumn;
}

const waiting = new Map<Element, Chart>();
const jobs: (() => unknown)[] = [];
const due = new Set<Element>();
let isWorking = false;

/** Does a job after those that came before, and after any chart that is due. The reader gets a turn in between. */
export async function inTurn(...added: typeof jobs): Promise<void> {
  jobs.push(...added);
  if (isWorking) return;
  isWorking = true;
  while (due.size + jobs.length > 0) {
    const [figure] = due;
    await (figure ? draw(figure) : Promise.resolve().then(jobs.shift())).catch(reportError);
    await new Promise((next) => setTimeout(next));
  }
  isWorking = false;
}

// A chart is due as it nears the screen.
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries)
      if (isIntersecting && waiting.has(target)) due.add(target);
      else due.delete(target);
    inTurn();
  },
  { rootMargin: "200px" },
);

addEventListener("beforeprint", () => {
  for (const figure of waiting.keys()) if (!figure.closest("details:not([open])")) draw(figure);
});

function foldOf({ foldedAs, title, rows }: Chart): string | undefined {
  const { length } = panelsOf(rows.filter(({ look }) => look.panel !== undefined));
  const isLarge = length > MAX_OPEN_PANELS || rows.length > MAX_OPEN_ROWS;
  return (
    foldedAs ??
    (isLarge ? `${title} (${length > 1 ? plural(length, "panel") : plural(rows.length, "mark")})` : undefined)
  );
}

/** Takes the place of the charts that were there. */
export function showCharts(place: HTMLElement, charts: Chart[]): void {
  for (const old of place.querySelectorAll("figure")) forget(old);
  const figureOf = ({ id, title }: Chart) =>
    html`<figure id="${id}" tabindex="0" role="application" aria-label="${title}. The arrow keys read its values, and Enter opens one."></figure>`;
  const folds = new Map(charts.map((chart) => [chart, foldOf(chart)]));
  const [open, closed] = [
    charts.filter((chart) => !folds.get(chart)),
    charts.filter((chart) => folds.get(chart)),
  ];
  place.innerHTML =
    html`<div class="figures">${open.map(figureOf)}</div>${closed.map((chart) => folded(folds.get(chart) ?? "", figureOf(chart)))}`.source;
  for (const [at, figure] of [...place.querySelectorAll("figure")].entries()) {
    const chart = [...open, ...closed][at] as Chart;
    figure.style.width = `${chart.width + 20}px`;
    waiting.set(figure, chart);
    watcher.observe(figure);
    if (at < open.length && chart.rows.length <= MAX_EAGER_ROWS) inTurn(() => draw(figure));
  }
}

function forget(figure: Element): void {
  waiting.delete(figure);
  due.delete(figure);
  watcher.unobserve(figure);
}

async function draw(figure: Element): Promise<void> {
  const chart = waiting.get(figure);
  if (!chart) return;
  forget(figure);
  const container = document.createElement("div");
  try {
    // The interpreter needs no eval, which the page's policy forbids.
    const options = { expr: expressionInterpreter, renderer: "svg" as const, container };
    await withView(specOf(chart).spec, options, (view) => view.runAsync());
    figure.replaceChildren(container.querySelector("svg") as Element);
  } catch (error) {
    figure.textContent = `${chart.title} cannot be drawn: ${error}`;
    reportError(error);
  }
  (figure as HTMLElement).style.width = "";
}
