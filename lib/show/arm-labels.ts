import { baseModel, type CellSettings, settingEntries, WORKLOAD_NAMES } from "../read/settings.js";
import { AUTO_CAPS } from "../schema/names.js";
import { groupBy, unique } from "../util/collections.js";

export type NamedArm = { arm: string; name_parts?: Record<string, string> | null } & Partial<CellSettings>;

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

/** A default name without the parts in `omitted`. A quantization is spelled once, in the model's name or beside it. */
export function nameWithout(arm: NamedArm, omitted: string[]): string {
  const parts = { ...arm.name_parts };
  const { quantization, power_cap_w: cap } = arm;
  if (cap && AUTO_CAPS.includes(parts.power_cap_w ?? "")) parts.power_cap_w = `${cap}W`;
  if (quantization && parts.model && baseModel(arm) !== arm.model) {
    if (omitted.includes("model")) parts.quantization = quantization;
    else delete parts.quantization;
  }
  return Object.entries(parts)
    .flatMap(([name, text]) => (omitted.includes(name) ? [] : text))
    .join("-");
}

/** Each arm's default name without the settings that all of them share. A name of the user's own stays whole. */
export function armLabels(arms: NamedArm[]): string[] {
  const shared = sharedSettings(arms);
  const isAlone = unique(arms.map(({ arm }) => arm)).length === 1;
  const labels = arms.map((arm) => {
    if (!arm.name_parts) return arm.arm;
    if (isAlone) return arm.name_parts.model ?? arm.arm;
    const lacksCap = arm.power_cap_w == null && arms.some(({ power_cap_w }) => power_cap_w != null);
    return (
      nameWithout(arm, shared) ||
      (lacksCap ? "no cap" : arms.every(({ name_parts }) => name_parts) ? "default" : arm.arm)
    );
  });
  const isDistinct = groupBy(arms.entries(), ([at]) => labels[at]).every(
    (alike) => unique(alike.map(([, { arm }]) => arm)).length === 1,
  );
  return isDistinct ? labels : arms.map(({ arm }) => arm);
}
