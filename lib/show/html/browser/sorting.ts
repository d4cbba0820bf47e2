const collator = new Intl.Collator("en", { numeric: true });

function keyOf(cell: HTMLTableCellElement | undefined): string | number | null {
  const text = cell?.textContent ?? "";
  if (text === "-" || text === "") return null;
  const [part = Number.NaN, whole = 1] = text.replace(/[,>~]/g, "").split("/").map(Number.parseFloat);
  return cell?.classList.contains("left") || Number.isNaN(part / whole) ? text : part / whole;
}

/** A click on a column's heading sorts its table, and another turns the order round. */
export function enableSorting(): void {
  addEventListener("click", ({ target }) => {
    const heading = (target as Element).closest("th button")?.closest("th");
    const body = heading?.closest("table")?.tBodies[0];
    if (!heading || !body) return;
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement?.children ?? []) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = [...body.rows].map((row) => ({ key: keyOf(row.cells[heading.cellIndex]), row }));
    keyed.sort(({ key: a }, { key: b }) => {
      // What is unknown stays last, either way.
      if (a === null || b === null) return Number(a === null) - Number(b === null);
      return (
        sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(`${a}`, `${b}`))
      );
    });
    body.append(...keyed.map(({ row }) => row));
  });
}
