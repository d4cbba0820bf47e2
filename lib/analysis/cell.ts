import { joinRows } from "./collections.js";
import type { Dataset, RawCell } from "./dataset.js";
import { gpuRounds } from "./energy.js";
import type { GpuSamples } from "./gpu-samples.js";
import type { PoweredRound } from "./power.js";
import { roundsOf, type Span } from "./rounds.js";
import type { StreamTable } from "./stream-table.js";

/** A cell with its rows sorted into rounds: what every figure and finding is worked out from. */
export interface Cell extends Omit<RawCell, "buckets"> {
  table: StreamTable;
  samples: GpuSamples;
  rounds: PoweredRound[];
  rows: number[];
  okRows: number[];
  cutShort: Span[];
  duplicates: number[];
  /** Ok streams whose prompt the same model also got at another time in the run. */
  repeatedPrompts: number;
}

const TEXT_LENGTHS = ["short", "medium", "long"];
const collator = new Intl.Collator("en", { numeric: true });

/** The dataset's cells: in the plan's order where `run.json` gives it, and by name otherwise. */
export function cellsOf(dataset: Dataset): Cell[] {
  const planned = dataset.runs.flatMap(({ run_id, arms }) => arms.map(({ arm }) => `${run_id} ${arm}`));
  const places = new Map(planned.map((key, place) => [key, place] as const).reverse());
  const runs = [...new Set([...dataset.cells.values()].map((cell) => cell.run_id))];
  const placeOf = (cell: RawCell) => places.get(`${cell.run_id} ${cell.arm}`) ?? planned.length;
  // The load comes last, so that a table reads down a concurrency or rate sweep.
  const restOf = (cell: RawCell) =>
    cell.cell
      .replace(/\b(concurrency|rate)=[^,; ]*/g, "")
      .replace(/(?<=text_length=)\w+/, (name) => `${TEXT_LENGTHS.indexOf(name)}${name}`);
  const loadOf = ({ settings }: RawCell) => settings.concurrency ?? settings.rate ?? 0;
  return [...dataset.cells.values()]
    .sort(
      (a, b) =>
        runs.indexOf(a.run_id) - runs.indexOf(b.run_id) ||
        placeOf(a) - placeOf(b) ||
        collator.compare(a.arm, b.arm) ||
        collator.compare(restOf(a), restOf(b)) ||
        loadOf(a) - loadOf(b),
    )
    .map((raw) => cellFrom(raw, dataset));
}

function cellFrom(raw: RawCell, dataset: Dataset): Cell {
  const { table, gpus: samples } = dataset;
  const { buckets, ...identity } = raw;
  const { rounds, cutShort, duplicates } = roundsOf(raw, dataset);
  // The rounds now hold the rows, and a large file has no memory to spare for both.
  buckets.clear();
  const rows = joinRows(rounds);
  return {
    ...identity,
    table,
    samples,
    rounds: rounds.map((round) => Object.assign(round, { gpus: gpuRounds(round, samples) })),
    rows,
    okRows: rows.every(table.isOk) ? rows : rows.filter(table.isOk),
    cutShort,
    duplicates,
    repeatedPrompts: 0,
  };
}
