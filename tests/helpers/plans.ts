import { makePlan } from "../../lib/plan/plan.js";
import { flagSource, textSource } from "../../lib/plan/source.js";
import { BACKENDS } from "../../lib/server/kinds/index.js";

/** The plan of an arms file, given as YAML or as an object. */
export const planOf = (config, flags = {}) =>
  makePlan(
    textSource(typeof config === "string" ? config : JSON.stringify(config), "arms.yaml"),
    flagSource(flags),
    BACKENDS,
  );

export const settingsOf = (config, flags) => planOf(config, flags).cells.map((cell) => cell.settings);
export const armsOf = (config, flags) => [...new Set(settingsOf(config, flags).map(({ arm }) => arm))];
