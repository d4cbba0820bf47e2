import { type CellRef, cellRef, type MeasuredCell, withVoided } from "../read/run.js";
import { type CellSettings, loadOf } from "../read/settings.js";
import { NOT_NUMERIC } from "../read/stream-table.js";
import type { Price } from "../schema/settings.js";
import { countOf, groupBy, recordOf, sumOf, tally } from "../util/collections.js";
import { type Distribution, distributionOf, known } from "../util/distribution.js";
import { cutOffShare, hasOwnLengths } from "./answers.js";
import { type Backlog, backlogOf } from "./backlog.js";
import { type CacheMisses, cacheMissesOf } from "./cache-misses.js";
import { gpuCountOf } from "./cost.js";
import { byTurn, type Delivery, deliveryOf, type TurnSummary } from "./delivery.js";
import { type Estimate, estimateOf, type Interval, intervalOf, roundValues } from "./estimate.js";
import type { Figure } from "./figure.js";
import { type Power, powerOf } from "./power.js";
import { type Impossible, impossibleReadings } from "./readings.js";
import { type Sampling, samplingOf } from "./sampling.js";
import { wholeSessions } from "./sessions.js";
import { pooled } from "./shares.js";
import {
  appliesTo,
  COMPARED_NAMES,
  type ComparedName,
  type FigureName,
  figureOf,
  type NameWith,
  namesWhere,
  type Values,
} from "./table.js";

const AUDIO_VERDICTS = ["pass", "warn", "fail"] as const;

type Within<Name> = Values<NameWith<{ within: Name }>>;
type OwnName = Exclude<FigureName, NameWith<{ within: string } | { shape: "tail" }>>;

interface PerAnswer extends Record<"tokens" | "seconds" | "joules" | "cost_per_thousand", number | null> {
  /** Of the ok streams, those that the limit ended. */
  cut_off_share: number;
  /** `ignore_eos` was false, so arms are judged by these. */
  own_lengths: boolean;
}

/** A cell's settings, counts and figures. */
export type CellFigures = CellRef &
  CellSettings &
  Values<OwnName> & {
    simulated: boolean;
    /** Its streams are audio: `ttft_ms` is to the first audio, and token figures are null. */
    speech: boolean;
    rounds: number;
    rounds_abandoned: number;
    streams: number;
    ok: number;
    failed: number;
    /** Lines of waves and rounds that were cut short or paused. They count in nothing else. */
    streams_excluded: number;
    errors: Record<string, number>;
    distinct_texts: number;
    /** Of a speech cell's ok streams. */
    audio_verdicts: Record<(typeof AUDIO_VERDICTS)[number], number> | null;
    intervals: Record<ComparedName, Interval | null>;
    power: (Omit<Power, FigureName> & Within<"power">) | null;
    /** How often the server stopped answering; the streams of the rounds that were redone for that, and their failures. */
    crashes: number;
    streams_in_crashes: number;
    failed_in_crashes: number;
    backlog: Backlog | null;
    delivery: Delivery;
    by_turn: TurnSummary[] | null;
    /** Of conversations and agents. `count` is of the whole ones, on which `task_s` rests. */
    sessions: ({ count: number } & Within<"sessions">) | null;
    cache_misses: CacheMisses | null;
    sampling: Sampling;
    memory: Within<"memory">;
    /** What the server itself says. */
    server: Within<"server"> | null;
    /** Of imported lines, the tool that measured them, with its version. */
    measured_by: string | null;
    /** By setting, the parts of a default arm name; null for a name of the user's own. */
    name_parts: Record<string, string> | null;
    /** Means over the answers that the model ended itself. Null where it ended none, and none were asked for. */
    per_answer: PerAnswer | null;
    /** Null where it is unknown, and 0 on a machine without any. */
    gpu_count: number | null;
    price: Price | null;
    /** When its first round began. */
    started_at: string | null;
    server_version: string | null;
    [name: `header_${string}`]: Distribution;
  };

export interface SummarizedCell extends MeasuredCell {
  readonly summary: CellFigures;
  readonly estimates: Record<ComparedName, Estimate | null>;
  /** The readings and figures that were out of their range, and are unknown for that. */
  readonly impossible: Impossible[];
}

export const isOverloaded = ({ backlog }: CellFigures): boolean => backlog?.trend === "growing";

export const estimatesOf = (cell: MeasuredCell): SummarizedCell["estimates"] =>
  recordOf(COMPARED_NAMES, (name) => estimateOf(cell, roundValues(cell, name)));

export function summarizeCell(measured: MeasuredCell): SummarizedCell {
  const readings = impossibleReadings(measured);
  const cell = withVoided(measured, [...readings.keys()]);
  const impossible = [...readings.values()];

  function checked(name: FigureName): Distribution | number | null {
    const {
      label,
      unit,
      percent,
      range: [least, most] = [0, Number.POSITIVE_INFINITY],
    } = figureOf(name, cell.speech);
    const value = (appliesTo(name, cell.speech) ? figureOf(name).value(cell) : null) ?? null;
    if (value === null || (typeof value === "number" && known(value) === null)) return null;
    const [min, max] = typeof value === "number" ? [value, value] : [value.min, value.max];
    if (min >= least && max <= most) return value;
    const [scale, seen, bound] = [percent ? 100 : 1, ...(min < least ? [min, least] : [max, most])] as [
      number,
      number,
      number,
    ];
    impossible.push({
      label: `the ${label}`,
      unit: percent ? unit : ` ${unit}`,
      value: scale * seen,
      bound: scale * bound,
    });
    return null;
  }
  const valuesWithin = <Name extends Figure["within"]>(name: Name) =>
    recordOf(
      namesWhere(({ within, shape }) => within === name && shape !== "tail"),
      checked,
    ) as Values<FigureName>;

  const estimates = estimatesOf(cell);
  const intervals = recordOf(COMPARED_NAMES, (name) => intervalOf(estimates[name]));
  const [power, server, lost] = [powerOf(cell), valuesWithin("server"), pooled(cell.crashedRounds)];
  const by_turn = byTurn(cell);
  const {
    answer_tokens: tokens,
    answer_s: seconds,
    answer_j: joules,
    answer_cost,
  } = valuesWithin("per_answer");
  const own_lengths = hasOwnLengths(cell) && cell.okRows.length > 0;
  const summary: CellFigures = {
    ...cellRef(cell),
    ...cell.settings,
    simulated: cell.simulated,
    speech: cell.speech,
    ...countsOf(cell),
    ...valuesWithin(undefined),
    ...headerDistributions(cell),
    audio_verdicts: audioVerdicts(cell),
    intervals,
    power: power && { ...power, ...valuesWithin("power") },
    crashes: cell.crashes,
    streams_in_crashes: lost.total,
    failed_in_crashes: lost.count,
    backlog: backlogOf(cell),
    delivery: deliveryOf(cell),
    by_turn,
    sessions: by_turn && { count: wholeSessions(cell), ...valuesWithin("sessions") },
    cache_misses: cacheMissesOf(cell),
    sampling: samplingOf(cell, intervals),
    memory: valuesWithin("memory"),
    server: Object.values(server).some((value) => value !== null) ? server : null,
    measured_by: cell.source?.tool ?? null,
    name_parts: cell.nameParts,
    per_answer:
      own_lengths || seconds !== null
        ? {
            tokens,
            seconds,
            joules,
            cost_per_thousand: answer_cost,
            cut_off_share: cutOffShare(cell),
            own_lengths,
          }
        : null,
    gpu_count: gpuCountOf(cell),
    price: cell.price,
    ...datesOf(cell),
  };
  return { ...cell, summary, estimates, impossible };
}

function countsOf({
  table,
  rounds,
  rows,
  okRows,
  abandonedRounds,
  cutShort,
  paused,
  distinctTexts,
}: MeasuredCell) {
  const kinds = (rows === okRows ? [] : rows)
    .filter((row) => !table.isOk(row))
    .map((row) => table.errorKind.at(row));
  return {
    rounds: rounds.length,
    rounds_abandoned: abandonedRounds,
    streams: rows.length,
    ok: okRows.length,
    failed: rows.length - okRows.length,
    streams_excluded: sumOf([...cutShort, ...paused], ({ length }) => length),
    errors: Object.fromEntries(tally(kinds)),
    distinct_texts: distinctTexts,
  };
}

function audioVerdicts({ table, okRows, speech }: MeasuredCell): CellFigures["audio_verdicts"] {
  const verdicts = recordOf(AUDIO_VERDICTS, (verdict) =>
    countOf(speech ? okRows : [], (row) => table.texts.audio_verdict.at(row) === verdict),
  );
  return Object.values(verdicts).some(Boolean) ? verdicts : null;
}

function headerDistributions({ table, okRows }: MeasuredCell): Record<`header_${string}`, Distribution> {
  const numeric = [...table.headers].filter(
    ([, column]) => !okRows.some((row) => column.at(row) === NOT_NUMERIC),
  );
  const entries = numeric.map(([name, column]) => [name, distributionOf(okRows, column.read)]);
  return Object.fromEntries(entries.filter(([, distribution]) => distribution !== null));
}

/** What tells a cell from its likes in other runs. */
export const datesOf = ({
  rounds,
  server,
}: MeasuredCell): Pick<CellFigures, "started_at" | "server_version"> => ({
  started_at: rounds.flatMap(({ line }) => line?.started_at ?? []).sort()[0] ?? null,
  server_version: server?.version ?? null,
});

/** A figure as the summary has it, wherever in the cell it stands. A tail of no distribution there has only its estimate. */
export function valueIn(cell: CellFigures, name: FigureName): Distribution | number | null {
  const { within, shape, key = name } = figureOf(name);
  const value = ((within ? cell[within] : cell) as Partial<Values<FigureName>> | null)?.[key as FigureName];
  if (shape !== "tail") return value ?? null;
  return (value as Distribution | null)?.p90 ?? cell.intervals[name as ComparedName]?.estimate ?? null;
}

/** The one number that a table prints of a figure, and that a sentence quotes. */
export function quotedValue(cell: CellFigures, name: FigureName): number | null {
  const value = valueIn(cell, name);
  return typeof value === "number" ? value : (value?.p50 ?? null);
}

/** The cells of the workload that speaks for a run: the heaviest of those that most arms completed, warm if it can be. */
export function mainWorkload<Cell extends CellFigures>(cells: Cell[]): Cell[] {
  const rankOf = (group: [Cell, ...Cell[]]): number[] => {
    const [cell] = group;
    return [
      countOf(group, ({ ok }) => ok > 0),
      Number(cell.warm_state !== "cold"),
      loadOf(cell),
      Number(cell.stream !== false),
      (cell.prompt_length ?? 0) + (cell.context_depth ?? 0),
      cell.max_tokens ?? 0,
    ];
  };
  const ranked = groupBy(cells, ({ cell }) => cell).map((group) => ({ group, rank: rankOf(group) }));
  ranked.sort((a, b) => b.rank.map((each, at) => each - (a.rank[at] as number)).find(Boolean) ?? 0);
  return ranked[0]?.group ?? [];
}
