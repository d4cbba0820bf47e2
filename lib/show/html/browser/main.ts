import { ChartedCells, type PageData } from "../charted-cells.js";
import { CHARTS } from "../charts/all.js";
import type { Chart } from "../charts/chart.js";
import { cellsOf, facetsOf } from "../choice.js";
import { html } from "../markup.js";
import { addressOf, follow, go, type View } from "./address.js";
import { showChoice } from "./chooser.js";
import { showOpened } from "./drill-down.js";
import { inTurn, roomIn, showCharts } from "./figures.js";
import { enableSorting } from "./sorting.js";
import { enableTips } from "./tips.js";

async function unpack(): Promise<PageData> {
  const text = atob(document.getElementById("data")?.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function start(data: PageData): void {
  const { cells } = data.summary;
  const facets = facetsOf(data.summary);
  const main = document.querySelector("main") as HTMLElement;
  const rows = [...main.querySelectorAll<HTMLElement>("tr[data-cell]")];
  let [view, drawnFor]: [View, string] = [{ choice: new Map() }, ""];

  let latest: ChartedCells;

  function show(next: View): void {
    view = next;
    const room = roomIn(main);
    const wanted = `${room} ${addressOf({ choice: view.choice })}`;
    if (wanted !== drawnFor) showChosen(new ChartedCells(data, room, cellsOf(data.summary, view.choice)));
    drawnFor = wanted;
    showOpened(data, view, room);
  }

  function showChosen(chosen: ChartedCells): void {
    const keepPlace = placeKeeper();
    showChoice(facets, view.choice, chosen.cells.length, cells.length);
    for (const row of rows) {
      const cell = cells[Number(row.dataset.cell)];
      row.hidden = !cell || !chosen.find(cell);
      const link = row.querySelector("a") ?? linkIn(row);
      link.href = addressOf({ choice: view.choice, cell });
    }
    for (const table of main.querySelectorAll<HTMLElement>(".table"))
      table.hidden = !table.querySelector("tbody tr:not([hidden])");
    latest = chosen;
    // The arms may have other colours now than in the answer.
    main.classList.toggle("is-narrowed", chosen.cells.length < cells.length);
    main.ariaBusy = "true";
    for (const figure of main.querySelectorAll("figure")) figure.classList.add("stale");
    // A later choice makes these needless.
    for (const [id, chartsOf] of Object.entries(CHARTS))
      inTurn(() => {
        if (chosen !== latest) return;
        showPart(id, chartsOf(chosen, data.comparison));
        keepPlace();
      });
    // Each part adds its drawings to the end of the queue, so this goes behind those.
    inTurn(() => void inTurn(() => chosen === latest && main.removeAttribute("aria-busy")));
  }

  document.body.classList.add("is-live");
  enableSorting();
  enableTips((opened) => go({ choice: view.choice, ...opened }));
  follow(facets, show);
  // The section that the address names may only now be there.
  inTurn(() => document.getElementById(location.hash.slice(1))?.scrollIntoView());
  let resized: ReturnType<typeof setTimeout>;
  addEventListener("resize", () => {
    clearTimeout(resized);
    resized = setTimeout(() => show(view), 250);
  });
}

/** The sections above change their height with the charts. The result puts the one that is being read back in view. */
function placeKeeper(): () => void {
  const { top: bar, bottom } = (document.getElementById("choice") as Element).getBoundingClientRect();
  const section = [...document.querySelectorAll("#choice ~ section")].find(
    (each) => each.getBoundingClientRect().bottom > bottom,
  );
  // Only a bar that sticks to the top is used from further down.
  if (!section || Math.abs(bar) > 1 || scrollY === 0) return () => {};
  const top = Math.max(bottom, section.getBoundingClientRect().top);
  return () => section.checkVisibility() && scrollBy(0, section.getBoundingClientRect().top - top);
}

function linkIn(row: HTMLElement): HTMLAnchorElement {
  const [name, link] = [row.firstElementChild as Element, document.createElement("a")];
  link.append(...name.childNodes);
  return name.appendChild(link);
}

function showPart(id: string, charts: Chart[]): void {
  const place = document.querySelector<HTMLElement>(`[data-charts=${id}]`);
  if (!place) return;
  showCharts(place, charts);
  // Its heading is all else that it has.
  if (place.parentElement?.children.length === 2)
    for (const part of document.querySelectorAll<HTMLElement>(`section#${id}, nav [href="#${id}"]`))
      part.hidden = charts.length === 0;
}

unpack()
  .then(start)
  .catch((error) => {
    const notice = html`<p class="notice">The charts cannot be shown: ${String(error)}. The answer and the tables are whole.</p>`;
    document.querySelector("nav")?.insertAdjacentHTML("afterend", notice.source);
    throw error;
  });
