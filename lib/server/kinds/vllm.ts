import type { Settings } from "../../plan/cell.js";
import { chat, chatMessages, completions } from "../../protocols/chat.js";
import { completionLogprobs } from "../../protocols/logprobs.js";
import { messages } from "../../protocols/messages.js";
import { departing } from "../../protocols/protocol.js";
import { responses } from "../../protocols/responses.js";
import type { ServerKind } from "../../send/server-kind.js";
import { record, text } from "../../util/loose.js";
import { type Control, optional } from "../../wire/control.js";
import {
  byEndpoint,
  isForced,
  listModels,
  naturalLengthUnderGrammar,
  openai,
  selfHostedFields,
  templateSwitches,
} from "./openai.js";

const tokenize = async (control: Control, { model }: Settings, input: object): Promise<unknown> =>
  record(await control.post("/tokenize", { model: model ?? undefined, ...input })).tokens;

/** A running count tells how many tokens the first read held. */
export const withRunningCount = (settings: Settings): Record<string, unknown> => ({
  ...selfHostedFields(settings),
  stream_options: settings.stream ? { continuous_usage_stats: true } : undefined,
});

export const vllm: ServerKind = {
  ...openai,
  adjust: naturalLengthUnderGrammar,
  logprobs: completionLogprobs,
  healthPath: "/health",
  metricsPath: "/metrics",
  listsEveryModel: true,
  omitsZeroCached: true,
  processName: /vllm/i,
  protocol: byEndpoint({
    chat: departing(chat, {
      // Versions differ in the name under which they read earlier reasoning.
      adds: (settings, { messages: prompt }) => ({
        ...withRunningCount(settings),
        messages: chatMessages(prompt).map((message, at) => ({
          ...message,
          reasoning: prompt[at]?.reasoning,
        })),
      }),
    }),
    completions: departing(completions, { adds: withRunningCount }),
    responses: departing(responses, {
      adds: (settings) => ({ ...templateSwitches(settings), ignore_eos: isForced(settings) || undefined }),
    }),
    messages: departing(messages, {
      adds: (settings) => ({
        ...templateSwitches(settings),
        min_tokens: isForced(settings) ? settings.max_tokens : undefined,
      }),
    }),
  }),
  tokenize: (control, settings, prompt) => tokenize(control, settings, { prompt, add_special_tokens: false }),
  async render(control, settings, prompt) {
    const tokens = await tokenize(control, settings, { messages: prompt });
    // The last field is SGLang's, which would leave the template's marks out.
    const body = { model: settings.model ?? undefined, tokens, skip_special_tokens: false };
    const reply = record(await control.post("/detokenize", body));
    return text(reply.prompt ?? reply.text);
  },
  inspect: async (control, settings) => ({
    ...(await listModels(control, settings)),
    version: text(record(await optional(control.get("/version"))).version),
  }),
};
