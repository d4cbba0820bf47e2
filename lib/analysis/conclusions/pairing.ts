import { groupBy, keyOf, sumOf, unique } from "../../util/collections.js";
import type { SummarizedCell } from "../cell-summary.js";
import { quantileOf } from "../distribution.js";
import type { MeasuredRound, Span } from "../rounds.js";

/** What two cells' rounds have in common, and a key for each round: those with one key are a pair. */
export interface RoundPairing {
  by: "repeat" | "prompt" | "arrivals";
  keys: unknown[][];
}

type Mark = (cell: SummarizedCell, round: MeasuredRound) => number;

const total =
  (read: (cell: SummarizedCell, row: number) => number): Mark =>
  (cell, { rows }) =>
    sumOf(rows, (row) => read(cell, row));

const promptSize: Mark = ({ table }, { okRows }) =>
  sumOf(okRows, table.numbers.prompt_tokens.read) / okRows.length;

/** Numbers that two rounds share only if they sent the same. */
const MARKS: [RoundPairing["by"], Mark][] = [
  ["prompt", total(({ table }, row) => table.promptHash.at(row) % 2 ** 24)],
  // A prefix that defeats the cache changes a prompt's hash, and not its length.
  [
    "prompt",
    total(({ table, settings }, row) =>
      settings.prompt_length === null ? table.numbers.prompt_chars.at(row) : Number.NaN,
    ),
  ],
  [
    "arrivals",
    ({ table }, { rows }) => {
      const starts = rows.filter((row) => !Number.isNaN(table.sessionStart(row)));
      const at = (share: number) => quantileOf(starts, table.numbers.t_scheduled.read, share);
      return Math.round(1e4 * (at(1) - at(0)));
    },
  ],
];

/** Null when nothing ties a round of one cell to a round of the other. */
export function pairingOf(a: SummarizedCell, b: SummarizedCell): RoundPairing | null {
  const byRepeat = [a, b].map(({ rounds }) => rounds.map(({ repeat }) => repeat));
  if (tookTurns(a, b)) return { by: "repeat", keys: byRepeat };
  const areUneven = hasUnevenPrompts(a) && hasUnevenPrompts(b);
  // Pairs of prompts that are all alike would only cost degrees of freedom.
  for (const [by, mark] of MARKS.filter(([kind]) => kind !== "prompt" || areUneven || hasManyPrompts(a))) {
    const marks = [a, b].map((cell) => cell.rounds.map((round) => mark(cell, round)));
    const [fewer, more] = marks.map((own) => new Set(own)).sort((x, y) => x.size - y.size) as [
      Set<number>,
      Set<number>,
    ];
    if (fewer.size > 1 && [...fewer].every((each) => more.has(each) && !Number.isNaN(each)))
      return { by, keys: marks.map(numbered) };
  }
  // A repeat takes the same place in a prompts file in every arm.
  return areUneven ? { by: "prompt", keys: byRepeat } : null;
}

/** A mark's second round pairs with its second on the other side. */
function numbered(marks: number[]): string[] {
  const seen = new Map<number, number>();
  return marks.map((mark) => keyOf(mark, seen.set(mark, (seen.get(mark) ?? 0) + 1).get(mark)));
}

function hasUnevenPrompts(cell: SummarizedCell): boolean {
  const sizeAt = (share: number) =>
    quantileOf(
      cell.rounds.map((round) => promptSize(cell, round)),
      Number,
      share,
    );
  return sizeAt(1) > 1.1 * sizeAt(0);
}

/** Generated prompts are alike, and under a defeated cache no hash comes twice. */
const hasManyPrompts = ({ settings, record }: SummarizedCell): boolean =>
  record
    ? record.settings.prompts_file != null
    : settings.prompt_length === null || settings.prefix_cache !== "defeat";

/** Whether the two alternated within each repeat, so that what drifted touched both. */
function tookTurns(a: SummarizedCell, b: SummarizedCell): boolean {
  if (a.table !== b.table || a.run_id !== b.run_id) return false;
  const rounds = [...a.rounds, ...b.rounds];
  if (rounds.some((round) => !round.line)) return alternateInTime(rounds);
  const [id, ...others] = unique(rounds.map((round) => round.line?.interleave_id));
  return Boolean(id) && others.length === 0;
}

// Without round lines the stamps tell: both arms finish a repeat before either starts the next.
function alternateInTime(rounds: MeasuredRound[]): boolean {
  const startOf = (round: MeasuredRound) => (round.spans[0] as Span).start;
  const inOrder = rounds.toSorted((x, y) => startOf(x) - startOf(y));
  return groupBy(inOrder, (round) => round.launch).every((launch) =>
    launch.slice(1).every((round, index) => {
      const { repeat, spans } = launch[index] as MeasuredRound;
      return (repeat ?? 0) <= (round.repeat ?? 0) && (spans.at(-1) as Span).end <= startOf(round);
    }),
  );
}
