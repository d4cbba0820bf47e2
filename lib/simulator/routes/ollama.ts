import { z } from "zod";
import { sha256 } from "../../util/text.js";
import type { SimTool } from "../answer.js";
import { planOutput } from "../job.js";
import { topTokens, withTopTokens } from "../logprobs.js";
import type { SimOptions } from "../options.js";
import { HttpError } from "../reply.js";
import { type SimPrompt, tokenize, tokenizeChat } from "../tokenizer.js";
import { messagesSchema, templated, toolsShape } from "./chat-template.js";
import { OllamaFormat, ollamaText } from "./ollama-format.js";
import { type RouteCall, type Routes, readBody, SERVER_VERSION, submit } from "./route.js";

const flag = z.boolean().nullish();
const commonSchema = z.object({
  model: z.string().min(1),
  stream: flag,
  truncate: flag,
  shift: flag,
  logprobs: flag,
  top_logprobs: z.int().min(0).nullish(),
  think: z.union([z.boolean(), z.string()]).nullish(),
  keep_alive: z.union([z.number(), z.string()]).nullish(),
  options: z.object({ num_predict: z.int().nullish(), num_ctx: z.int().min(1).nullish() }).nullish(),
});
const chatSchema = commonSchema.extend({ messages: messagesSchema.nullish(), ...toolsShape });
const generateSchema = commonSchema.extend({
  prompt: z.string().nullish(),
  system: z.string().nullish(),
  raw: flag,
});

type OllamaBody = z.output<typeof commonSchema> & { raw?: boolean | null; callable?: SimTool[] };

/** A request without a prompt only loads or unloads the model. */
function serve(call: RouteCall, body: OllamaBody, whole: SimPrompt | undefined): void {
  const { options, models, reply, received } = call;
  requireModel(body.model, call);
  const chat = call.path === "/api/chat";
  const contextLength = Math.min(body.options?.num_ctx ?? options.context_length, options.context_length);
  const load = () => models.load(body.model, received, contextLength);
  const onEnd =
    Number.parseFloat(String(body.keep_alive)) === 0 ? () => models.unload(body.model) : undefined;
  if (whole) {
    const work = workOf(options, body, whole, contextLength);
    const format = new OllamaFormat(reply.id, body.model, chat);
    if (body.logprobs) {
      const top = topTokens(options, whole, body.top_logprobs || 1);
      const top_logprobs = top.map((each) => ({ ...each, bytes: [...Buffer.from(each.token)] }));
      withTopTokens(format, top, (reply) => ({ ...reply, logprobs: [{ ...top_logprobs[0], top_logprobs }] }));
    }
    submit(call, { ...work, model: load(), stream: body.stream !== false, format, onEnd });
    return;
  }
  function answer(done_reason: string): void {
    const created_at = new Date().toISOString();
    reply.json({ model: body.model, created_at, ...ollamaText(chat, ""), done: true, done_reason });
  }
  onEnd?.();
  if (onEnd) answer("unload");
  else call.engine.timeline.at(load().readyAt, () => answer("load"));
}

function workOf(options: SimOptions, body: OllamaBody, whole: SimPrompt, contextLength: number) {
  if (body.think && options.reasoning_tokens === 0) {
    throw new HttpError(
      400,
      `"${body.model}" does not support thinking: the simulator's reasoning_tokens is 0`,
    );
  }
  // Ollama cuts a long prompt without a word, unless it is told not to.
  if (whole.tokens > contextLength && body.truncate === false)
    throw new HttpError(400, "the input length exceeds the context length");
  const prompt = { ...whole, tokens: Math.min(whole.tokens, contextLength) };
  const limit = body.options?.num_predict ?? 0;
  const output = planOutput(options, prompt, {
    maxTokens: limit > 0 ? limit : undefined,
    thinking: body.think !== false && !body.raw,
    minTokens: 0,
    tools: body.callable,
    holdsCalls: true,
    // By default Ollama shifts its context, so output may run past the end.
    room: body.shift === false ? Math.max(1, contextLength - prompt.tokens) : 10 * contextLength,
  });
  return { prompt, output };
}

function generatePrompt({ prompt, system, raw }: z.output<typeof generateSchema>): SimPrompt | undefined {
  if (!prompt) return undefined;
  return raw ? tokenize(prompt) : tokenizeChat(system ? [system, prompt] : [prompt]);
}

const MODEL_BYTES = 4 * 2 ** 30;
const QUANTIZATION_IN_NAME = /(?<![a-z0-9])(i?q\d(_[a-z0-9]+)*|bf16|fp?16|fp?32)$/i;
const showSchema = z.object({ model: z.string().min(1) });

function requireModel(name: string, { models }: RouteCall): void {
  if (!models.has(name)) throw new HttpError(404, `model '${name}' not found`);
}

function detailsOf(name: string, { options }: RouteCall) {
  const named = QUANTIZATION_IN_NAME.exec(name)?.[0].toUpperCase().replace("FP", "F");
  return {
    parent_model: "",
    format: "gguf",
    family: "simulated",
    families: ["simulated"],
    parameter_size: "7B",
    quantization_level: options.quantization ?? named ?? "",
  };
}

function entryOf(name: string, call: RouteCall) {
  return { name, model: name, size: MODEL_BYTES, digest: sha256(name), details: detailsOf(name, call) };
}

export const OLLAMA_ROUTES: Routes = {
  "POST /api/chat"(call) {
    const body = readBody(call, chatSchema);
    const { prompt, tools } = body.messages?.length ? templated(body.messages, body) : {};
    serve(call, { ...body, callable: tools }, prompt);
  },
  "POST /api/generate"(call) {
    const body = readBody(call, generateSchema);
    serve(call, body, generatePrompt(body));
  },
  "GET /": ({ reply }) => reply.send("Ollama is running (simulated)", "text/plain"),
  "GET /api/version": ({ reply }) => reply.json({ version: SERVER_VERSION }),
  "GET /api/tags"(call) {
    const modified_at = new Date(0).toISOString();
    call.reply.json({ models: call.models.listed.map((name) => ({ ...entryOf(name, call), modified_at })) });
  },
  "GET /api/ps"(call) {
    const { loaded } = call.models;
    const entry = loaded && {
      ...entryOf(loaded.name, call),
      size_vram: MODEL_BYTES,
      context_length: loaded.contextLength,
      expires_at: "9999-01-01T00:00:00Z",
    };
    call.reply.json({ models: entry ? [entry] : [] });
  },
  "POST /api/show"(call) {
    const { model } = readBody(call, showSchema);
    requireModel(model, call);
    const { context_length, reasoning_tokens } = call.options;
    call.reply.json({
      template: "{{ .Prompt }}",
      parameters: "",
      details: detailsOf(model, call),
      model_info: { "general.architecture": "simulated", "simulated.context_length": context_length },
      capabilities: reasoning_tokens > 0 ? ["completion", "thinking"] : ["completion"],
    });
  },
};
