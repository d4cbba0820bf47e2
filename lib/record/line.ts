import { createHmac, randomBytes } from "node:crypto";
import { brotliDecompressSync, constants, unzipSync } from "node:zlib";
import type { Settings } from "../plan/cell.js";
import { chat } from "../protocols/chat.js";
import type { Measured } from "../protocols/meter.js";
import { ollamaChat } from "../protocols/ollama.js";
import { TextMeter } from "../protocols/text/text-meter.js";
import { BLOCK_CHARS, type HashedMessage, type RecordingLine } from "../schema/recording-line.js";
import type { ServerKind } from "../send/server-kind.js";
import { unlessThrown } from "../util/errors.js";
import { record, records, text } from "../util/loose.js";
import type { JsonObject } from "../util/parse-json.js";
import { randomId } from "../util/random.js";
import { canonicalJson, parseJson } from "../util/text.js";
import { roughTokens } from "../util/tokens.js";
import { entryMessages, joinedMessages } from "../workload/message-record.js";
import { imagesIn, inlineImage, type Message, type Prompt } from "../workload/prompt.js";
import { isSystem, requestText } from "../workload/request.js";
import type { Copy, Exchange } from "./proxy.js";

type Api = RecordingLine["api"];

const APIS: [path: RegExp, api: Api][] = [
  [/\/(chat\/completions|api\/chat)\/?$/, "chat"],
  [/\/(completions|api\/generate)\/?$/, "completions"],
  [/\/responses\/?$/, "responses"],
  [/\/v1\/messages\/?$/, "messages"],
];

/** Undefined for a route that does not generate. */
export const apiAt = (path: string): Api | undefined => APIS.find(([pattern]) => pattern.test(path))?.[1];

/** What a chat template adds to a message, for a prompt that the server does not count. */
const USUAL_MESSAGE_TOKENS = 4;
const ROLES: HashedMessage["role"][] = ["tools", "assistant", "tool"];

/** Empty if it is in an encoding that cannot be undone here, such as zstd. */
function bytesOf({ encoding = "identity", pieces }: Copy): Buffer {
  const bytes = Buffer.concat(pieces);
  if (encoding === "identity") return bytes;
  // A reply that was cut off is read as far as it goes.
  const undo = () =>
    encoding === "br"
      ? brotliDecompressSync(bytes, { finishFlush: constants.BROTLI_OPERATION_FLUSH })
      : unzipSync(bytes, { finishFlush: constants.Z_SYNC_FLUSH });
  return unlessThrown(undo) ?? Buffer.alloc(0);
}

/** With the tools as a message of their own, after the system prompt, where most templates have them. */
function promptOf(body: JsonObject): Prompt {
  // The server holds the history, so what passes here is not the prompt.
  if (body.previous_response_id || body.conversation) return [];
  const system = [body.system ?? body.instructions ?? []].flat();
  const entries = [
    ...(system.length > 0 ? [{ role: "system", content: system }] : []),
    body.messages ?? body.input ?? (body.prompt ? { content: String(body.prompt), images: body.images } : []),
  ].flat();
  // What a run would refuse, such as audio, still takes its room.
  const readable = entries.map((entry) =>
    unlessThrown(() => entryMessages(entry)) ? entry : JSON.stringify(entry),
  );
  const messages = joinedMessages(readable);
  const tools = records(body.tools ?? body.functions).map(({ cache_control, ...tool }) => tool);
  const at = messages[0] && isSystem(messages[0]) ? 1 : 0;
  return tools.length > 0
    ? messages.toSpliced(at, 0, { role: "tools", content: JSON.stringify(tools) })
    : messages;
}

const textsIn = (value: unknown): string[] =>
  typeof value === "object" ? Object.values(value ?? {}).flatMap(textsIn) : [text(value) ?? []].flat();

/** Makes a recording's lines. Its key is random and is kept nowhere else, so a guess at the text cannot be confirmed. */
export class LineMaker {
  private readonly key = randomBytes(32);
  private readonly recording = randomId("recording");

  /** `origin` is the time from which the lines count. */
  constructor(
    private readonly kind: ServerKind,
    private readonly origin: number,
    private readonly keepsText: boolean,
  ) {}

  /** The model's name is for the command that replays it, and goes into no file. */
  lineOf(exchange: Exchange): { line: RecordingLine; model: string | undefined } {
    const { path, status, tSend, tEnd } = exchange;
    const [api, body] = [apiAt(path) as Api, record(parseJson(bytesOf(exchange.request).toString()))];
    const prompt = promptOf(body);
    const { measured, reply, replyBody } = this.read(exchange, api, body);
    const since = (t: number): number => Number((t - this.origin).toFixed(6));
    const model_hash = this.hash("model", body.model);
    const output = requestText({ messages: [reply] });
    const isTimed = measured.ttft_ms != null && !exchange.reply.encoding;
    const line = {
      recording: this.recording,
      api,
      model_hash,
      ok: measured.ok === true,
      http_status: status,
      t_send: since(tSend),
      t_first_token: isTimed ? since(measured.t_first_token as number) : null,
      // A client may go on as soon as it has the last output.
      t_end: since(measured.t_last_token ?? tEnd),
      prompt_tokens: measured.prompt_tokens ?? null,
      rough_tokens: roughTokens(requestText({ messages: prompt })) + USUAL_MESSAGE_TOKENS * prompt.length,
      cached_tokens: measured.cached_tokens ?? null,
      completion_tokens:
        (measured.token_source === "usage" && measured.completion_tokens) ||
        (output ? roughTokens(output) : 0),
      server_prefill_ms: measured.server_prefill_ms ?? null,
      tools: records(body.tools ?? body.functions).length,
      image_bytes: prompt
        .flatMap(imagesIn)
        .map((image) => Buffer.byteLength(inlineImage(image)?.base64 ?? "", "base64")),
      tool_calls: measured.tool_calls ?? 0,
      reasoned: !!(measured.reasoning_chars || measured.reasoning_tokens),
      reply_hash: output ? this.messageHash(reply) : null,
      argument_hashes: (reply.toolCalls ?? [])
        .flatMap((call) => textsIn(parseJson(call.arguments)))
        .map((content) => this.tailsOf(content)[0] ?? this.messageHash({ role: "user", content })),
      message_hashes: this.hashed(prompt, model_hash),
      ...(this.keepsText && { body, reply_body: replyBody }),
    };
    return { line, model: text(body.model) };
  }

  private read(
    exchange: Exchange,
    endpoint: Api,
    body: JsonObject,
  ): { measured: Measured; reply: Message; replyBody: string } {
    const { path, status, reply, tSend, tEnd } = exchange;
    const isOllamas = /\/api\/(chat|generate)\/?$/.test(path);
    const settings = {
      endpoint,
      stream: body.stream ?? isOllamas,
      max_tokens: body.max_output_tokens,
    } as Settings;
    const inChat = endpoint === "chat" || endpoint === "completions";
    const meter = new TextMeter(
      isOllamas ? ollamaChat : inChat ? chat : this.kind.protocol(settings),
      settings,
      { keepsText: true, tools: [] },
    );
    const bytes = bytesOf(reply);
    meter.head(status ?? 502, new Map());
    if (reply.encoding) meter.body(bytes, reply.times.at(-1) ?? tEnd);
    else
      for (const [at, piece] of reply.pieces.entries())
        meter.body(Buffer.from(piece), reply.times[at] as number);
    const measured = meter.result({ tSend, tEnd, failure: null });
    const { answer, reasoning, tool_calls } = meter.texts();
    const toolCalls = tool_calls?.map((call) => ({ ...call, id: "" }));
    return {
      measured,
      reply: { role: "assistant", content: answer ?? "", reasoning: reasoning || undefined, toolCalls },
      replyBody: bytes.toString(),
    };
  }

  private hash(...texts: unknown[]): number {
    return createHmac("sha256", this.key).update(texts.join("\0")).digest().readUIntBE(0, 6);
  }

  /** The same for a reply as for its copy in a later prompt, which may be trimmed, spaced otherwise, or lack its reasoning. */
  private messageHash(message: Message): number {
    const toolCalls = message.toolCalls?.map((call) => ({
      ...call,
      arguments: canonicalJson(parseJson(call.arguments) ?? call.arguments),
    }));
    return this.hash(
      "message",
      requestText({
        messages: [{ ...message, content: message.content.trim(), reasoning: undefined, toolCalls }],
      }),
    );
  }

  private tailsOf(whole: string): number[] {
    const tails: number[] = [];
    for (let end = whole.length; end >= BLOCK_CHARS; end -= BLOCK_CHARS)
      tails.push(this.hash("tail", tails.at(-1), whole.slice(end - BLOCK_CHARS, end)));
    return tails;
  }

  /** Two models share no cache, so the chain starts from the name. */
  private hashed(prompt: Prompt, modelHash: number): HashedMessage[] {
    let chain = modelHash;
    return prompt.map((message) => {
      const whole = requestText({ messages: [message] });
      const blocks: number[] = [];
      for (let at = 0; at === 0 || at < whole.length; at += BLOCK_CHARS) {
        chain = this.hash(chain, message.role, whole.slice(at, at + BLOCK_CHARS));
        blocks.push(chain);
      }
      const role = isSystem(message) ? "system" : (ROLES.find((each) => each === message.role) ?? "user");
      return {
        role,
        chars: whole.length,
        reasoning_chars: message.reasoning?.length,
        hash: this.messageHash(message),
        blocks,
        tails: this.tailsOf(whole),
      };
    });
  }
}
