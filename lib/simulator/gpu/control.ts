import { misuse, SMI_EXIT, type SmiArguments, SmiError } from "./arguments.js";
import type { SimCard } from "./card.js";
import { highestPoint, lowestPoint } from "./curve.js";
import { type Rig, writeSetting } from "./folder.js";
import { IDLE_MHZ } from "./sensors.js";

const TERMINATING = "Terminating early due to previous errors.";
const EXIT_ON_WARNING = 3;

/** One kind of change, and what nvidia-smi says of it for a card. */
interface Change {
  denied(bus: string): string;
  unsupported?(bus: string): string;
  apply(card: SimCard): string | undefined;
}

/** The change that the arguments ask for, if any. */
export function changeOf(args: SmiArguments, dir: string, rig: Rig): Change | undefined {
  if (args["--power-limit"] !== undefined) return powerLimit(dir, rig, args["--power-limit"]);
  if (args["--lock-gpu-clocks"] !== undefined) return clockLock(dir, args["--lock-gpu-clocks"]);
  if (args["--reset-gpu-clocks"] !== undefined)
    return clockChange(({ index }) => void writeSetting(dir, index, "clock", null));
  if (args["--persistence-mode"] === undefined) return undefined;
  if (args["--persistence-mode"] !== "1") throw misuse();
  return {
    denied: (bus) => `Unable to set persistence mode for GPU ${bus}: Insufficient Permissions`,
    apply: ({ bus }) => `Persistence mode is already Enabled for GPU ${bus}.`,
  };
}

export function applyChange(change: Change, args: SmiArguments, rig: Rig, cards: SimCard[]): string[] {
  const said = cards.flatMap((card) => {
    if (rig.fault === "no_rights")
      throw new SmiError(SMI_EXIT.noPermission, `${change.denied(card.bus)}\n${TERMINATING}`);
    const warning = rig.fault === "unsupported" && change.unsupported?.(card.bus);
    if (!warning) return change.apply(card) ?? [];
    if (args["--error-on-warning"] !== undefined)
      throw new SmiError(EXIT_ON_WARNING, `${warning}\n${TERMINATING}`);
    return [warning, "Treating as warning and moving on."];
  });
  return [...said, "All done."];
}

function powerLimit(dir: string, { curve }: Rig, text: string): Change {
  if (!/^\d+(\.\d+)?$/.test(text)) throw misuse();
  const [limit, minimum, maximum] = [Number(text), lowestPoint(curve).cap_w, highestPoint(curve).cap_w];
  const watts = (value: number) => `${value.toFixed(2)} W`;
  return {
    denied: (bus) => `Failed to set power management limit for GPU ${bus}: Insufficient Permissions`,
    unsupported: (bus) => `Changing power management limit is not supported for GPU: ${bus}.`,
    apply({ index, bus, limitW }) {
      if (limit < minimum || limit > maximum) {
        throw new SmiError(
          SMI_EXIT.badArgument,
          `Provided power limit ${watts(limit)} is not a valid power limit which should be between ` +
            `${watts(minimum)} and ${watts(maximum)} for GPU ${bus}\n${TERMINATING}`,
        );
      }
      writeSetting(dir, index, "limit", limit);
      return `Power limit for GPU ${bus} was set to ${watts(limit)} from ${watts(limitW)}.`;
    },
  };
}

function clockLock(dir: string, text: string): Change {
  const [, minimum, maximum = minimum] = /^(\d+)(?:,(\d+))?$/.exec(text) ?? [];
  if (!(Number(minimum) <= Number(maximum))) throw misuse();
  return clockChange(({ index, bus }) => {
    writeSetting(dir, index, "clock", Math.max(Number(maximum), IDLE_MHZ));
    return `GPU clocks set to "(gpuClkMin ${minimum}, gpuClkMax ${maximum})" for GPU ${bus}`;
  });
}

function clockChange(apply: Change["apply"]): Change {
  return {
    denied: (bus) => `The current user does not have permission to change clocks for GPU ${bus}.`,
    unsupported: (bus) => `Setting locked GPU clocks is not supported for GPU ${bus}.`,
    apply,
  };
}
