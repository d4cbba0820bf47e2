import { isDefault, isSettingName, namePart } from "../schema/settings.js";
import { AUTO_CAPS } from "../schema/values.js";
import { groupBy, unique } from "../util/collections.js";
import { type CellSettings, settingEntries, WORKLOAD_NAMES } from "./settings.js";

export type NamedArm = { arm: string } & Partial<CellSettings>;

/** A model's name without its quantization, which is all that tells `m:q4_K_M` from `m:q8_0`. */
export function baseModel({ model, quantization }: Partial<CellSettings>): string | null {
  const at = quantization ? (model?.toLowerCase().lastIndexOf(quantization.toLowerCase()) ?? -1) : -1;
  if (!model || !quantization || at <= 0) return model ?? null;
  return model.slice(0, at).replace(/[-_:./]$/, "") + model.slice(at + quantization.length);
}

/** The settings that make an arm, with the model less its quantization. */
export const armSettings = (arm: NamedArm) =>
  new Map(settingEntries({ ...arm, model: baseModel(arm) }, WORKLOAD_NAMES));

/** The settings that all the arms have, with one value. */
export function sharedSettings(arms: NamedArm[]): string[] {
  const [first, ...others] = arms.map(armSettings);
  return [...(first ?? [])].flatMap(([name, value]) =>
    value !== null && others.every((own) => own.get(name) === value) ? name : [],
  );
}

/** How a generated name spells a setting or a var. */
function partFor(arm: NamedArm, name: string): string {
  const value = arm[name as keyof CellSettings];
  return isSettingName(name) ? namePart(name, value) : `${name.replace(/^var_/, "")}=${value}`;
}

/** Splits at hyphens, but not at those inside one of `phrases`. */
function partsOf(name: string, phrases: string[]): string[] {
  const longestFirst = phrases.toSorted((a, b) => b.length - a.length);
  const parts: string[] = [];
  for (let rest = `${name}-`; rest !== ""; rest = rest.slice((parts.at(-1) as string).length + 1))
    parts.push(longestFirst.find((each) => rest.startsWith(`${each}-`)) ?? rest.slice(0, rest.indexOf("-")));
  return parts;
}

/** Whether the arm's name spells out that setting. */
export const namesSetting = (arm: NamedArm, name: string): boolean =>
  `-${arm.arm}-`.includes(`-${partFor(arm, name)}-`);

function shortened(arm: NamedArm, shared: string[]): string {
  const { quantization, power_cap_w: cap } = arm;
  const models = arm.model ? [arm.model, partFor(arm, "model")] : [];
  const common = shared.map((name) => partFor(arm, name));
  const parts = partsOf(arm.arm, [...common, ...models, ...(quantization ? [quantization] : [])]);
  const holdsQuantization = (part: string) =>
    models.includes(part) && baseModel({ model: part, quantization }) !== part;
  const kept = parts.flatMap((part) => {
    if (AUTO_CAPS.includes(part.replace(/W$/, "")) && cap) return `${cap}W`;
    if (models.includes(part) && shared.includes("model"))
      return holdsQuantization(part) && !parts.includes(quantization as string)
        ? [quantization as string]
        : [];
    if (part === quantization && !shared.includes("model") && parts.some(holdsQuantization)) return [];
    return part;
  });
  return kept.filter((part) => !common.includes(part)).join("-");
}

/** Each arm's name without the settings that all of them share. Words of the user's own always stay. */
export function armLabels(arms: NamedArm[]): string[] {
  const shared = sharedSettings(arms);
  const isAlone = unique(arms.map(({ arm }) => arm)).length === 1;
  const spelledBy = (arm: NamedArm) =>
    [...armSettings(arm)].flatMap(([name, value]) =>
      value !== null && !shared.includes(name) && namesSetting(arm, name) ? name : [],
    );
  const spelled = unique(arms.flatMap(spelledBy));
  const isOnDefaults = (arm: NamedArm) =>
    [...armSettings(arm)].every(
      ([name, value]) =>
        !spelled.includes(name) || (isSettingName(name) ? isDefault(name, value) : value === null),
    );
  // Beside a name of the user's own, an arm that has only the shared settings in its name need not be on any default.
  const isGenerated = arms.every((arm) =>
    shortened(arm, shared) === "" ? isOnDefaults(arm) : spelledBy(arm).length > 0,
  );
  const labels = arms.map((arm) => {
    if (isAlone)
      return shortened(arm, shared) === "" && namesSetting(arm, "model") ? partFor(arm, "model") : arm.arm;
    const lacksCap = arm.power_cap_w == null && arms.some(({ power_cap_w }) => power_cap_w != null);
    return shortened(arm, shared) || (arm.arm && (lacksCap ? "no cap" : isGenerated ? "default" : null));
  });
  const isDistinct = groupBy(arms.entries(), ([at]) => labels[at]).every(
    (alike) => unique(alike.map(([, { arm }]) => arm)).length === 1,
  );
  return isDistinct && labels.every((label) => label !== null) ? labels : arms.map(({ arm }) => arm);
}
