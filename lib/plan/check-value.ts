import { z } from "zod";
import type { Setting } from "../schema/setting.js";
import { isPlain, SETTINGS, type SettingName } from "../schema/settings.js";
import { AUTO_CAPS, decimal, splitNumberIn } from "../schema/values.js";
import { snakeCase, suggest } from "../util/spelling.js";
import { canonicalJson, clip, isRecord } from "../util/text.js";
import type { Path } from "./source.js";

/** Told a problem, and the path from the setting down to its cause. */
export type Complain = (message: string, below?: Path) => void;

const show = (value: unknown): string =>
  clip(typeof value === "number" ? String(value) : (JSON.stringify(value) ?? "nothing"), 60);

/** A setting's checked value: for one that sweeps, always a list. */
export function checkValue(
  name: SettingName,
  written: unknown,
  backends: string[],
  complain: Complain,
): unknown {
  if (written === null) return null;
  if (!isPlain(name)) return checkMapping(name, written, complain);
  const setting: Setting = name === "backend" ? backendSetting(backends) : SETTINGS[name];
  if (!setting.sweeps) return checkPlain(name, setting, written, complain);

  const values = (Array.isArray(written) ? written : [written]).map((item, index) =>
    item === null ? null : checkPlain(name, setting, item, (message) => complain(message, [index])),
  );
  if (name === "power_cap_w" && values.includes("auto"))
    values.splice(values.indexOf("auto"), 1, ...AUTO_CAPS);
  if (values.length === 0) complain(`${name} is an empty list. Give it a value, or leave it out.`);
  const seen = new Set<unknown>();
  const twice = values.find(
    (value) => value !== undefined && seen.size === seen.add(canonicalJson(value)).size,
  );
  if (twice !== undefined) complain(`${name} lists ${show(twice)} twice. For more rounds, raise repeats.`);
  return values;
}

function backendSetting(backends: string[]): Setting {
  const simplify = (name: unknown): string =>
    String(name)
      .replace(/[\s._-]/g, "")
      .toLowerCase();
  return {
    ...SETTINGS.backend,
    schema: z.enum(backends),
    expects: `one of ${backends.join(", ")}`,
    coerce: (written) => backends.find((name) => simplify(name) === simplify(written)) ?? written,
  };
}

function checkPlain(name: SettingName, setting: Setting, written: unknown, complain: Complain): unknown {
  const parsed = setting.schema.safeParse(setting.coerce(written));
  if (parsed.success) return parsed.data;
  // Someone who mistakes this setting for the key itself must not see the key echoed.
  const given = name === "api_key_env" ? "what was given" : show(written);
  complain(`${name} must be ${setting.expects}, not ${given}. ${hintFor(setting, written)}`.trim());
  return undefined;
}

function hintFor({ schema, sweeps }: Setting, written: unknown): string {
  if (Array.isArray(written) && !sweeps) return "It does not sweep: use vars, or one arm for each value.";
  if (typeof written !== "string") return "";
  const split = splitNumberIn(written, schema);
  if (split) return `${split}: write that.`;
  if (sweeps && /^[^{]*,/.test(written)) return `To sweep, write a list: [${clip(written, 40)}].`;
  const hint = schema instanceof z.ZodEnum ? suggest(written, schema.options.map(String)) : "";
  return hint.startsWith("Did") ? hint : "";
}

function checkMapping(name: SettingName, written: unknown, complain: Complain): unknown {
  const { schema } = SETTINGS[name];
  const given =
    (name === "server" || name === "meter") && typeof written === "string" ? { command: written } : written;
  const value = tidy(schema, given);
  for (const issue of schema.safeParse(value).error?.issues ?? []) {
    const path = issue.path as Path;
    const label = [name, ...path].join(".");
    if (issue.code === "unrecognized_keys") {
      const valid = Object.keys(shapeAt(schema, path));
      for (const key of issue.keys)
        complain(`${label} has no key ${show(key)}. ${suggest(key, valid)}`, [...path, key]);
    } else if (issue.code === "invalid_key") {
      complain(`${label} is not a valid name. Use letters, digits and underscores.`, path);
    } else if (issue.code === "invalid_union") {
      complain(
        `${label} is missing or of the wrong kind. Give it text, in quotes if it starts with {.`,
        path,
      );
    } else complain(`${label}: ${issue.message}.`, path);
  }
  // Not zod's output: the simulator tells a default from a value that was given.
  return value;
}

function unwrap(schema: z.core.$ZodType | undefined): z.core.$ZodType | undefined {
  const inner = (schema?._zod.def as { innerType?: z.core.$ZodType } | undefined)?.innerType;
  return inner ? unwrap(inner) : schema;
}

function shapeAt(schema: z.core.$ZodType | undefined, [step, ...rest]: Path): z.ZodRawShape {
  const inner = unwrap(schema);
  if (!(inner instanceof z.ZodObject)) return {};
  return step === undefined ? inner.shape : shapeAt(inner.shape[step], rest);
}

/** Whether the schema names this key, as it does those of `slo` and not those of `extra_body`. */
export const isNamedKey = (name: SettingName, path: string[]): boolean =>
  snakeCase(path.at(-1) ?? "") in shapeAt(SETTINGS[name].schema, path.slice(0, -1).map(snakeCase));

/** Forgives inside a mapping what is forgiven outside: `ready-timeout-s: "60"`. */
function tidy(schema: z.core.$ZodType | undefined, written: unknown): unknown {
  const inner = unwrap(schema);
  if (inner instanceof z.ZodEnum && typeof written === "string") return written.toLowerCase();
  if (inner instanceof z.ZodNumber) return decimal(0, 0).coerce(written);
  if (!(inner instanceof z.ZodObject) || !isRecord(written)) return written;
  return Object.fromEntries(
    Object.entries(written).map(([key, value]) => [snakeCase(key), tidy(inner.shape[snakeCase(key)], value)]),
  );
}
