import { randomInt } from "node:crypto";
import type { Settings } from "../plan/cell.js";
import { marker, type Prompt } from "./prompt.js";
import type { Prompts } from "./prompt-record.js";
import type { Extras, Request } from "./request.js";
import type { RecordedSession } from "./session.js";
import type { Records } from "./spool.js";
import type { Writer } from "./writer.js";

const SHORT = "The ferry leaves at nine, so bring a coat.";

const MEDIUM =
  "Good morning. The fog over the harbour should lift by noon, and the wind will turn to the west. " +
  "Small boats may leave once the green flag is up.";

const LONG =
  "When the old bridge was closed for repairs, the town discovered how much it had relied on it. " +
  "The baker, who lived on one bank and worked on the other, began to row across before dawn. " +
  "Children took the long way round, past the mill, and arrived at school with wet shoes and excellent excuses. " +
  "Was anyone unhappy? At first, nearly everyone was. " +
  "But by the third week a market had sprung up beside the landing, where people waited for the boat and " +
  "talked to neighbours they had only ever waved at. " +
  "The bridge opened again in October, with a brass band and a short speech. " +
  "The market, to nobody's surprise, stayed exactly where it was.";

/** What `text_length` names. Results compare only while these stay as they are. */
export const SPEECH_TEXTS = { short: SHORT, medium: MEDIUM, long: LONG };

/** What a cell's prompts need to know of its server. */
export interface Sizes {
  /** The system message of a prompt that has none: empty if there is none, null if none is taken, undefined if unknown. */
  system?: string | null;
  /** Those of the marker's words that cost alike, so that every marker does. */
  markerWords?: string[];
  /** What prompts have in common. Sessions take these in turn. */
  shared?: string[];
  /** For a cell that generates text. */
  writer?: Writer;
  /** The tokens of a prompt with a bare question: the chat template, the system message, what is shared, the marker. */
  frame?: number;
  /** What a further turn adds, besides the reply and the question's text. */
  turn?: number;
}

/** What a cell's prompts are made from. */
export interface CellPrompts {
  settings: Settings;
  /** The user's; null where they are generated. */
  own: Prompts | null;
  /** Those of its `sessions_file`. */
  recorded?: Records<RecordedSession>;
  sizes: Sizes;
  /** The user gave no `temperature`, so a record's own holds. */
  temperatureIsDefault?: boolean;
}

/** A record's tools and fields, but for those that the arm sets, and what its lines must say of them. */
export function extrasFor(
  { settings, temperatureIsDefault }: CellPrompts,
  { tools, fields: given }: Extras = {},
): Extras & Pick<Request, "labels"> {
  if (!given) return { tools };
  const fields = { ...given };
  if (!temperatureIsDefault) delete fields.temperature;
  if (settings.seed !== null) delete fields.seed;
  return {
    tools,
    fields,
    labels: typeof fields.temperature === "number" ? { temperature: fields.temperature } : {},
  };
}

/** With the system prompt, and with what `prefix_cache` puts before the text. `context` goes before the first question. */
export function framed({ settings, sizes }: CellPrompts, turns: Prompt, context = "", position = 0): Prompt {
  const { prefix_cache: mode, system_prompt: system } = settings;
  const plain =
    system && turns[0]?.role !== "system" ? [{ role: "system", content: system }, ...turns] : turns;
  const prompt = prefixed(
    plain,
    plain.findIndex(({ role }) => role === "user"),
    context,
  );
  if (settings.reply_cache === "defeat")
    return prompt.map((message) => ({ ...message, content: markedSentences(message.content) }));
  if (mode === "defeat") return withMarker(prompt, settings, sizes);
  if (mode !== "shared") return prompt;
  const firstUnshared = prompt.findIndex(({ role }) => role !== "system");
  return prefixed(
    prompt,
    firstUnshared,
    (sizes.shared?.at(position % sizes.shared.length) ?? "") + marker(sizes.markerWords),
  );
}

/** The marker opens the system message. Left to the template, that would stand before the marker and be cached. */
function withMarker(
  prompt: Prompt,
  { endpoint, turns, takesNoSystem }: Settings,
  { system, markerWords }: Sizes,
): Prompt {
  const marked = prefixed(prompt, 0, marker(markerWords));
  if (endpoint === "completions" || prompt[0]?.role === "system" || system === null || takesNoSystem)
    return marked;
  // Mistral's template moves a system message to the last turn, so a conversation gets none that it lacked.
  if (!system && (turns || prompt.length > 1)) return marked;
  // An unknown template may drop the system message.
  return [
    { role: "system", content: (marker(markerWords) + (system ?? "")).trimEnd() },
    ...(system === undefined ? marked : prompt),
  ];
}

const SPOKEN_NUMBERS = 10 ** 6;
let spoken = randomInt(SPOKEN_NUMBERS);

/** Starts each sentence with a number of its own, as a speech server may cache sentence by sentence. */
export const markedSentences = (text: string): string =>
  text.replace(
    /^|(?<=[.!?]\s+|[。！？\n])(?=\S)/g,
    () => `${String(SPOKEN_NUMBERS + (++spoken % SPOKEN_NUMBERS)).slice(1)}, `,
  );

export const prefixed = (prompt: Prompt, at: number, prefix: string): Prompt =>
  prompt.map((message, index) =>
    index === at ? { ...message, content: prefix + message.content } : message,
  );
