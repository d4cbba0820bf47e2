import type { CellRef } from "../../../read/run.js";
import type { Choice, Facet } from "../choice.js";

/** A cell that is open, and within it the places of a round and of a stream. */
export interface Opened {
  cell?: CellRef;
  round?: number;
  stream?: number;
}

/** All that a reader has chosen. It lives in the address's fragment, which works for a file too. */
export interface View extends Opened {
  choice: Choice;
}

export function addressOf({ choice, cell, round, stream }: View): string {
  const opened = { open: cell?.arm, at: cell?.cell, in: cell?.run_id, round, stream };
  const pairs = [
    ...[...choice].flatMap(([name, values]) => values.map((value) => [name, value])),
    ...Object.entries(opened).flatMap(([name, value]) => (value == null ? [] : [[name, String(value)]])),
  ];
  return `#${new URLSearchParams(pairs)}`;
}

function viewIn(fragment: string, facets: Facet[]): View {
  const given = new URLSearchParams(fragment.slice(1));
  const choice: Choice = new Map(
    facets.flatMap(({ name }) => (given.has(name) ? [[name, given.getAll(name)]] : [])),
  );
  const [round, stream] = ["round", "stream"].map((name) =>
    given.has(name) ? Number(given.get(name)) : undefined,
  );
  const arm = given.get("open");
  const cell = arm === null ? undefined : { arm, cell: given.get("at") ?? "", run_id: given.get("in") };
  return { choice, cell, round, stream };
}

/** Unlike a change of `location.hash`, this leaves the page where it is scrolled to. */
function goTo(fragment: string): void {
  if (fragment !== (location.hash || "#")) history.pushState(null, "", fragment);
  dispatchEvent(new Event("popstate"));
}

export const go = (view: View): void => goTo(addressOf(view));

/** Shows the address's view, now and whenever it changes. A link to a section keeps the view. */
export function follow(facets: Facet[], show: (view: View) => void): void {
  const sectionAt = (fragment: string) => document.getElementById(fragment.slice(1));
  const update = () => show(viewIn(location.hash, facets));
  addEventListener("popstate", update);
  addEventListener("click", (event) => {
    const fragment = (event.target as Element).closest("a[href^='#']")?.getAttribute("href");
    if (!fragment || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (sectionAt(fragment)) sectionAt(fragment)?.scrollIntoView();
    else goTo(fragment);
  });
  update();
}
