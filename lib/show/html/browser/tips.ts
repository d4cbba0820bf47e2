import { type CellRef, cellRef } from "../../../read/run.js";
import { groupBy } from "../../../util/collections.js";
import type { Opened } from "./address.js";

/** Vega leaves on each mark the row that it drew. */
type Mark = Element & { __data__: { datum: CellRef & { tip: string; round?: number; stream?: number } } };

const MARKS = ".role-mark > [aria-label]";
/** Marks are small, so the nearest one within so many pixels counts as pointed at. */
const REACH = 14;

const tip = document.getElementById("tip") as HTMLElement;
let current: Mark | undefined;

const rowOf = (mark: Mark) => mark.__data__.datum;
const marksIn = (within: Element | null): Mark[] => [...(within?.querySelectorAll<Mark>(MARKS) ?? [])];

function markAt({ target, clientX: x, clientY: y }: MouseEvent): Mark | undefined {
  if ((target as Element).matches(MARKS)) return target as Mark;
  let [nearest, reach]: [Mark | undefined, number] = [undefined, REACH];
  for (const mark of marksIn((target as Element).closest("figure"))) {
    const { left, right, top, bottom } = mark.getBoundingClientRect();
    const distance = Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));
    if (distance <= reach) [nearest, reach] = [mark, distance];
  }
  return nearest;
}

function point(mark: Mark | undefined, x = 0, y = 0): void {
  current?.classList.remove("pointed");
  current = mark;
  // Shown anew, it lies above a dialog that was opened since.
  tip.togglePopover(false);
  if (!mark) return;
  mark.classList.add("pointed");
  tip.textContent = rowOf(mark).tip.replaceAll(" · ", "\n");
  tip.style.left = "0";
  tip.togglePopover(true);
  const beside = (at: number, size: number, room: number) =>
    `${Math.max(0, at + size + 28 > room ? at - size - 14 : at + 14)}px`;
  tip.style.left = beside(x, tip.offsetWidth, innerWidth);
  tip.style.top = beside(y, tip.offsetHeight, innerHeight);
}

function pointAt(mark: Mark | undefined): void {
  const box = mark?.getBoundingClientRect();
  point(mark, box?.right, box?.bottom);
}

const STEPS: Record<string, (at: number, count: number) => number> = {
  ArrowRight: (at) => at + 1,
  ArrowDown: (at) => at + 1,
  ArrowLeft: (at) => at - 1,
  ArrowUp: (at) => at - 1,
  Home: () => 0,
  End: (_, count) => count - 1,
};

/** Shows a mark's values under the pointer or the arrow keys. A click, a second tap or Enter opens what it stands for. */
export function enableTips(open: (opened: Opened) => void): void {
  function openCurrent(): void {
    if (!current) return;
    const row = rowOf(current);
    point(undefined);
    open({ cell: cellRef(row), round: row.round, stream: row.stream });
  }
  let wasPointed = false;
  addEventListener(
    "pointermove",
    (event) => event.pointerType !== "touch" && point(markAt(event), event.clientX, event.clientY),
  );
  addEventListener("pointerdown", (event) => {
    const mark = markAt(event);
    wasPointed = mark === current;
    point(mark, event.clientX, event.clientY);
  });
  addEventListener(
    "click",
    ({ target }) => wasPointed && (target as Element).closest("figure") && openCurrent(),
  );
  addEventListener("keydown", (event) => {
    const [figure, step] = [(event.target as Element).closest("figure"), STEPS[event.key]];
    if (event.key === "Enter" && figure?.contains(current ?? null)) {
      // The key would go on to the link that the dialog focuses.
      event.preventDefault();
      openCurrent();
    } else if (figure && step) {
      event.preventDefault();
      // A box and its median, or a stream's wait and its decoding, tell the same.
      const stops = groupBy(
        marksIn(figure),
        (mark) => `${rowOf(mark).round} ${rowOf(mark).stream} ${rowOf(mark).tip}`,
      );
      const at = step(
        stops.findIndex((marks) => marks.includes(current as Mark)),
        stops.length,
      );
      const mark = stops[Math.min(stops.length - 1, Math.max(0, at))]?.at(-1);
      mark?.scrollIntoView({ block: "nearest" });
      pointAt(mark);
    } else point(undefined);
  });
  addEventListener(
    "scroll",
    () => pointAt(current?.closest("figure:focus-visible") ? current : undefined),
    true,
  );
}
