import type { RoundLine } from "../schema/round-line.js";
import { bestBy, groupBy, keyOf, sumOf } from "../util/collections.js";
import { isRecord } from "../util/text.js";
import type { MeasuredCell } from "./cell.js";
import { PAGE_ID, processId } from "./dataset/gpu-samples.js";
import { known } from "./distribution.js";
import type { MeasuredRound } from "./rounds.js";

/** What the server itself says of a cell. */
export interface ServerView {
  /** The mean wait before a request was scheduled. */
  queue_ms: number | null;
  /** The most that a sample showed. Samples miss short peaks. */
  waiting_max: number | null;
  kv_usage_max: number | null;
  preemptions: number | null;
  /** Of the tokens that speculation proposed, the share that was kept. */
  draft_acceptance: number | null;
}

export interface Memory {
  /** The peak in use on the arm's cards together, by any process. */
  gpu_mib: number | null;
  /** The peak resident memory of a managed server's processes. */
  server_mib: number | null;
  /** The size of the weights, as the server states it. */
  model_mib: number | null;
}

/** Such a command may listen itself, only to pass requests on. */
const TUNNEL = /(^|[\s/"'])(ssh|kubectl|socat)(\s|$)/;
/** Servers differ in whether they count a stream's first token, and its end. */
const UNSURE_TOKENS_A_STREAM = 2;

/** The fewest and the most tokens that the server can have made for a round's own requests. */
export function ownTokens({ table, settings }: MeasuredCell, round: MeasuredRound): [number, number] {
  const { completion_tokens, max_tokens } = table.numbers;
  const isCounted = (row: number): boolean =>
    table.isOk(row) &&
    table.texts.token_source.at(row) === "usage" &&
    table.texts.token_check.at(row) !== "miscount";
  const limitOf = (row: number): number => max_tokens.at(row) || Number.POSITIVE_INFINITY;
  const counted = sumOf(round.rows, (row) => (isCounted(row) ? completion_tokens.at(row) : 0));
  const uncounted = sumOf(round.rows, (row) => (isCounted(row) ? 0 : limitOf(row)));
  // Filling a context takes a request of its own.
  const requests = round.rows.length * (settings.context_depth ? 2 : 1);
  const slack = UNSURE_TOKENS_A_STREAM * requests + (round.line?.page_tokens_rounding ?? 0);
  return [counted - slack, counted + uncounted + slack];
}

/** The page counted less than this share of the tokens that our streams got. */
const fallsShort = (cell: MeasuredCell, round: MeasuredRound, share: number): boolean =>
  round.line?.page_tokens != null && round.line.page_tokens < share * ownTokens(cell, round)[0];

/** Sets each cell's `hasLatePage`. What a page counts late may land in any other cell's round. */
export function markLatePages(cells: MeasuredCell[]): void {
  const isShort = (cell: MeasuredCell): boolean => cell.rounds.some((round) => fallsShort(cell, round, 1));
  for (const own of groupBy(cells, ({ run_id, arm, server }) => keyOf(run_id, server?.url ?? arm)))
    if (own.some(isShort)) for (const cell of own) cell.hasLatePage = true;
}

/** The rounds whose page may be believed. One that lacks many of our tokens is not, or not all, of their server. */
export const pagedRounds = (cell: MeasuredCell): MeasuredRound[] =>
  cell.rounds.filter((round) => round.line && !fallsShort(cell, round, 0.9));

export const samplesIn = (
  { samples }: MeasuredCell,
  { launch, line }: MeasuredRound,
  id: string,
): number[] => (launch && line ? samples.between(launch, id, line.t_start, line.t_end) : []);

const peakOf = (values: (number | null)[]): number | null => bestBy(values, known) ?? null;

export function serverViewOf(cell: MeasuredCell): ServerView | null {
  const rounds = pagedRounds(cell);
  const { numbers } = cell.table;
  const sampled = rounds.flatMap((round) => samplesIn(cell, round, PAGE_ID));
  const { requests_waiting, kv_usage } = cell.samples.columns;
  const totalOf = (read: (line: RoundLine) => number | null | undefined): number => {
    const values = rounds.flatMap(({ line }) => read(line as RoundLine) ?? []);
    return values.length > 0 ? sumOf(values, Number) : Number.NaN;
  };
  // A reply's own figures are of our requests alone, so they come before the page's. One unknown makes the sum so.
  const ofReplies = (read: (row: number) => number): number =>
    cell.okRows.reduce((total, row) => total + read(row), 0);
  const drafting = (read: (row: number) => number) => (row: number) =>
    numbers.draft_tokens.at(row) > 0 ? read(row) : 0;
  const view = {
    queue_ms:
      known(ofReplies(numbers.server_queue_ms.read) / cell.okRows.length) ??
      known(
        totalOf((line) => line.page_queue_ms && line.page_queue_ms * (line.page_requests ?? 0)) /
          totalOf((line) => (line.page_queue_ms == null ? null : line.page_requests)),
      ),
    waiting_max: peakOf(sampled.map(requests_waiting.read)),
    kv_usage_max: peakOf(sampled.map(kv_usage.read)),
    // A count over some of the rounds would pass for that of all.
    preemptions:
      rounds.length === cell.rounds.length
        ? known(totalOf((line) => line.page_preemptions ?? Number.NaN))
        : null,
    draft_acceptance:
      known(
        ofReplies(drafting(numbers.accepted_draft_tokens.read)) /
          ofReplies(drafting(numbers.draft_tokens.read)),
      ) ??
      known(totalOf((line) => line.page_accepted_draft_tokens) / totalOf((line) => line.page_draft_tokens)),
  };
  return Object.values(view).some((value) => value !== null) ? view : null;
}

export function memoryOf(cell: MeasuredCell): Memory {
  const { memory_used_mib, rss_mib } = cell.samples.columns;
  const peakIn = (round: MeasuredRound, id: string, read: (row: number) => number): number =>
    peakOf(samplesIn(cell, round, id).map(read)) ?? Number.NaN;
  const onCards = cell.rounds
    .filter(({ gpus }) => gpus.length > 0)
    .map((round) => sumOf(round.gpus, ({ uuid }) => peakIn(round, uuid, memory_used_mib.read)));
  const server = cell.record?.settings.server;
  const isOwnGroup = isRecord(server) && !TUNNEL.test([server.command].flat().join(" "));
  const resident = cell.rounds
    .filter(({ line }) => isOwnGroup && line?.server_in_group)
    .map((round) => peakIn(round, processId(round.line?.server_start_id), rss_mib.read));
  return {
    gpu_mib: peakOf(onCards),
    server_mib: peakOf(resident),
    model_mib: cell.server?.model_mib ?? null,
  };
}
