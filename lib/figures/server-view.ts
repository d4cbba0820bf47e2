import type { MeasuredCell, MeasuredRound } from "../read/run.js";
import { PAGE_ID, processId, type SampleField } from "../read/sample-table.js";
import { replaysSessions } from "../read/settings.js";
import type { RoundLine } from "../schema/round-line.js";
import { bestBy, sumOf } from "../util/collections.js";
import { known, UNKNOWN } from "../util/distribution.js";
import { isRecord } from "../util/text.js";
import { cardsOf } from "./energy.js";

/** Such a command may listen itself, only to pass requests on. */
const TUNNEL = /(^|[\s/"'])(ssh|kubectl|socat)(\s|$)/;
/** Servers differ in whether they count a stream's first token, and its end. */
const UNSURE_TOKENS_A_STREAM = 2;

/** The fewest and the most tokens that the server can have made for a round's own requests. llama.cpp counts one only as it ends. */
export function ownTokens({ table, settings }: MeasuredCell, round: MeasuredRound): [number, number] {
  const { completion_tokens, max_tokens } = table.numbers;
  const isCounted = (row: number): boolean =>
    table.isOk(row) &&
    completion_tokens.at(row) >= 0 &&
    table.texts.token_source.at(row) === "usage" &&
    table.texts.token_check.at(row) !== "miscount";
  const limitOf = (row: number): number => max_tokens.at(row) || Number.POSITIVE_INFINITY;
  const counted = sumOf(round.rows, (row) => (isCounted(row) ? completion_tokens.at(row) : 0));
  const uncounted = sumOf(round.rows, (row) => (isCounted(row) ? 0 : limitOf(row)));
  // Filling a context takes a request of its own.
  const requests = round.rows.length * (settings.context_depth || replaysSessions(settings) ? 2 : 1);
  const slack = UNSURE_TOKENS_A_STREAM * requests + (round.line?.page_tokens_rounding ?? 0);
  return [counted - slack, counted + uncounted + slack];
}

/** The page counted less than this share of the tokens that our streams got. */
export const lacksOurTokens = (cell: MeasuredCell, round: MeasuredRound, share: number): boolean =>
  round.line?.page_tokens != null && round.line.page_tokens < share * ownTokens(cell, round)[0];

/** Whether a round's page may be believed. One that lacks many of our tokens is not, or not all, of their server. */
export const isPaged = (cell: MeasuredCell, round: MeasuredRound): boolean =>
  round.line !== null && !lacksOurTokens(cell, round, 0.9);

export const pagedRounds = (cell: MeasuredCell): MeasuredRound[] =>
  cell.rounds.filter((round) => isPaged(cell, round));

export const samplesIn = (
  { samples }: MeasuredCell,
  { launch, line }: MeasuredRound,
  id: string,
): number[] => (launch && line ? samples.between(launch, id, line.t_start, line.t_end) : []);

const peakOf = (values: (number | null)[]): number | null => bestBy(values, known) ?? null;

/** The most that a sample of the metrics page showed. Samples miss short peaks. */
export const pagePeak =
  (name: SampleField) =>
  (cell: MeasuredCell): number | null =>
    peakOf(
      pagedRounds(cell).flatMap((round) =>
        samplesIn(cell, round, PAGE_ID).map(cell.samples.numbers[name].read),
      ),
    );

function pageTotal(cell: MeasuredCell, read: (line: RoundLine) => number | null | undefined): number {
  const values = pagedRounds(cell).flatMap(({ line }) => read(line as RoundLine) ?? []);
  return values.length > 0 ? sumOf(values, Number) : Number.NaN;
}

/** A reply's own figures are of our requests alone, so they come before the page's. */
export function queueMs(cell: MeasuredCell): number {
  const { read } = cell.table.numbers.server_queue_ms;
  return (
    (read === UNKNOWN ? null : known(sumOf(cell.okRows, read) / cell.okRows.length)) ??
    pageTotal(cell, (line) => line.page_queue_ms && line.page_queue_ms * (line.page_requests ?? 0)) /
      pageTotal(cell, (line) => (line.page_queue_ms == null ? null : line.page_requests))
  );
}

/** A count over some of the rounds would pass for that of all. */
export const preemptionsIn = (cell: MeasuredCell): number | null =>
  pagedRounds(cell).length === cell.rounds.length
    ? pageTotal(cell, (line) => line.page_preemptions ?? Number.NaN)
    : null;

export function draftAcceptance(cell: MeasuredCell): number {
  const { draft_tokens: drafts, accepted_draft_tokens: accepted } = cell.table.numbers;
  const drafting = drafts.read === UNKNOWN ? [] : cell.okRows.filter((row) => drafts.at(row) > 0);
  return (
    known(sumOf(drafting, accepted.read) / sumOf(drafting, drafts.read)) ??
    pageTotal(cell, (line) => line.page_accepted_draft_tokens) /
      pageTotal(cell, (line) => line.page_draft_tokens)
  );
}

const peakIn = (cell: MeasuredCell, round: MeasuredRound, id: string, name: SampleField): number =>
  peakOf(samplesIn(cell, round, id).map(cell.samples.numbers[name].read)) ?? Number.NaN;

/** On the arm's cards together, by any process. */
export const cardsPeakMib = (cell: MeasuredCell): number | null =>
  peakOf(
    cell.rounds
      .filter((round) => cardsOf(round).length > 0)
      .map((round) => sumOf(cardsOf(round), (uuid) => peakIn(cell, round, uuid, "memory_used_mib"))),
  );

/** Of a managed server's processes, with shared pages counted in each. Null under Docker, whose server is not among them. */
export function residentPeakMib(cell: MeasuredCell): number | null {
  const server = cell.record?.settings.server;
  const isOwnGroup = isRecord(server) && !TUNNEL.test([server.command].flat().join(" "));
  return peakOf(
    cell.rounds
      .filter(({ line }) => isOwnGroup && line?.server_in_group)
      .map((round) => peakIn(cell, round, processId(round.line?.server_start_id), "rss_mib")),
  );
}
