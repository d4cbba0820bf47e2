import { z } from "zod";
import { VERSION } from "../../util/version.js";
import type { Request } from "../connection.js";
import { planOutput } from "../job.js";
import { HttpError, type Reply } from "../reply.js";
import { type Prompt, readChat, readText, readTokenIds } from "../tokenizer.js";
import { OpenAiFormat } from "./openai-format.js";
import { type Context, contentsOf, messagesSchema, type Routes, readBody } from "./route.js";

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
const chatSchema = commonSchema.extend({
  messages: messagesSchema.min(1),
  reasoning_effort: z.string().nullish(),
  chat_template_kwargs: z.object({ enable_thinking: flag, thinking: flag }).nullish(),
});
const completionSchema = commonSchema.extend({
  prompt: z.union([
    z.string(),
    tokenIds,
    z.tuple([z.union([z.string(), tokenIds])]).transform(([only]) => only),
  ]),
});
const tokenizeSchema = z.object({ prompt: z.string().default(""), messages: messagesSchema.optional() });

interface Ask {
  body: z.output<typeof commonSchema>;
  prompt: Prompt;
  chat: boolean;
  thinking: boolean;
}

function generate(
  request: Request,
  reply: Reply,
  context: Context,
  { body, prompt, chat, thinking }: Ask,
): void {
  const { options, models, engine } = context;
  const name = body.model ?? (models.listed[0] as string);
  if (!models.has(name)) throw new HttpError(404, `The model \`${name}\` does not exist.`);
  if (prompt.tokens === 0) throw new HttpError(400, "The prompt cannot be empty.");
  const maxTokens =
    body.max_completion_tokens ?? body.max_tokens ?? (chat ? undefined : COMPLETION_DEFAULT_MAX_TOKENS);
  const room = options.context_length - prompt.tokens;
  if ((maxTokens ?? 1) > room) {
    throw new HttpError(
      400,
      `This model's maximum context length is ${options.context_length} tokens. ` +
        `The request has ${prompt.tokens} in the prompt and asks for ${maxTokens ?? 1} more.`,
    );
  }
  const minTokens = body.ignore_eos ? room : (body.min_tokens ?? 0);
  const output = planOutput(options, { maxTokens, thinking, minTokens, room });
  const includeUsage = body.stream_options?.include_usage === true;
  const format = new OpenAiFormat({
    id: reply.id,
    model: name,
    chat,
    promptTokens: prompt.tokens,
    output,
    includeUsage,
    continuousUsage: includeUsage && body.stream_options?.continuous_usage_stats === true,
  });
  const { path, received } = request;
  const model = models.load(name, received);
  engine.submit({ path, received, model, prompt, output, stream: body.stream === true, format }, reply);
}

export const OPENAI_ROUTES: Routes = {
  "POST /v1/chat/completions"(request, reply, context) {
    const body = readBody(request, chatSchema);
    const switches = body.chat_template_kwargs;
    const thinking =
      (switches?.enable_thinking ?? switches?.thinking) !== false && body.reasoning_effort !== "none";
    generate(request, reply, context, {
      body,
      prompt: readChat(contentsOf(body.messages)),
      chat: true,
      thinking,
    });
  },
  "POST /v1/completions"(request, reply, context) {
    const body = readBody(request, completionSchema);
    const prompt = typeof body.prompt === "string" ? readText(body.prompt) : readTokenIds(body.prompt);
    generate(request, reply, context, { body, prompt, chat: false, thinking: false });
  },
  "POST /tokenize"(request, reply, { options }) {
    const { prompt, messages } = readBody(request, tokenizeSchema);
    const { tokens } = messages ? readChat(contentsOf(messages)) : readText(prompt);
    reply.json({ count: tokens, max_model_len: options.context_length });
  },
  "GET /v1/models"(_request, reply, { models, options }) {
    const facts = {
      object: "model",
      created: 0,
      owned_by: "streambench",
      max_model_len: options.context_length,
    };
    reply.json({ object: "list", data: models.listed.map((id) => ({ id, ...facts })) });
  },
  "GET /health": (_request, reply) => reply.send("", "text/plain"),
  "GET /version": (_request, reply) => reply.json({ version: `${VERSION}-simulated` }),
};
