import type { Settings } from "../plan/cell.js";
import type { StreamLine } from "../schema/stream-line.js";
import { unique } from "../util/collections.js";
import { record } from "../util/loose.js";
import { isRecord, parseJson } from "../util/text.js";
import { imagesIn, type Message, messageText, type Prompt } from "./prompt.js";

export interface Tool {
  name: string;
  description?: string;
  /** A JSON Schema of its arguments. */
  parameters?: Record<string, unknown>;
  strict?: boolean;
}

/** What a file gives a request besides its messages. */
export interface Extras {
  tools?: Tool[];
  /** As OpenAI's chat API spells them, such as `response_format` and `top_p`. */
  fields?: Record<string, unknown>;
}

/** What one stream asks of a server, in no protocol's words. */
export interface Request extends Extras {
  messages: Prompt;
  /** Null for speech. */
  maxTokens: number | null;
  /** The fields of its line that are not as the cell's settings have them. */
  labels?: Partial<StreamLine>;
  /** Where other sessions may have sent its text. */
  spans?: Span[];
}

/** The tokens of a prompt that are cut from one place in the corpus. */
export interface Span {
  place: number;
  from: number;
  to: number;
}

type Content = Extras & { messages: Prompt };

/** What not every protocol can carry, as a refusal names it. Any other field goes by its own name. */
export const FEATURES = {
  tools: "tools",
  calls: "tool calls or their results",
  brokenCalls: "a tool call whose arguments are no JSON object",
  images: "an image",
  linkedImages: "an image by its address",
  lateSystem: "a system message after the first turn",
  anyJson: "a response_format without a schema",
} as const;

/** Fields that change no reply, and values that say what every server does anyway. A protocol may leave them out. */
const LABELS = ["user", "metadata", "store"];
const USUAL: Record<string, unknown> = {
  ...{ tool_choice: "auto", parallel_tool_calls: true, n: 1, logprobs: false },
  ...{ frequency_penalty: 0, presence_penalty: 0 },
};

export const isSystem = ({ role }: Message): boolean => role === "system" || role === "developer";

function featuresOf({ messages, tools, fields = {} }: Content): string[] {
  const [calls, images] = [messages.flatMap(({ toolCalls }) => toolCalls ?? []), messages.flatMap(imagesIn)];
  const found = [
    tools && FEATURES.tools,
    (calls.length > 0 || messages.some(({ resultOf }) => resultOf)) && FEATURES.calls,
    calls.some((call) => !isRecord(parseJson(call.arguments))) && FEATURES.brokenCalls,
    images.length > 0 && FEATURES.images,
    images.some(({ url }) => !url.startsWith("data:")) && FEATURES.linkedImages,
    messages.findLastIndex(isSystem) > messages.findIndex((each) => !isSystem(each)) && FEATURES.lateSystem,
    ...Object.keys(fields).filter((name) => !LABELS.includes(name) && fields[name] !== USUAL[name]),
    record(fields.response_format).type === "json_object" && FEATURES.anyJson,
  ];
  return unique(found.filter((name) => typeof name === "string"));
}

/** A call or a grammar ends its reply, and a length cannot be forced past that. */
export const endsByItself = ({ tools, fields }: Extras): boolean => !!(tools ?? fields?.response_format);

/** All that the model is shown, with a hash for each image. `prompt_sha256` is the hash of this. */
export function requestText({ messages, tools }: Content): string {
  const texts = messages.map((message) =>
    [
      message.reasoning ?? [],
      messageText(message),
      imagesIn(message).map(({ sha256 }) => `[image ${sha256}]`),
    ]
      .flat()
      .join("\n"),
  );
  return (tools ? [JSON.stringify(tools), ...texts] : texts).join("\n");
}

/** By feature, the first place in a file that has it. */
export class Features extends Map<string, string> {
  note(content: Content, place: string): void {
    for (const feature of featuresOf(content)) if (!this.has(feature)) this.set(feature, place);
  }
}

/** For a file's hash, which stays as it was where there are none. */
export const extrasText = ({ tools, fields }: Extras): string =>
  tools || fields ? JSON.stringify([tools, fields]) : "";

/** What a request needs of the context: the tokens of a text, and so many more. */
export interface Demand {
  text: string;
  tokens: number;
}

/** What a chat template adds for one message, at the most. */
export const MESSAGE_TOKENS = 12;

/** The template's own opening, and the marker, are allowed for as two more messages. */
export function demandOfText(
  settings: Settings,
  request: Pick<Request, "messages" | "tools">,
  output: number,
): Demand {
  const generated = (settings.context_depth ?? 0) + (settings.shared_prefix_length ?? 0);
  return {
    text: requestText(request) + (settings.system_prompt ?? ""),
    tokens: MESSAGE_TOKENS * (request.messages.length + 2) + generated + output,
  };
}
