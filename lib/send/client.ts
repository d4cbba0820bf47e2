import { createHash } from "node:crypto";
import type { Cell, Settings } from "../plan/cell.js";
import { limitTokens, mergeBody } from "../protocols/body.js";
import type { Measured, Meter } from "../protocols/meter.js";
import type { BackendRequest, Protocol } from "../protocols/protocol.js";
import { Sdks } from "../protocols/sdks.js";
import { EventParser } from "../protocols/text/event-parser.js";
import { codePoints } from "../protocols/text/text-digest.js";
import { TextMeter } from "../protocols/text/text-meter.js";
import { now } from "../util/clock.js";
import { unlessThrown } from "../util/errors.js";
import { record, text } from "../util/loose.js";
import { piecesOf } from "../util/text.js";
import { possibleTokens, wordsIn } from "../util/tokens.js";
import { hostOf, isSecure, portOf } from "../util/url.js";
import { Control } from "../wire/control.js";
import { connectFailure } from "../wire/failures.js";
import { type KernelReader, kernelReader } from "../wire/kernel-reader.js";
import { inSlices, type Rank } from "../wire/later.js";
import type { Failure, Link, Outgoing } from "../wire/link.js";
import { Links } from "../wire/links.js";
import { type Address, serialize } from "../wire/request.js";
import { WireLink } from "../wire/wire-link.js";
import { toolsOf } from "../workload/extras-record.js";
import { imagesIn, promptText } from "../workload/prompt.js";
import { endsByItself, type Request, requestText, type Tool } from "../workload/request.js";
import type { SentPrompts } from "../workload/seen-prefixes.js";
import { addressOf } from "./address.js";
import { withoutEcho } from "./echo.js";
import { noteRetryAfter } from "./retry-after.js";
import type { ServerKind } from "./server-kind.js";

/** A stream with all its work done but the sending. */
export interface ReadyStream {
  request: Request;
  outgoing: Outgoing;
  meter: Meter;
  promptFields: Measured;
}

const NO_BYTES = Buffer.alloc(0);

type How = Partial<Pick<Settings, "stream" | "client" | "timeout_s">>;

/** Sends one cell's requests to its server: the protocol words them, a link carries them, a meter reads the reply. */
export class Client {
  readonly address: Address;
  readonly links: Links;
  readonly protocol: Protocol;
  /** Those of `extra_body`. */
  private readonly ownTools: Tool[] | undefined;
  private readonly events = new EventParser();
  private readonly poolKey: string | null;

  constructor(
    readonly settings: Settings & { url: string },
    readonly backend: ServerKind,
    readonly signal: AbortSignal,
    /** Its open connections are taken over, where they may be reused. */
    previous?: Client,
    /** What this model on this server has been sent. */
    private readonly sent?: SentPrompts,
  ) {
    this.protocol = backend.protocol(settings);
    this.ownTools = unlessThrown(() => toolsOf(settings.extra_body.tools));
    this.address = addressOf(settings, settings.url);
    const reuses = settings.connection === "reuse" && !(backend.closesAfterStream && settings.stream);
    this.poolKey = reuses
      ? JSON.stringify([this.address, settings.backend, settings.client, settings.stamps])
      : null;
    this.links =
      reuses && previous?.poolKey === this.poolKey
        ? previous.links
        : new Links(() => this.open(), reuses, isSecure(this.address.url));
  }

  get control(): Control {
    return Control.for(this.address, this.settings, this.signal);
  }

  /** Its plain requests tell the server to go on past an answer's end. */
  get ignoresEos(): boolean {
    const { settings } = this;
    const { body } = this.bodyOf(settings, {
      messages: [{ role: "user", content: "" }],
      maxTokens: settings.max_tokens,
    });
    return (
      (body.ignore_eos ?? record(body.extra_params).ignore_eos) === true ||
      body.min_tokens === settings.max_tokens
    );
  }

  /** In slices, as a long prompt takes milliseconds, in which other streams are read and sent. */
  prepare(request: Request, keepsAnswer = false, rank: Rank = "due"): Promise<ReadyStream> {
    return inSlices(this.preparing(request, keepsAnswer), rank);
  }

  private *preparing(request: Request, keepsAnswer: boolean): Generator<void, ReadyStream> {
    const { protocol } = this;
    const { messages, fields } = request;
    const settings = this.settingsFor(request);
    const { path, body } = this.bodyOf(settings, request);
    const images = messages.flatMap(imagesIn).length;
    const format = text(record(fields?.response_format).type);
    return {
      request,
      outgoing: yield* serialize(this.address, path, body),
      meter:
        protocol.meter?.(settings, messages) ??
        new TextMeter(
          protocol,
          settings,
          {
            maxTokens: settings.max_tokens,
            endTokens: endTokensOf(settings, request),
            keepsText: settings.save_text || keepsAnswer,
            tools: request.tools ?? this.ownTools,
          },
          protocol.mayKeepPayloads ? undefined : this.events.parse,
        ),
      promptFields: {
        ...(yield* promptFigures(request)),
        ...(images > 0 && { images }),
        ...(format && { output_format: format }),
      },
    };
  }

  async connect(): Promise<Link | Failure> {
    const { url } = this.address;
    return this.links.take().catch((error) => connectFailure(`${hostOf(url)}:${portOf(url)}`, error));
  }

  /** Sends before it returns, if the link is open. */
  async send(
    { request, outgoing, meter, promptFields }: ReadyStream,
    opened: Link | Failure,
  ): Promise<Measured> {
    const link = "kind" in opened || opened.usable ? opened : await this.replace(opened);
    if ("kind" in link) {
      const t = now();
      return { ...meter.result({ tSend: t, tEnd: t, failure: link }), ...promptFields };
    }
    const { connectMs } = link;
    const { timeout_s, idle_timeout_s, load } = this.settings;
    const limits = { timeout_s, idle_timeout_s, isUrgent: load === "closed" };
    const exchanging = link.exchange(outgoing, meter, limits);
    // The stream may stay open for minutes.
    outgoing.bytes = NO_BYTES;
    const ending = await exchanging;
    this.links.giveBack(link);
    const measured = { ...meter.result(ending), ...promptFields, connect_ms: connectMs };
    if (!measured.error) return measured;
    const isServersWords = ["http", "server", "protocol"].includes(measured.error_kind ?? "");
    const isPrivate = !this.settings.save_text && hasOwnText(this.settings);
    return isServersWords && isPrivate
      ? { ...measured, error: withoutEcho(measured.error, request) }
      : measured;
  }

  /** One stream outside any round, on a connection of its own. */
  async ask(request: Request, how: How = {}): Promise<Measured> {
    const measured = await this.askAside(request, how);
    this.remember(request, measured);
    return measured;
  }

  /** The same, for a caller that has it remembered elsewhere. */
  async askAside(request: Request, how: How): Promise<Measured> {
    const own = new Client({ ...this.settings, ...how, connection: "fresh" }, this.backend, this.signal);
    const close = (): void => own.links.closeAll();
    this.signal.addEventListener("abort", close);
    const stream = await own.prepare(request);
    const measured = await own.send(stream, await own.connect());
    this.signal.removeEventListener("abort", close);
    this.signal.throwIfAborted();
    if (measured.error) noteRetryAfter(this, stream.meter.headers.get("retry-after"));
    return measured;
  }

  /** Whether a later request could repeat this one. Other prompts start with a marker of their own. */
  isRemembered({ images, error_kind, connect_ms }: Measured): boolean {
    const wasTaken = connect_ms !== undefined && error_kind !== "http";
    return wasTaken && (!!images || this.settings.prefix_cache === "reuse");
  }

  /** Notes what the server has been sent. Returns what it had been sent of that before. */
  remember(request: Request, measured: Measured): Pick<Measured, "cacheable_tokens" | "repeated_images"> {
    const { sent, settings } = this;
    if (!sent || !this.isRemembered(measured)) return {};
    // A later turn's history is meant to be cached.
    const from = request.labels?.turn
      ? request.messages.findLastIndex(({ role }) => role === "assistant")
      : 0;
    const images = request.messages.slice(from).flatMap(imagesIn);
    const share = settings.prefix_cache === "reuse" && sent.add(request, measured.prompt_sha256 as string);
    return {
      ...(measured.images && { repeated_images: sent.addImages(images) }),
      ...(share !== false && {
        cacheable_tokens: Math.round(share * (measured.prompt_tokens ?? measured.prompt_chars ?? 0)),
      }),
    };
  }

  private bodyOf(settings: Settings, request: Request): BackendRequest {
    const { path, body } = this.protocol.encode(settings, request);
    return { path, body: mergeBody(body, settings.extra_body) };
  }

  /** Protocols take a request's limit, and whether it is forced, as settings. */
  private settingsFor(request: Request): Settings {
    const { maxTokens } = request;
    const natural = { ignore_eos: false, extra_body: { ...this.settings.extra_body, ignore_eos: null } };
    const settings: Settings = endsByItself(request) ? { ...this.settings, ...natural } : this.settings;
    if (maxTokens === null || maxTokens === settings.max_tokens) return settings;
    const extra_body = limitTokens(settings.extra_body, maxTokens);
    // The limit itself under its other name, which a record's own may also raise.
    if (settings.extra_body.max_completion_tokens === settings.max_tokens)
      extra_body.max_completion_tokens = maxTokens;
    return { ...settings, max_tokens: maxTokens, extra_body };
  }

  /** The server closed it before anything was sent, so this is no retry. */
  private replace(link: Link): Promise<Link | Failure> {
    this.links.giveBack(link);
    return this.connect();
  }

  private async open(): Promise<Link> {
    const { address, settings, signal } = this;
    const { viaSdk } = this.protocol;
    const dial = {
      url: address.url,
      timeoutS: Math.min(settings.timeout_s, settings.idle_timeout_s),
      signal,
    };
    if (settings.client === "sdk" && viaSdk) {
      const { SdkLink } = await import("../wire/sdk-link.js");
      return SdkLink.open(dial, (request, fetch) => viaSdk(new Sdks(address, fetch), request));
    }
    return WireLink.open(dial, await kernelReaderFor(settings));
  }
}

function* promptFigures(request: Request): Generator<void, Measured> {
  const hash = createHash("sha256");
  for (const piece of piecesOf(requestText(request))) yield void hash.update(piece);
  let [prompt_chars, prompt_words, last] = [0, 0, ""];
  for (const piece of piecesOf(promptText(request.messages))) {
    // A word may begin in the piece before.
    prompt_words += wordsIn(last + piece) - wordsIn(last);
    prompt_chars += codePoints(piece);
    last = piece.slice(-1);
    yield;
  }
  return { prompt_sha256: hash.digest("hex"), prompt_chars, prompt_words };
}

function endTokensOf(
  { extra_body: { stop, options, stop_sequences } }: Settings,
  { fields }: Request,
): number {
  const stops = [stop ?? stop_sequences ?? record(options).stop ?? fields?.stop ?? []].flat();
  return Math.max(1, ...stops.map((each) => possibleTokens(String(each)).most));
}

const hasOwnText = ({ prompt, prompts_file, system_prompt, trace_file, sessions_file }: Settings): boolean =>
  (prompt ?? prompts_file ?? system_prompt ?? trace_file ?? sessions_file) !== null;

/** Undefined where streams get the client's own stamps. */
export async function kernelReaderFor({ stamps, client }: Settings): Promise<KernelReader | undefined> {
  const reader = stamps === "user" || client === "sdk" ? undefined : await kernelReader();
  return typeof reader === "object" ? reader : undefined;
}

/** Why the cells that insist on the kernel's times cannot have them. */
export async function stampsProblem(cells: Pick<Cell, "settings">[]): Promise<string | null> {
  const reader = cells.some(({ settings }) => settings.stamps === "kernel") ? await kernelReader() : null;
  return typeof reader === "string"
    ? `stamps: kernel cannot be had here: ${reader}. Use stamps: auto.`
    : null;
}
