// Lists of names. The report's script gets this file as data, and so needs no schema library.

import { unique } from "../util/collections.js";
import { optionalSettingFields } from "./feature-fields.js";
import { isSettingName, SETTINGS } from "./settings.js";
import { settingFields } from "./stream-line.js";
import { telemetryLineSchema } from "./telemetry-line.js";

export const SETTING_KEYS = [
  "concurrency",
  ...Object.keys({ ...settingFields, ...optionalSettingFields }),
  "prompt_length_range",
  "max_tokens_range",
  "think_time_s_range",
];
const LOAD_KEYS = ["concurrency", "rate", "load", "duration_s", "requests"];
export const WORKLOAD_KEYS = unique([
  ...LOAD_KEYS,
  ...SETTING_KEYS.filter((name) => !isSettingName(name) || SETTINGS[name].group === "workload"),
]);

export const SAMPLE_FIELDS = Object.keys(telemetryLineSchema.shape);

export { UNITS } from "./search.js";
export { AUTO_CAPS } from "./values.js";
