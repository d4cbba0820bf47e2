import { existsSync } from "node:fs";
import { resolve } from "node:path";
import {
  isPlain,
  isSettingName,
  MAX_CELLS,
  SETTING_NAMES,
  SETTINGS,
  type SettingName,
  settingsWhere,
} from "../schema/settings.js";
import { unique } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { record } from "../util/loose.js";
import { snakeCase, suggest } from "../util/spelling.js";
import { clip, isRecord } from "../util/text.js";
import type { SettingValues } from "./cell.js";
import { checkValue, isNamedKey } from "./check-value.js";
import type { ArmsSource, Path } from "./source.js";

/** A level without `arms`, with all that it inherits. Settings that sweep hold lists. */
export interface Leaf {
  values: SettingValues;
  /** Where each value was written, and under `self`, where the level starts. */
  places: Partial<Record<SettingName | "self", () => string>>;
}

const MAX_PROBLEMS_SHOWN = 20;

export const placed = (place: string | undefined, message: string): string =>
  place ? `${place}: ${message}` : message;

/** Checks every level, telling all problems at once, and hands each leaf its settings. Flags win. */
export function readLeaves(source: ArmsSource, flags: ArmsSource, backends: string[]): Leaf[] {
  const problems: string[] = [];
  const leaves: Leaf[] = [];
  const given = Object.entries(flags.content as object);
  const byKey = given.filter(
    ([name]) => name.includes(".") && isSettingName(snakeCase(name.replace(/\..*/s, ""))),
  );
  const whole = Object.fromEntries(given.filter((entry) => !byKey.includes(entry)));
  const overrides = readLevel(flags, whole, [], backends, problems).own;
  delete overrides.places.self;

  const descend = (content: unknown, path: Path, inherited: Leaf): void => {
    const { own, arms } = readLevel(source, content, path, backends, problems);
    const merged = inherit(inherited, own);
    if (!arms) leaves.push(withKeys(inherit(merged, overrides), byKey, backends, problems));
    for (const [index, child] of (arms ?? []).entries()) {
      if (leaves.length <= MAX_CELLS) descend(child, [...path, "arms", index], merged);
    }
  };
  descend(source.content, [], { values: {}, places: {} });

  if (problems.length === 0) return leaves;
  const more = unique(problems).length - MAX_PROBLEMS_SHOWN;
  const shown = unique(problems).slice(0, MAX_PROBLEMS_SHOWN);
  throw new UsageError([...shown, ...(more > 0 ? [`… and ${more} more.`] : [])].join("\n"));
}

/** The key that a setting's short form stands for. */
const SHORT_FORMS: Partial<Record<SettingName, string>> = {
  search: "over",
  fidelity: "reference",
  workers: "count",
};

/** Changes single keys of a leaf's settings, such as `server.env.NAME`, and keeps the rest. */
function withKeys(leaf: Leaf, byKey: [string, unknown][], backends: string[], problems: string[]): Leaf {
  const put = (above: unknown, [key, ...below]: string[], value: unknown): unknown =>
    key === undefined ? value : { ...record(above), [key]: put(record(above)[key], below, value) };
  const without = (above: unknown, [key = "", ...below]: string[]): unknown => {
    if (!isRecord(above) || !(key in above)) return above;
    const { [key]: inner, ...rest } = above;
    return below.length > 0 ? { ...above, [key]: without(inner, below) } : rest;
  };
  const changed: SettingValues = {};
  for (const [path, value] of byKey) {
    const [setting = "", ...keys] = path.split(".");
    const name = snakeCase(setting) as SettingName;
    const [now, short] = [changed[name] ?? leaf.values[name], SHORT_FORMS[name]];
    const whole = short && now && !isRecord(now) ? { [short]: now } : now;
    // Under a key of the user's own, null is a value: it takes a default out of a request or an environment.
    const isCleared = value === null && isNamedKey(name, keys);
    changed[name] = isCleared ? without(whole ?? null, keys.map(snakeCase)) : put(whole, keys, value);
  }
  for (const [name, written] of Object.entries(changed) as [SettingName, unknown][]) {
    const place = `--set ${name}`;
    const value = checkValue(name, written, backends, (message) => problems.push(placed(place, message)));
    leaf.values[name] = withPathsFrom(".", name, value);
    leaf.places[name] = () => place;
  }
  return leaf;
}

function readLevel(
  source: ArmsSource,
  content: unknown,
  path: Path,
  backends: string[],
  problems: string[],
): { own: Leaf; arms?: unknown[] } {
  const complain = (message: string, below: Path = []): void => {
    problems.push(placed(source.locate([...path, ...below]), message));
  };
  const own: Leaf = { values: {}, places: { self: () => source.locate(path) } };
  if (!isRecord(content)) {
    complain('expected settings here, such as "backend: ollama". A list of arms goes under "arms:".');
    return { own };
  }
  let arms: unknown[] | undefined;
  for (const [key, written] of Object.entries(content)) {
    const name = snakeCase(key);
    if (written === undefined || key === "$schema") continue;
    if (name === "arms") {
      if (Array.isArray(written) && written.length > 0) arms = written;
      else complain('arms must be a list of at least one arm, each starting with "- ".', [key]);
    } else if (!isSettingName(name)) {
      complain(
        `unknown key "${clip(key, 60)}". ${suggest(name, [...SETTING_NAMES, "arms"], "docs/reference.md lists the settings.")}`,
        [key],
      );
    } else if (name in own.values) {
      complain(`${name} is given twice. Keep one.`, [key]);
    } else if (path.length > 0 && SETTINGS[name].runWide) {
      const hint = name === "name" ? ' An arm is named by "arm".' : "";
      complain(`${name} holds for the whole run, so it belongs at the top of the file.${hint}`, [key]);
    } else {
      const value = checkValue(name, written, backends, (message, below = []) =>
        complain(message, [key, ...below]),
      );
      own.values[name] = withPathsFrom(source.folder, name, value);
      own.places[name] = () => source.locate([...path, key]);
    }
  }
  return { own, arms };
}

function isPathIn(folder: string, name: SettingName, value: string): boolean {
  const { isPath } = SETTINGS[name];
  const [, start] = /^([\w{][\w{}.-]*)(?:\/[\w{][\w{}.-]*)?(?<!\.(?:json|model|gguf))$/.exec(value) ?? [];
  return isPath === "or name" ? !start || existsSync(resolve(folder, start)) : !!isPath;
}

/** A key within a setting, such as fidelity's prompts_file, is a path if the setting of its name is. */
function withPathsFrom(folder: string, name: SettingName, value: unknown): unknown {
  if (typeof value === "string") return isPathIn(folder, name, value) ? resolve(folder, value) : value;
  if (!isPlain(name) || !isRecord(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, each]) => [
      key,
      isSettingName(key) ? withPathsFrom(folder, key, each) : each,
    ]),
  );
}

function inherit(above: Leaf, own: Leaf): Leaf {
  const values = { ...above.values, ...own.values };
  for (const name of settingsWhere(({ mergesByKey }) => mergesByKey)) {
    const [outer, inner] = [above.values[name], own.values[name]];
    if (isRecord(outer) && isRecord(inner)) values[name] = { ...outer, ...inner };
  }
  // These two are alternatives, so the nearer one replaces the other.
  if (own.values.prompt && !own.values.prompts_file) values.prompts_file = null;
  if (own.values.prompts_file && !own.values.prompt) values.prompt = null;
  return { values, places: { ...above.places, ...own.places } };
}
