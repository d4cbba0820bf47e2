import { groupBy } from "../../util/collections.js";
import { clip } from "../../util/text.js";
import type { GridColumn, GridRow } from "../text/grid.js";
import { html, type Markup } from "./markup.js";

export interface Table {
  /** On a phone, a column that `opensLine` begins a line that is named for its group. */
  columns: (GridColumn & { opensLine?: true })[];
  /** A row has the `place` of its cell in the summary, by which the script hides and links it, or its own link. */
  rows: (GridRow & { place?: number; href?: string })[];
}

const MAX_TEXT_CHARS = 200;

export function table({ columns, rows }: Table): Markup {
  const groups = groupBy(columns, (column) => column.group ?? column).map(
    (group) =>
      html`<th colspan="${group.length}">${group[0].group && html`<span>${group[0].group}</span>`}</th>`,
  );
  const titles = columns.map(
    ({ title, align }) =>
      html`<th scope="col" class="${align}"><button type="button">${title.trim()}</button></th>`,
  );
  const body = rows.map(({ texts, styles, place, href }) => {
    const cells = texts.map((text, index) => {
      const classes = [columns[index]?.align === "left" && "left", styles?.[index]].filter(Boolean).join(" ");
      const label = columns[index]?.opensLine && columns[index].group;
      const shown = clip(text.trim(), MAX_TEXT_CHARS);
      return html`<td${classes && html` class="${classes}"`}${label && html` data-label="${label}"`}>${href && index === 0 ? html`<a href="${href}">${shown}</a>` : shown}</td>`;
    });
    return html`<tr${place !== undefined && html` data-cell="${place}"`}>${cells}</tr>\n`;
  });
  return html`<div class="table"><table><thead><tr class="groups">${groups}</tr><tr>${titles}</tr></thead>
<tbody>${body}</tbody></table></div>`;
}
