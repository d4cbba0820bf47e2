import type { Delivery, TurnSummary } from "../../figures/delivery.js";
import type { CellSummary } from "../../judge/cell.js";
import { replaysSessions } from "../../read/settings.js";
import { figure, numeral, percent } from "../../util/words.js";
import type { Labels } from "../labels.js";
import type { Grid, GridColumn } from "./grid.js";
import type { FigureColumn } from "./summary-columns.js";

export const ESTIMATE_MARK = "~";
const MAX_TURNS_SHOWN = 12;

/** Its streams differ in their work, or build on a cache, so that what arrived is worth a look. */
const isShaped = (cell: CellSummary): boolean =>
  (cell.prompt_length_range ?? cell.max_tokens_range ?? cell.by_turn ?? cell.context_depth) !== null;

function hitsText(counted: number | null, timed: number | null): string | null {
  if (counted !== null) return percent(counted);
  return timed === null ? null : ESTIMATE_MARK + percent(timed);
}

function column(
  group: string,
  title: string,
  read: (delivery: Delivery, cell: CellSummary) => string | null | undefined,
): FigureColumn {
  return {
    group,
    title,
    align: "right",
    text: (cell) => (isShaped(cell) && read(cell.delivery, cell)) || null,
  };
}

const tokenColumns = (group: string, name: "prompt_tokens" | "output_tokens"): FigureColumn[] => [
  column(group, "asked", ({ [name]: tokens }) => tokens && numeral(tokens.asked)),
  column(group, "got", ({ [name]: tokens }) => tokens && numeral(tokens.delivered)),
];

export const DELIVERY_COLUMNS: FigureColumn[] = [
  ...tokenColumns("prompt tokens", "prompt_tokens"),
  ...tokenColumns("output tokens", "output_tokens"),
  column("late ms", "p99", ({ send_late_ms }) => send_late_ms && figure(send_late_ms.p99)),
  column("cache hits", "got", (delivery, cell) =>
    hitsText(cell.cache_hit_share, delivery.cache_hit_share_by_timing),
  ),
  column("cache hits", "most", ({ cache_hit_ceiling: most }) => (most === null ? null : percent(most))),
  column("sessions", "all", ({ sessions }) => sessions && numeral(sessions.started)),
  column("sessions", "cut", ({ sessions }) => sessions && numeral(sessions.cut_short)),
  column("sessions", "whole", (_, { sessions }) => sessions && numeral(sessions.count)),
];

const TURN_COLUMNS: (GridColumn & { text(turn: TurnSummary): string | null })[] = [
  { title: "turn", align: "right", text: ({ turn }) => String(turn) },
  { title: "ok/total", align: "right", text: ({ streams, failed }) => `${streams - failed}/${streams}` },
  {
    group: "prompt",
    title: "p50",
    align: "right",
    text: ({ prompt_tokens }) => prompt_tokens && numeral(Math.round(prompt_tokens.p50)),
  },
  {
    group: "cache",
    title: "hits",
    align: "right",
    text: (turn) => hitsText(turn.cache_hit_share, turn.cache_hit_share_by_timing),
  },
  { group: "TTFT ms", title: "p50", align: "right", text: ({ ttft_ms }) => ttft_ms && figure(ttft_ms.p50) },
  {
    group: "decode tok/s",
    title: "p50",
    align: "right",
    text: ({ decode_tok_s }) => decode_tok_s && figure(decode_tok_s.p50),
  },
];

/** Conversations turn by turn. Of long ones, the first turns and the last. */
export function turnGrids(cells: CellSummary[], labels: Labels): Grid[] {
  const rows = cells.flatMap((cell) => {
    // A file's sessions have nothing in common at one turn.
    const turns = cell.by_turn && cell.by_turn.length > 1 && !replaysSessions(cell) ? cell.by_turn : [];
    const shown = turns.filter((_, at) => at < MAX_TURNS_SHOWN - 1 || at === turns.length - 1);
    return shown.map((turn, at) => ({
      cell,
      heading: at === 0 ? labels.cell(cell) : undefined,
      texts: TURN_COLUMNS.map(({ text }) => text(turn) ?? "-"),
    }));
  });
  return rows.length > 0 ? [{ columns: TURN_COLUMNS, rows }] : [];
}
