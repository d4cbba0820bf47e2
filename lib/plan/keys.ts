import type { Setting } from "../schema/setting.js";
import { SETTINGS, type SettingName, settingsWhere } from "../schema/settings.js";
import { canonicalJson, isRecord } from "../util/text.js";
import { generatesText, isManaged, type Settings, type SettingValues } from "./cell.js";

/** A setting's value without the parts that only bound waiting. */
export function essenceOf(name: SettingName, value: unknown): unknown {
  const { patience } = SETTINGS[name];
  if (!patience || !isRecord(value)) return value;
  return { ...value, ...Object.fromEntries(patience.map((key) => [key, 0])) };
}

function keyOver(matters: (setting: Setting) => unknown): (settings: Settings) => string {
  const names = settingsWhere(matters);
  return (settings: SettingValues) => canonicalJson(names.map((name) => essenceOf(name, settings[name])));
}

const startKey = keyOver(({ invalidates }) => invalidates?.includes("server"));

/** Cells with one key share one server, and one start of it. */
export const serverKey = (settings: Settings): string =>
  isManaged(settings) ? startKey(settings) : canonicalJson([settings.url]);

/** Cells with one key use the same loaded model; a change of it is a load. */
export const modelKey = keyOver(({ invalidates }) => invalidates?.includes("model"));

const textKey = keyOver(({ invalidates }) => invalidates?.includes("sizing"));

/** Cells with one key have the same around their generated text, whatever its length. */
export const frameKey = (settings: Settings): string =>
  serverKey(settings) +
  textKey(settings) +
  canonicalJson([settings.turns !== null, settings.prompt_length !== null, generatesText(settings)]);

/** Cells with one key make their prompts from the same `Sizes`. */
export function sizingKey(settings: Settings): string {
  const {
    prompt_length,
    context_depth,
    turns,
    max_tokens,
    ranges,
    trace_file,
    length_scale,
    duration_s,
    speedup,
  } = settings;
  const ofTrace = trace_file
    ? [trace_file, length_scale, duration_s, speedup]
    : [settings.sessions_file, length_scale];
  return (
    frameKey(settings) +
    canonicalJson([
      prompt_length,
      !ranges?.prompt_length,
      context_depth,
      turns,
      turns && max_tokens,
      settings.turn_length,
      ofTrace,
    ])
  );
}

/** Cells with one key are warmed up by the same requests. */
export const warmUpKey = keyOver(({ keeps }) => !keeps?.includes("warm-up"));

/** Cells with one key send the same request, under whatever load, cap or name. */
export const requestKey = keyOver(({ keeps }) => !keeps?.includes("warm-up") && !keeps?.includes("request"));

/** Arms of one server and one key take turns within each repeat. */
export const turnsKey = keyOver(({ group, keeps }) => group === "arm" && !keeps?.includes("turns"));
