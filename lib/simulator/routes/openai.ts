import { z } from "zod";
import type { SimTool } from "../answer.js";
import { planOutput, type ReplyFormat } from "../job.js";
import { topTokens, withTopTokens } from "../logprobs.js";
import { HttpError } from "../reply.js";
import { type SimPrompt, tokenIdsOf, tokenize, tokenizeIds } from "../tokenizer.js";
import { MessagesFormat, ResponsesFormat } from "./agent-formats.js";
import { contentSchema, messagesSchema, templated, toolsShape } from "./chat-template.js";
import { OpenAiFormat } from "./openai-format.js";
import { type RouteCall, type Routes, readBody, SERVER_VERSION, submit } from "./route.js";

const COMPLETION_DEFAULT_MAX_TOKENS = 16;

const flag = z.boolean().nullish();
const tokenLimit = z.int().min(1).nullish();
const tokenIds = z.array(z.int().min(0));
const commonSchema = z.object({
  model: z.string().nullish(),
  stream: flag,
  stream_options: z.object({ include_usage: flag, continuous_usage_stats: flag }).nullish(),
  max_tokens: tokenLimit,
  max_completion_tokens: tokenLimit,
  min_tokens: z.int().min(0).nullish(),
  ignore_eos: flag,
  n: z.literal(1).nullish(),
});
const templatedSchema = commonSchema.extend({
  ...toolsShape,
  chat_template_kwargs: z.object({ enable_thinking: flag, thinking: flag }).nullish(),
});
const chatSchema = templatedSchema.extend({
  messages: messagesSchema.min(1),
  reasoning_effort: z.string().nullish(),
});
const responseSchema = templatedSchema.extend({
  input: z.union([z.string(), z.array(z.looseObject({})).min(1)]),
  instructions: z.string().nullish(),
  max_output_tokens: tokenLimit,
  reasoning: z.object({ effort: z.string().nullish() }).nullish(),
});
const anthropicSchema = templatedSchema.extend({
  messages: messagesSchema.min(1),
  system: contentSchema,
  max_tokens: z.int().min(1),
  thinking: z.object({ type: z.string() }).nullish(),
});
const completionSchema = commonSchema.extend({
  logprobs: z.int().min(0).nullish(),
  prompt: z.union([
    z.string(),
    tokenIds,
    z.tuple([z.union([z.string(), tokenIds])]).transform(([only]) => only),
  ]),
});
type OpenAiBody = z.output<typeof commonSchema>;
const tokenizeSchema = z.object({ prompt: z.string().default(""), messages: messagesSchema.optional() });

/** The model that a request names, or else the first. */
export function modelName({ models }: RouteCall, asked: string | null | undefined): string {
  const name = asked ?? (models.listed[0] as string);
  if (models.has(name)) return name;
  throw new HttpError(404, `The model \`${name}\` does not exist.`);
}

/** What a request asks for, in whichever API. */
interface Asked {
  prompt: SimPrompt;
  tools?: SimTool[];
  maxTokens: number | undefined;
  thinking: boolean;
  format(model: string): ReplyFormat;
}

function generate(
  call: RouteCall,
  body: OpenAiBody,
  { prompt, tools, maxTokens, thinking, format }: Asked,
): void {
  const { options, models, received } = call;
  const name = modelName(call, body.model);
  if (prompt.tokens === 0) throw new HttpError(400, "The prompt cannot be empty.");
  const room = options.context_length - prompt.tokens;
  if ((maxTokens ?? 1) > room) {
    throw new HttpError(
      400,
      `This model's maximum context length is ${options.context_length} tokens. ` +
        `The request has ${prompt.tokens} in the prompt and asks for ${maxTokens ?? 1} more.`,
    );
  }
  const minTokens = body.ignore_eos ? room : (body.min_tokens ?? 0);
  const output = planOutput(options, prompt, { maxTokens, thinking, minTokens, room, tools });
  submit(call, {
    model: models.load(name, received),
    prompt,
    output,
    stream: body.stream === true,
    format: format(name),
  });
}

function openAiFormat({ reply }: RouteCall, body: OpenAiBody, model: string): OpenAiFormat {
  const { include_usage, continuous_usage_stats } = body.stream_options ?? {};
  const counts = include_usage ? (continuous_usage_stats ? "continuous" : "final") : "none";
  return new OpenAiFormat(reply.id, model, "messages" in body, counts);
}

const mayThink = ({ chat_template_kwargs: switches }: z.output<typeof templatedSchema>): boolean =>
  (switches?.enable_thinking ?? switches?.thinking) !== false;

const withSystem = (content: unknown, items: Record<string, unknown>[]) =>
  content ? [{ role: "system", content }, ...items] : items;

export const OPENAI_ROUTES: Routes = {
  "POST /v1/chat/completions"(call) {
    const body = readBody(call, chatSchema);
    generate(call, body, {
      ...templated(body.messages, body),
      maxTokens: body.max_completion_tokens ?? body.max_tokens ?? undefined,
      thinking: mayThink(body) && body.reasoning_effort !== "none",
      format: (model) => openAiFormat(call, body, model),
    });
  },
  "POST /v1/responses"(call) {
    const body = readBody(call, responseSchema);
    const items = typeof body.input === "string" ? [{ role: "user", content: body.input }] : body.input;
    generate(call, body, {
      ...templated(withSystem(body.instructions, items), body),
      maxTokens: body.max_output_tokens ?? undefined,
      thinking: mayThink(body) && body.reasoning?.effort !== "none",
      format: (model) => new ResponsesFormat(call.reply.id, model),
    });
  },
  "POST /v1/messages"(call) {
    const body = readBody(call, anthropicSchema);
    generate(call, body, {
      ...templated(withSystem(body.system, body.messages), body),
      maxTokens: body.max_tokens,
      thinking: mayThink(body) && body.thinking?.type !== "disabled",
      format: (model) => new MessagesFormat(call.reply.id, model),
    });
  },
  "POST /v1/completions"(call) {
    const body = readBody(call, completionSchema);
    const prompt = typeof body.prompt === "string" ? tokenize(body.prompt) : tokenizeIds(body.prompt);
    function format(model: string): ReplyFormat {
      const own = openAiFormat(call, body, model);
      if (!body.logprobs) return own;
      const top = topTokens(call.options, prompt, body.logprobs);
      const top_logprobs = [Object.fromEntries(top.map(({ token, logprob }) => [token, logprob]))];
      withTopTokens(own, top, (whole) => ({
        ...whole,
        choices: (whole.choices as object[]).map((choice) => ({ ...choice, logprobs: { top_logprobs } })),
      }));
      return own;
    }
    const maxTokens = body.max_completion_tokens ?? body.max_tokens ?? COMPLETION_DEFAULT_MAX_TOKENS;
    generate(call, body, { prompt, maxTokens, thinking: false, format });
  },
  "POST /tokenize"(call) {
    const { prompt, messages } = readBody(call, tokenizeSchema);
    const { text, tokens: count } = messages ? templated(messages).prompt : tokenize(prompt);
    const ids = tokenIdsOf(text);
    const tokens = [...Array(count - ids.length).fill(0), ...ids];
    call.reply.json({ count, max_model_len: call.options.context_length, tokens });
  },
  "GET /v1/models"({ reply, models, options }) {
    const max_model_len = options.context_length;
    const facts = { object: "model", created: 0, owned_by: "streambench", max_model_len };
    reply.json({ object: "list", data: models.listed.map((id) => ({ id, ...facts })) });
  },
  "GET /health": ({ reply }) => reply.send("", "text/plain"),
  "GET /version": ({ reply }) => reply.json({ version: SERVER_VERSION }),
};
