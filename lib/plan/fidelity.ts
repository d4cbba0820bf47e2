import { DEFAULT_POSITIONS } from "../schema/fidelity.js";
import type { Choices } from "../schema/settings.js";
import { keyOf, unique } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import type { Cell, Settings } from "./cell.js";
import { serverKey, turnsKey } from "./keys.js";

export interface FidelityPlan {
  reference: Cell;
  promptsFile: string | null;
  positions: number;
}

/**
 * Arms with one key differ only in their cap or clock, so one pass scores them all. Their names must show that, as a
 * hook, or the user between two launches, may put another model behind the same settings.
 */
export const passKey = (settings: Settings): string =>
  keyOf(serverKey(settings), turnsKey(settings), nameWithoutLimits(settings));

function nameWithoutLimits({ arm, power_cap_w, clock_mhz }: Settings): string {
  const limits = [power_cap_w, clock_mhz].flatMap((limit) =>
    limit === null ? [] : String(limit).replace("%", ""),
  );
  return limits.reduce(
    (name, limit) => name.replace(new RegExp(`[-_@ ]?(?<![\\d.])${limit}(W|MHz|pct|%)?(?!\\d)`, "i"), ""),
    arm,
  );
}

export const writesText = ({ settings }: Cell): boolean => settings.backend !== "speech";

export function fidelityOf(written: Choices["fidelity"], cells: Cell[]): FidelityPlan | null {
  if (!written) return null;
  const asked = typeof written === "string" ? { reference: written } : written;
  return {
    reference: referenceAmong(cells.filter(writesText), asked.reference.normalize()),
    promptsFile: asked.prompts_file ?? null,
    positions: asked.positions ?? DEFAULT_POSITIONS,
  };
}

/** An arm's name holds its cap and more, so a quantization or model that only one server has will do too. */
function referenceAmong(cells: Cell[], name: string): Cell {
  const named = cells.find(({ settings }) => settings.arm === name);
  const alike = cells.filter(({ settings: { quantization, model } }) =>
    [quantization, model].some((each) => each?.toLowerCase() === name.toLowerCase()),
  );
  const found = named ?? (unique(alike.map(({ settings }) => passKey(settings))).length === 1 && alike[0]);
  if (found) return found;
  const arms = unique((alike.length > 0 ? alike : cells).map(({ settings }) => settings.arm));
  throw new UsageError(
    arms.length === 0
      ? "fidelity compares tokens, and speech arms have none. Leave it out."
      : `fidelity: ${name} ${alike.length > 0 ? "fits several arms" : "names no text arm"}. ` +
          `Give one of: ${arms.slice(0, 40).join(", ")}${arms.length > 40 ? ", …" : ""}`,
  );
}

/** The others are asked about the reference's text, so it has to run before them. */
export function referenceFirst(cells: Cell[], fidelity: FidelityPlan | null): Cell[] {
  if (!fidelity) return cells;
  const key = passKey(fidelity.reference.settings);
  const isOwn = ({ settings }: Cell): boolean => passKey(settings) === key;
  return [...cells.filter(isOwn), ...cells.filter((cell) => !isOwn(cell))];
}
