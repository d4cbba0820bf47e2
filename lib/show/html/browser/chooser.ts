import { plural } from "../../../util/text.js";
import { numeral } from "../../../util/words.js";
import { type Choice, type Facet, onlyFlag } from "../choice.js";
import { html } from "../markup.js";
import { go } from "./address.js";

const panel = document.getElementById("choice") as HTMLDetailsElement;
/** By facet, a box for each of its options. */
let boxes: HTMLInputElement[][] | undefined;

function build(facets: Facet[]): HTMLInputElement[][] {
  const groups = facets.map(
    ({ name, options }) =>
      html`<fieldset><legend>${name}</legend><div>${options.map(({ label }) => html`<label><input type="checkbox"> ${label}</label>`)}</div></fieldset>`,
  );
  panel.innerHTML =
    html`<summary>Choose arms and workloads <span></span></summary>${groups}<div role="status"></div>`.source;
  panel.hidden = facets.length === 0;
  const own = [...panel.querySelectorAll("fieldset")].map((group) => [...group.querySelectorAll("input")]);
  panel.addEventListener("change", () => {
    const ticked = facets.map(({ name, options }, at): [string, string[]] => [
      name,
      options.filter((_, place) => own[at]?.[place]?.checked).map(({ value }) => value),
    ]);
    go({ choice: new Map(ticked.filter(([, values]) => values.length > 0)) });
  });
  return own;
}

export function showChoice(facets: Facet[], choice: Choice, shown: number, all: number): void {
  boxes ??= build(facets);
  for (const [at, { name, options }] of facets.entries())
    for (const [place, box] of boxes[at]?.entries() ?? [])
      box.checked = !!choice.get(name)?.includes(options[place]?.value as string);
  (panel.querySelector("summary span") as Element).textContent =
    choice.size > 0
      ? `· charts and tables show ${numeral(shown)} of ${plural(all, "cell")}; the answer, findings and verdicts are those of all`
      : `· all ${plural(all, "cell")}`;
  const advice =
    shown > 0
      ? html`To judge these against each other, or to export them, give <code>${onlyFlag(choice)}</code> to <code>streambench report</code>.`
      : "No cell matches all of these.";
  (panel.lastElementChild as Element).innerHTML = (
    choice.size > 0
      ? html`<p><a href="#">Show all.</a> ${advice}</p>`
      : html`<p class="remark">Tick what you want to see.</p>`
  ).source;
}
