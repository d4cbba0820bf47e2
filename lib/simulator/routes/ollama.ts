import { z } from "zod";
import type { Request } from "../connection.js";
import { planOutput } from "../job.js";
import { HttpError, type Reply } from "../reply.js";
import { type Prompt, readChat, readText } from "../tokenizer.js";
import { OllamaFormat, ollamaText } from "./ollama-format.js";
import { requireModel } from "./ollama-models.js";
import { type Context, contentsOf, messagesSchema, type Routes, readBody } from "./route.js";

const flag = z.boolean().nullish();
const commonSchema = z.object({
  model: z.string().min(1),
  stream: flag,
  truncate: flag,
  shift: flag,
  think: z.union([z.boolean(), z.string()]).nullish(),
  keep_alive: z.union([z.number(), z.string()]).nullish(),
  options: z.object({ num_predict: z.int().nullish(), num_ctx: z.int().min(1).nullish() }).nullish(),
});
const chatSchema = commonSchema.extend({ messages: messagesSchema.nullish() });
const generateSchema = commonSchema.extend({
  prompt: z.string().nullish(),
  system: z.string().nullish(),
  raw: flag,
});

interface Ask {
  body: z.output<typeof commonSchema>;
  chat: boolean;
  /** A request without a prompt only loads or unloads the model. */
  prompt: Prompt | undefined;
  raw?: boolean | null;
}

function unloadsAfterwards({ body }: Ask): boolean {
  return Number.parseFloat(String(body.keep_alive)) === 0;
}

function contextLengthOf({ body }: Ask, { options }: Context): number {
  return Math.min(body.options?.num_ctx ?? options.context_length, options.context_length);
}

function loadOrUnload(request: Request, reply: Reply, context: Context, ask: Ask): void {
  const { model } = ask.body;
  const answer = (done_reason: string) =>
    reply.json({
      model,
      created_at: new Date().toISOString(),
      ...ollamaText(ask.chat, ""),
      done: true,
      done_reason,
    });
  if (unloadsAfterwards(ask)) {
    context.models.unload(model);
    answer("unload");
  } else {
    const { readyAt } = context.models.load(model, request.received, contextLengthOf(ask, context));
    context.engine.timeline.at(readyAt, () => answer("load"));
  }
}

/** Ollama cuts a long prompt without a word, unless it is told not to. */
function fitted(prompt: Prompt, contextLength: number, { body }: Ask): Prompt {
  if (prompt.tokens <= contextLength) return prompt;
  if (body.truncate === false) throw new HttpError(400, "the input length exceeds the context length");
  return { ...prompt, tokens: contextLength };
}

function serve(request: Request, reply: Reply, context: Context, ask: Ask): void {
  requireModel(ask.body.model, context);
  if (ask.prompt) generate(request, reply, context, { ...ask, prompt: ask.prompt });
  else loadOrUnload(request, reply, context, ask);
}

function generate(request: Request, reply: Reply, context: Context, ask: Ask & { prompt: Prompt }): void {
  const { options, models, engine } = context;
  const { body, chat } = ask;
  if (body.think && options.reasoning_tokens === 0) {
    throw new HttpError(
      400,
      `"${body.model}" does not support thinking: the simulator's reasoning_tokens is 0`,
    );
  }
  const { path, received } = request;
  const contextLength = contextLengthOf(ask, context);
  const prompt = fitted(ask.prompt, contextLength, ask);
  const limit = body.options?.num_predict ?? 0;
  const output = planOutput(options, {
    maxTokens: limit > 0 ? limit : undefined,
    thinking: body.think !== false && !ask.raw,
    minTokens: 0,
    // By default Ollama shifts its context, so output may run past the end.
    room: body.shift === false ? Math.max(1, contextLength - prompt.tokens) : 10 * contextLength,
  });
  const model = models.load(body.model, received, contextLength);
  const format = new OllamaFormat({
    id: reply.id,
    model: body.model,
    chat,
    promptTokens: prompt.tokens,
    output,
    received,
    loadSeconds: Math.max(0, model.readyAt - received),
  });
  const onEnd = unloadsAfterwards(ask) ? () => models.unload(body.model) : undefined;
  engine.submit(
    { path, received, model, prompt, output, stream: body.stream !== false, format, onEnd },
    reply,
  );
}

function generatePrompt({ prompt, system, raw }: z.output<typeof generateSchema>): Prompt | undefined {
  if (!prompt) return undefined;
  return raw ? readText(prompt) : readChat(system ? [system, prompt] : [prompt]);
}

export const OLLAMA_ROUTES: Routes = {
  "POST /api/chat"(request, reply, context) {
    const body = readBody(request, chatSchema);
    const prompt = body.messages?.length ? readChat(contentsOf(body.messages)) : undefined;
    serve(request, reply, context, { body, chat: true, prompt });
  },
  "POST /api/generate"(request, reply, context) {
    const body = readBody(request, generateSchema);
    serve(request, reply, context, { body, chat: false, prompt: generatePrompt(body), raw: body.raw });
  },
};
