import { askedLoad } from "../schema/imported-line.js";
import type { RoundLine } from "../schema/round-line.js";
import type { ArmRecord, RunFile } from "../schema/run-file.js";
import { price } from "../schema/settings.js";
import {
  bestBy,
  countOf,
  groupBy,
  groupMap,
  joinLists,
  joinRows,
  keyOf,
  memo,
  sumOf,
  unique,
} from "../util/collections.js";
import { tallyHashes, UNKNOWN } from "../util/distribution.js";
import type { Collector, RawCell } from "./collector.js";
import { LENGTH_MARGIN } from "./import/lengths.js";
import { roundsOf } from "./rounds.js";
import {
  type ArmRef,
  keyOfArm,
  keyOfCell,
  type MeasuredCell,
  type MeasuredRound,
  type RoundPairing,
} from "./run.js";
import {
  type CellSettings,
  isReplay,
  LENGTHS,
  LOAD_LEVELS,
  loadOf,
  settingsInKey,
  workloadOf,
} from "./settings.js";
import { namePartsIn } from "./upgrade.js";

const TEXT_LENGTHS = ["short", "medium", "long"];
const collator = new Intl.Collator("en", { numeric: true });

/** The collected cells, in order, and the rows that were given twice. */
export function cellsFrom(collector: Collector): { cells: MeasuredCell[]; duplicates: number[] } {
  const [input, duplicates] = [Symbol("input"), [] as number[][]];
  const probes = groupMap(collector.probes, keyOfArm);
  const cells = inOrder(collector).map((raw): MeasuredCell => {
    const { table, samples } = collector;
    const { groups, abandoned, ...identity } = raw;
    const files = collector.runs.filter(({ run_id }) => run_id === raw.run_id);
    const records = files.flatMap(({ arms }) => arms).filter(({ arm }) => arm === raw.arm);
    const [record = null] = records;
    const { duplicates: twice, ...sorted } = roundsOf(raw, collector, pairingFor(raw, files[0], record));
    duplicates.push(twice);
    // The rounds now hold the rows, and a large file has no memory to spare for both.
    groups.clear();
    const rows = joinRows(sorted.rounds);
    const okRows = table.okAmong(rows);
    const probe = probes
      .get(keyOfArm(raw))
      ?.find((line) => line.ok && line.prompt_tokens && line.prompt_chars);
    return {
      ...identity,
      ...sorted,
      ...crashesOf(raw, files, sorted.rounds),
      input,
      table,
      samples,
      voided: [],
      rows,
      okRows,
      chunks: null,
      abandonedRounds: abandoned.size,
      distinctTexts: tallyHashes([okRows], table.textHash.read).distinct,
      repeatedPrompts: 0,
      nameParts: record ? (record.name_parts ?? null) : namePartsIn(raw.arm, withVars(raw.settings)),
      askedLoad: askedLoad(raw.settings.load),
      probe: probe ? { chars: probe.prompt_chars as number, tokens: probe.prompt_tokens as number } : null,
      record,
      server: records.find(({ server }) => server)?.server ?? null,
      price: price.safeParse(record?.settings.price).data ?? null,
      planned: record ? plannedFor(record) : [],
    };
  });
  return { cells: withRepeatedPrompts(withCommonLengths(cells)), duplicates: joinLists(duplicates) };
}

const plannedFor = memo(({ cells }: ArmRecord) => cells.map(({ cell }) => settingsInKey(cell)));

function withVars(settings: CellSettings): Record<string, unknown> {
  const vars = Object.entries(settings).flatMap(([name, value]) =>
    name.startsWith("var_") ? [[name.slice("var_".length), value]] : [],
  );
  return { ...settings, vars: Object.fromEntries(vars) };
}

function inOrder({ runs, cells }: Collector): RawCell[] {
  const planned = runs.flatMap(({ run_id, arms }) => arms.map(({ arm }) => keyOfArm({ run_id, arm })));
  const places = new Map(planned.map((key, place) => [key, place] as const).reverse());
  const placeOf = (arm: ArmRef) => places.get(keyOfArm(arm)) ?? planned.length;
  // A search's caps stand in order beside its first probe, not as it came to try them.
  for (const { run_id, searches } of runs)
    for (const search of searches)
      for (const { arm } of search.probes)
        places.set(keyOfArm({ run_id, arm }), placeOf({ run_id, arm: search.arm }));
  const ids = unique([...cells.values()].map((cell) => cell.run_id));
  // The load comes last, so that a table reads down a concurrency or rate sweep.
  const restOf = memo(({ settings }: RawCell) =>
    keyOf(TEXT_LENGTHS.indexOf(settings.text_length ?? ""), workloadOf(settings, LOAD_LEVELS)),
  );
  return [...cells.values()].sort(
    (a, b) =>
      ids.indexOf(a.run_id) - ids.indexOf(b.run_id) ||
      placeOf(a) - placeOf(b) ||
      collator.compare(a.arm, b.arm) ||
      collator.compare(restOf(a), restOf(b)) ||
      loadOf(a.settings) - loadOf(b.settings) ||
      collator.compare(a.cell, b.cell),
  );
}

/** The runner records where in its prompts file a round began, and draws lengths and arrivals from the plan's seed. */
function pairingFor({ settings, cell }: RawCell, file: RunFile | undefined, record: ArmRecord | null) {
  const hasDrawnLengths =
    settings.load !== "trace" &&
    (settings.prompt_length_range ?? settings.max_tokens_range ?? settings.think_time_s_range);
  return ({ run_id, repeat, interleave_id, first_prompt }: RoundLine): RoundPairing => {
    const seed = file?.plan_seed ?? run_id;
    // Commit 45b77f9 did not, and began each repeat at the same place in every arm.
    const start = first_prompt ?? (record?.settings.prompts_file ? keyOf(cell, repeat) : null);
    const fromFile = start !== null && keyOf(record?.fingerprints.prompts_file, start);
    return {
      repeat: interleave_id ? keyOf(run_id, interleave_id, repeat) : null,
      prompt: fromFile || (hasDrawnLengths ? keyOf(seed, repeat) : null),
      arrivals: settings.load === "poisson" ? keyOf(seed, cell, repeat) : null,
    };
  };
}

function crashesOf(raw: RawCell, files: RunFile[], rounds: MeasuredRound[]) {
  // A copy of a run's folder tells of the same crashes again.
  const events = groupBy(files, ({ shard }) => shard?.index).flatMap(([file]) => file.events);
  const crashes = Math.max(
    countOf(
      events,
      ({ kind, arm, cell }) =>
        kind === "server_crashed" && arm === raw.arm && (cell ?? raw.cell) === raw.cell,
    ),
    countOf(rounds, ({ line }) => line?.server_lost === true),
  );
  const crashedRounds = [...(crashes > 0 ? raw.abandoned : [])].flatMap(([id, round]) => {
    const count = countOf([...round.values()], Boolean);
    const isNamed = id !== null && events.some(({ round_id }) => round_id === id);
    return count > 0 || isNamed ? { count, total: round.size } : [];
  });
  return { crashes, crashedRounds };
}

const COUNTS = { prompt_length: "prompt_tokens", max_tokens: "completion_tokens" } as const;

const lengthsOf = memo(({ settings, table, okRows }: MeasuredCell) =>
  LENGTHS.map((name) => settings[name] ?? sumOf(okRows, table.numbers[COUNTS[name]].read) / okRows.length),
);

/** The lengths of an import are measured ones, so two arms seldom have just the same. */
export const haveLikeLengths = (one: MeasuredCell, other: MeasuredCell): boolean =>
  Boolean(one.source ?? other.source) &&
  lengthsOf(one).every((own, at) => {
    const others = lengthsOf(other)[at] as number;
    return !(Math.abs(own - others) > LENGTH_MARGIN * Math.max(own, others));
  });

/** Imported arms with about the same lengths share a workload, under the key that the first sweep gave it. */
function withCommonLengths(cells: MeasuredCell[]): MeasuredCell[] {
  const swept = cells.filter(({ source, settings }) => source && settings.prompt_length !== null);
  const taken = new Set(cells.map(keyOfCell));
  return cells.map((own) => {
    const isAlike = (other: MeasuredCell) =>
      workloadOf(own.settings, LENGTHS) === workloadOf(other.settings, LENGTHS) &&
      haveLikeLengths(own, other);
    const alike = own.source && own.okRows.length > 0 ? swept.filter(isAlike) : [];
    const nearness = (other: MeasuredCell) =>
      -sumOf(
        [0, 1],
        (at) => Math.abs((lengthsOf(other)[at] as number) - (lengthsOf(own)[at] as number)) || 0,
      );
    const first = bestBy(
      alike.filter(({ arm }) => arm === alike[0]?.arm),
      nearness,
    );
    if (!first || taken.has(keyOfCell({ ...own, cell: first.cell }))) return own;
    taken.add(keyOfCell({ ...own, cell: first.cell }));
    const { prompt_length, max_tokens } = first.settings;
    return { ...own, cell: first.cell, settings: { ...own.settings, prompt_length, max_tokens } };
  });
}

/** A cache outlives a cell, so a run's cells on one model are taken together. */
function withRepeatedPrompts(cells: MeasuredCell[]): MeasuredCell[] {
  const cacheOf = ({ run_id, arm, settings }: MeasuredCell) =>
    isReplay(settings) ? null : keyOf(run_id, settings.backend, settings.model ?? arm, settings.quantization);
  const counts = new Map<MeasuredCell, number>();
  for (const [cache, group] of groupMap(cells, cacheOf)) {
    const { promptHash } = group[0].table;
    const { repeated } = tallyHashes(
      group.map(({ rows }) => rows),
      cache === null ? UNKNOWN : promptHash.read,
    );
    for (const cell of repeated.size > 0 ? group : [])
      counts.set(
        cell,
        countOf(cell.okRows, (row) => repeated.has(promptHash.at(row))),
      );
  }
  return cells.map((cell) => ({ ...cell, repeatedPrompts: counts.get(cell) ?? 0 }));
}
