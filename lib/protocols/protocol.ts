import type { Settings } from "../plan/cell.js";
import { recordOf } from "../util/collections.js";
import type { Outgoing } from "../wire/link.js";
import type { Prompt } from "../workload/prompt.js";
import type { Request } from "../workload/request.js";
import { mergeBody } from "./body.js";
import type { Meter } from "./meter.js";
import type { Sdks } from "./sdks.js";

export interface BackendRequest {
  /** Below the server's root. */
  path: string;
  body: Record<string, unknown>;
}

/** It goes on with the call of its `index`, or without one with the last. A new `id`, or a name without an index, starts a call. */
export interface CallPiece {
  index?: unknown;
  id?: string;
  name?: string;
  arguments?: string;
}

/** What one event of a reply says. All is optional; a later value replaces an earlier one. */
export interface StreamEvent {
  answer?: string;
  reasoning?: string;
  /** Pieces of tool calls, or true for a piece whose content is not known. */
  toolCall?: CallPiece[] | boolean;
  /** `length` where the limit was reached. */
  finishReason?: string;
  /** Nothing follows. */
  done?: boolean;
  error?: string;
  /** Cached ones included. */
  promptTokens?: number;
  completionTokens?: number;
  /** `completionTokens` may be a count so far, rather than the closing one. */
  mayBeRunning?: boolean;
  reasoningTokens?: number;
  /** Of the prompt and all output. */
  totalTokens?: number;
  cachedTokens?: number;
  /** Proposed by speculation, whether accepted or not. */
  draftTokens?: number;
  acceptedDraftTokens?: number;
  model?: string;
  queueMs?: number;
  loadMs?: number;
  prefillMs?: number;
  decodeMs?: number;
}

/** Reads one JSON event, or a whole reply that was not streamed. */
export type Decoder = (payload: Record<string, unknown>) => StreamEvent;

/** A wire format. It is pure. In its `settings`, `max_tokens` and `ignore_eos` are those of the one request. */
export interface Protocol {
  encode(settings: Settings, request: Request): BackendRequest;
  /** For one stream. */
  decoder(settings: Settings): Decoder;
  /** Its decoder may keep or change what it is given. Otherwise one payload serves many events. */
  mayKeepPayloads?: boolean;
  /** Whether `encode` sends one of `FEATURES`, or a field of that name. Without this, it sends only text. */
  carries?(feature: string): boolean;
  /** How a stream's events are delimited. The default is server-sent events. */
  framing?: "sse" | "ndjson";
  /** Replaces the decoder for replies that are not text. */
  meter?(settings: Settings, prompt: Prompt): Meter;
  /** Each request says how much context to hold, as `context_length`. */
  setsContext?: boolean;
  /** Makes the request through the server's SDK, for `client: sdk` and for calibration. */
  viaSdk?(sdks: Sdks, request: Outgoing): Promise<unknown>;
}

type Body = Record<string, unknown>;

/** By the name that a field has in OpenAI's chat API, what a protocol sends for it. */
export type Spellings = Record<string, (value: unknown) => Body>;

export const speltAlike = (...names: string[]): Spellings =>
  recordOf(names, (name) => (value: unknown) => ({ [name]: value }));

export const spelt = (spellings: Spellings, { fields = {} }: Request, body: Body): Body =>
  Object.entries(fields).reduce((all, [name, value]) => mergeBody(all, spellings[name]?.(value) ?? {}), body);

/** How a kind of server departs from a protocol. */
interface Departures {
  /** Fields of its own, which are merged into each request. */
  adds?(settings: Settings, request: Request): Body;
  /** The features that it would drop in silence. */
  lacks?: string[];
  /** Puts right what it says. */
  mends?(event: StreamEvent): StreamEvent;
}

export const departing = (protocol: Protocol, { adds, lacks = [], mends }: Departures): Protocol => ({
  ...protocol,
  encode(settings, request) {
    const { path, body } = protocol.encode(settings, request);
    return { path, body: adds ? mergeBody(body, adds(settings, request)) : body };
  },
  decoder(settings) {
    const decode = protocol.decoder(settings);
    return mends ? (payload) => mends(decode(payload)) : decode;
  },
  carries: (feature) => !lacks.includes(feature) && protocol.carries?.(feature) === true,
});
