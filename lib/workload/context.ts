import type { Cell, Settings } from "../plan/cell.js";
import { groupBy, maxOf } from "../util/collections.js";
import { tolerance } from "./fit-length.js";
import { type Prompt, promptText } from "./prompt.js";

const STEP = 256;
const TEMPLATE_ALLOWANCE = 256;

/**
 * For cells whose requests set the context: the most that any cell on that server and model needs. It must be
 * the same on every request, since a change reloads the model.
 */
export function setDefaultContexts(cells: Cell[], ownPrompts: (settings: Settings) => Prompt[] | null): void {
  for (const group of groupBy(cells, ({ settings }) => `${settings.url} ${settings.model}`)) {
    const most = maxOf(group, ({ settings }) => need(settings, ownPrompts(settings)));
    for (const cell of group.filter(({ settings }) => settings.context_length === null)) {
      cell.settings.context_length = Math.max(2 * STEP, Math.ceil(most / STEP) * STEP);
      cell.contextIsDefault = true;
    }
  }
}

function need(settings: Settings, own: Prompt[] | null): number {
  const { prompt_length: length, max_tokens: output, system_prompt, shared_prefix_length } = settings;
  if (!own) return (length ?? 0) + tolerance(length ?? 0) + (output ?? 0);
  const longest = maxOf(own, (prompt) => Buffer.byteLength(promptText(prompt)));
  const bytes = longest + Buffer.byteLength(system_prompt ?? "");
  // No token is shorter than a byte; in a long text the mean is over three.
  return Math.min(bytes, 2048 + bytes / 3) + TEMPLATE_ALLOWANCE + (shared_prefix_length ?? 0) + (output ?? 0);
}
