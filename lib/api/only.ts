import { datesOf } from "../figures/cell-summary.js";
import { shortProbeKeys, withWholeSearches } from "../judge/searches.js";
import { type CellRef, cellRef, keyOfArm, keyOfCell, type Run } from "../read/run.js";
import { type CellSettings, settingsInKey } from "../read/settings.js";
import type { RunFile } from "../schema/run-file.js";
import { Labels } from "../show/labels.js";
import { plannedCounts } from "../store/run-record.js";
import { countOf, groupBy, unique } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { globMatcher } from "../util/glob.js";
import { listed } from "../util/words.js";

/** A cell that was measured or only planned. */
interface Candidate extends CellRef {
  /** Its arm's name, and the label that tables give it. */
  names: string[];
  /** The same of its run: the label, then the id. */
  runNames: string[];
  settings: Partial<CellSettings>;
}

const MAX_NAMED = 40;
/** A comma inside braces, or after a backslash, belongs to its glob. */
const TERM = /(?:\\.|\{[^{}]*\}|[^,])+/gs;

/**
 * The run as if only the chosen cells had been planned. A search is kept whole, as its answer rests on all its probes,
 * and the arm named `baseline` is kept under the chosen workloads, in the chosen runs.
 */
export function withOnly(run: Run, only: string | string[], baseline?: string): Run {
  const terms = [only].flat().flatMap((text) => (text.match(TERM) ?? [text]).map((term) => term.trim()));
  if (terms.length === 0) return run;
  const all = candidatesIn(run);
  const matched = choose(all, terms);
  const workloads = new Set(matched.map(({ cell }) => cell));
  const ofBaseline = choose(
    all,
    terms.filter((term) => term.startsWith("run=")),
  ).filter(({ names, cell }) => names.includes(baseline ?? "") && workloads.has(cell));
  const searches = run.files.flatMap(({ run_id, searches: own }) =>
    own.map(({ probes }) => ({ probes: probes.map((probe) => ({ ...probe, run_id })) })),
  );
  const chosen = withWholeSearches([...matched, ...ofBaseline], searches);
  const cells = run.cells.filter((cell) => chosen.has(keyOfCell(cell)));
  const files = new Map(run.files.map((file) => [file, fileWithOnly(file, chosen)]));
  const runIds = new Set([...files.values()].flatMap((file) => (file.arms.length > 0 ? file.run_id : [])));
  const arms = new Set(cells.map(keyOfArm));
  // Short rounds make no cell of a summary, so they are not counted as left out.
  const short = shortProbeKeys(searches);
  return {
    ...run,
    cells,
    // A shard with nothing chosen is still there.
    files: [...files.values()].filter(({ run_id }) => runIds.has(run_id)),
    live: new Set([...run.live].flatMap((file) => files.get(file) ?? [])),
    probes: run.probes.filter((line) => arms.has(keyOfArm(line))),
    choice: {
      leftOut: countOf(run.cells.map(keyOfCell), (key) => !chosen.has(key) && !short.has(key)),
      armsByLabel: new Map(all.map(({ arm, names }) => [names[1] as string, arm])),
    },
  };
}

function candidatesIn({ cells, files }: Run): Candidate[] {
  const labels = new Labels(
    cells.map((cell) => ({
      ...cell.settings,
      ...cellRef(cell),
      ...datesOf(cell),
      name_parts: cell.nameParts,
    })),
  );
  const planned = files.flatMap(({ run_id, arms }) =>
    arms.flatMap(({ arm, settings, cells: own }) =>
      own.map(({ cell }) => ({ run_id, arm, cell, settings: { ...settings, ...settingsInKey(cell) } })),
    ),
  );
  return groupBy([...cells, ...planned], keyOfCell).map(([{ run_id, arm, cell, settings }]) => ({
    ...{ run_id, arm, cell, settings },
    names: [arm, labels.bare({ run_id, arm })],
    runNames: [labels.run({ run_id, arm }), String(run_id)],
  }));
}

/** A term is a glob of an arm's name, SETTING=GLOB, or run=GLOB. Terms of one kind add up, and kinds narrow each other. */
function choose(all: Candidate[], terms: string[]): Candidate[] {
  const tests = terms.map((term) => {
    const [, name = "", value = ""] = /^(\w+)=(.*)$/s.exec(term) ?? [];
    const setting = name === "run" || all.some(({ settings }) => name in settings) ? name : null;
    function valuesOf({ names, runNames, settings }: Candidate): string[] {
      if (setting === "run") return runNames;
      return setting ? [String(settings[setting as keyof CellSettings] ?? null)] : names;
    }
    const matches = globMatcher(setting ? value : term);
    const test = (cell: Candidate): boolean => valuesOf(cell).some(matches);
    if (all.some(test)) return { setting, test };
    const known = listed(unique(all.map((cell) => valuesOf(cell)[0] as string)), MAX_NAMED);
    throw new UsageError(
      setting
        ? `--only ${term} matches no cell. The results have ${setting} ${known}.`
        : `--only ${term} matches no arm. Give a glob of ${known}, or a setting as in concurrency=4.`,
    );
  });
  const kinds = groupBy(tests, ({ setting }) => setting);
  const chosen = all.filter((cell) => kinds.every((kind) => kind.some(({ test }) => test(cell))));
  if (chosen.length > 0) return chosen;
  throw new UsageError(`No cell matches all of --only ${terms.join(",")}. Leave one of them out.`);
}

/** What was left out by choice is not missing. */
function fileWithOnly(file: RunFile, chosen: Set<string>): RunFile {
  const isChosen = (arm: string, cell: string): boolean =>
    chosen.has(keyOfCell({ run_id: file.run_id, arm, cell }));
  const arms = file.arms
    .map((record) => ({ ...record, cells: record.cells.filter(({ cell }) => isChosen(record.arm, cell)) }))
    .filter(({ cells }) => cells.length > 0);
  const hasArm = (name: string): boolean => arms.some(({ arm }) => arm === name);
  const concerns = ({ arm, cell }: { arm: string; cell: string | null }): boolean =>
    cell === null ? hasArm(arm) : isChosen(arm, cell);
  return {
    ...file,
    arms,
    planned: plannedCounts(arms),
    events: file.events.filter(concerns),
    not_run: file.not_run.filter(concerns),
    searches: file.searches.filter(concerns),
    fidelity: file.fidelity && { ...file.fidelity, arms: file.fidelity.arms.filter(hasArm) },
  };
}
