import {
  CELL_KEY_SETTINGS,
  type Cell,
  firstRepeats,
  type Settings,
  type SettingValues,
} from "../plan/cell.js";
import { essenceOf } from "../plan/keys.js";
import type { Plan } from "../plan/plan.js";
import { type Secrets, withoutNamedSecrets } from "../plan/secrets.js";
import type { RoundLine } from "../schema/round-line.js";
import type { ArmRecord, RunFile } from "../schema/run-file.js";
import { isSettingName, SETTINGS, settingsWhere } from "../schema/settings.js";
import { ensure, groupBy, groupMap, recordOf } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { isSecretName } from "../util/secret-names.js";
import { canonicalJson, clip, sha256 } from "../util/text.js";
import { VERSION } from "../util/version.js";
import type { Sources } from "../workload/sources.js";

/** What a resumed run must keep. The cell's key holds the rest. */
const FINGERPRINTED = settingsWhere(({ runWide, keeps }) => !runWide && !keeps?.includes("resume")).filter(
  (name) => !CELL_KEY_SETTINGS.includes(name),
);

export const fingerprint = (value: unknown): string => sha256(canonicalJson(value)).slice(0, 16);
const UNUSED = fingerprint(null);

/** What a run's record is made from. */
export interface Recordable extends Sources {
  plan: Plan;
  secrets: Secrets;
}

/** The arms as `run.json` holds them. */
export function armRecords(prepared: Recordable, cells: Cell[]): ArmRecord[] {
  const hashes = new Map<string, string>();
  const corpusHash = (path: string, settings: Settings) =>
    ensure(hashes, path, () => sha256(prepared.corpusOf(settings)));
  const comparable = (settings: Settings): SettingValues => ({
    ...withoutNamedSecrets(settings),
    // Only their hash is kept.
    headers: Object.entries(settings.headers)
      .filter(([name]) => !isSecretName(name))
      .sort(),
    // The prompts matter, not where their file lies.
    prompts_file: settings.prompts_file && prepared.promptsHashOf(settings),
    trace_file: settings.trace_file && prepared.traceOf(settings)?.sha256,
    // Where the file has no output lengths, max_tokens is the limit, and no cell's key names it.
    sessions_file: settings.sessions_file && [prepared.sessionsOf(settings)?.sha256, settings.max_tokens],
    corpus_file: settings.corpus_file && corpusHash(settings.corpus_file, settings),
  });

  return [...groupMap(cells, (cell) => cell.settings.arm)].map(([arm, own]) => {
    const fingerprints: Record<string, string> = {};
    const values = own.map((cell) => comparable(cell.settings));
    for (const name of FINGERPRINTED) {
      const prints = values.map((each) => fingerprint(essenceOf(name, each[name])));
      if (prints.every((print) => print === UNUSED)) continue;
      for (const [at, print] of prints.entries()) {
        fingerprints[name] ??= print;
        // A template may make a setting differ from cell to cell.
        if (fingerprints[name] !== print) fingerprints[`${name} ${own[at]?.key}`] = print;
      }
    }
    const settings = mergeSettings(own.map((cell) => prepared.secrets.hideSettings(cell.settings)));
    const planned = own.map(({ key, settings }) => ({ cell: key, repeats: firstRepeats(settings) }));
    return {
      arm,
      name_parts: own[0].nameParts ?? null,
      settings,
      fingerprints,
      cells: planned,
      server: null,
    };
  });
}

/** A setting that differs among an arm's cells becomes the list of its values. */
function mergeSettings(cells: Record<string, unknown>[]): Record<string, unknown> {
  return recordOf(Object.keys(cells[0] ?? {}), (name) => {
    const values = groupBy(cells, (cell) => canonicalJson(cell[name])).map(([cell]) => cell[name]);
    return values.length > 1 ? values : values[0];
  });
}

/** Refuses to put lines of two different experiments under one name. Arms without a finished round are free to change. */
export function refuseChanges(
  prepared: Recordable,
  earlier: RunFile,
  rounds: RoundLine[],
  folder: string,
): void {
  const { order, planSeed, cells } = prepared.plan;
  const measured = new Set(rounds.map((round) => round.arm));
  if (measured.size === 0) return;
  const present = new Map(armRecords(prepared, cells).map((record) => [record.arm, record]));
  const changes = earlier.arms.flatMap((before) => {
    const after = present.get(before.arm);
    if (!after || !measured.has(before.arm)) return [];
    return changedSettings(before, after).map(
      (name) => `arm ${before.arm}: ${describeChange(name, settingOf(before, name), settingOf(after, name))}`,
    );
  });
  for (const { arm, cell, over, probes } of earlier.searches) {
    const level = probes[0]?.level ?? null;
    const isMoved = ({ key, settings, probeAt }: Cell): boolean =>
      settings.arm === arm && settings.search?.over === over && key !== cell && probeAt?.(level).key === cell;
    const moved = measured.has(arm) && cells.find(isMoved);
    if (moved)
      changes.push(`arm ${arm}: the search's first ${describeChange(over, level, moved.settings[over])}`);
  }
  if (order !== earlier.order) changes.unshift(describeChange("order", earlier.order, order));
  if (planSeed !== null && planSeed !== earlier.plan_seed)
    changes.unshift(describeChange("plan_seed", earlier.plan_seed, planSeed));
  if (changes.length === 0) return;
  const version = earlier.launches.at(-1)?.client.streambench;
  const shown = [...changes.slice(0, 8), ...(changes.length > 8 ? [`… and ${changes.length - 8} more`] : [])];
  throw new UsageError(
    `${folder} cannot be resumed, as settings have changed:\n  ${prepared.secrets.scrub(shown.join("\n  "))}\n` +
      "Set them as they were, give the changed arm a new name, or give another --out." +
      (version === VERSION
        ? ""
        : ` The run is from streambench ${version}: CHANGELOG.md has what is now read otherwise.`),
  );
}

function describeChange(name: string, before: unknown, after: unknown): string {
  const [was, is] = [before, after].map((value) => clip(canonicalJson(value), 120));
  return was === is ? `${name} has other content than before` : `${name} was ${was}, and is now ${is}`;
}

/** A run from before a setting existed ran at its default. */
const settingOf = ({ settings }: ArmRecord, name: string): unknown =>
  name in settings || !isSettingName(name) ? settings[name] : SETTINGS[name].default;

const isUnused = (name: string, print: string): boolean =>
  print === UNUSED || (isSettingName(name) && print === fingerprint(SETTINGS[name].default));

/** A setting at its default has the print of one that is not set, or that the run did not know. */
function printOf({ fingerprints }: ArmRecord, name: string, cell: string): string {
  const print = fingerprints[`${name} ${cell}`] ?? fingerprints[name] ?? UNUSED;
  return isUnused(name, print) ? UNUSED : print;
}

function changedSettings(before: ArmRecord, after: ArmRecord): string[] {
  const kept = before.cells.filter(({ cell }) => after.cells.some((own) => own.cell === cell));
  // Cells may be added, or left out; one that takes another's place is a changed workload.
  if (kept.length < before.cells.length && kept.length < after.cells.length) {
    const swapped = CELL_KEY_SETTINGS.filter(
      (name) => canonicalJson(settingOf(before, name)) !== canonicalJson(settingOf(after, name)),
    );
    if (swapped.length > 0) return swapped;
  }
  return FINGERPRINTED.filter((name) =>
    kept.some(({ cell }) => printOf(before, name, cell) !== printOf(after, name, cell)),
  );
}

/** This launch's arms, and with them all of the earlier ones that have rounds or are still planned. */
export function mergeArms(
  earlier: ArmRecord[],
  current: ArmRecord[],
  isKept: (arm: string, cell: string) => boolean,
): ArmRecord[] {
  const merged = new Map<string, ArmRecord>();
  for (const record of earlier) {
    const cells = record.cells.filter(({ cell }) => isKept(record.arm, cell));
    if (cells.length > 0) merged.set(record.arm, { ...record, cells });
  }
  for (const record of current) {
    const before = merged.get(record.arm) ?? record;
    const leftOut = before.cells.filter(({ cell }) => !record.cells.some((own) => own.cell === cell));
    const fingerprints = { ...record.fingerprints };
    for (const { cell } of leftOut) {
      for (const name of FINGERPRINTED) {
        const print = printOf(before, name, cell);
        if (print !== printOf(record, name, cell)) fingerprints[`${name} ${cell}`] = print;
      }
    }
    const cells = [...record.cells, ...leftOut];
    merged.set(record.arm, { ...record, fingerprints, cells, server: before.server });
  }
  return [...merged.values()];
}

export function configHash(prepared: Recordable): string {
  // Without the settings that are at their defaults, so that a new setting changes no hash.
  const records = armRecords(prepared, prepared.plan.cells).map((record) => [
    record.arm,
    Object.entries(record.fingerprints).filter(([key, print]) => !isUnused(key.replace(/ .*/, ""), print)),
    record.cells,
  ]);
  return sha256(canonicalJson(records));
}
