// What a round and its senders tell each other. It is all JSON, as a sender may be in a worker.
import type { Measured, Texts } from "../protocols/meter.js";
import type { Counter } from "../util/tokens.js";
import type { Served } from "../workload/cache-miss.js";
import type { Request, Span } from "../workload/request.js";
import type { Session } from "../workload/session.js";
import type { Workload } from "../workload/workload.js";
import type { ClientFigures } from "./client-load.js";

/** One sender's part in a round. */
export interface Job extends Pick<Workload, "purpose" | "shape" | "hasDeadline"> {
  roundId: string;
  sender: number;
  senders: number;
  /** Null without a limit. */
  durationS: number | null;
  counterSource: Counter["source"] | null;
  /** How far its clock is ahead of the round's, on which all that they tell each other is. Null in the round's own process. */
  offsetS: number | null;
}

/** How a sender's part of a wave ended. */
export interface WaveEnd {
  isLate: boolean;
  hasFailed: boolean;
}

/** A later turn of a session. */
export type Sequel = Omit<Served, "prompt" | "cached">;

export interface Ended {
  fields: Measured;
  headers: Record<string, string>;
  endsByItself: boolean;
  /** Only where the round has a use for it, as it may be large. */
  request?: Request;
  sequel?: Sequel;
}

/** The rest of a stream that has ended, once the work that was put off is done. */
export interface Rest {
  fields?: Measured;
  /** The times and tokens of its line in `chunks.jsonl`, as they are written. */
  chunks?: string;
  texts?: Texts & { prompt: string };
}

/** The round, as its senders see it. An `id` names a stream within the round. */
export interface Desk {
  /** Waits for all senders. The size of the whole next wave, or 0. */
  wave(end: WaveEnd | null): Promise<number>;
  /** Waits for all senders. When to begin. */
  start(): Promise<number>;
  /** Waits for all senders. Then no stream is open. */
  quiet(): Promise<void>;
  next(sender: number): Promise<Session | null>;
  encode(text: string): Promise<unknown[]>;
  /** From a worker, the pieces are in Base64. */
  saveAudio(id: number, pieces: (Buffer | string)[]): Promise<void>;
  onFilled(ended: Required<Pick<Ended, "fields" | "request">>): void;
  onSent(id: number, spans?: Span[]): void;
  onEnded(id: number, ended: Ended): void;
  onRest(id: number, rest: Rest): void;
}

/** To a sender: send no more, or end the open streams too. */
export type Order = "halt" | "abort";

export interface SenderOutcome {
  clientFigures: ClientFigures;
  /** How it stood still in the round, if it did. */
  pause: string | null;
  /** Why some of its lines were not counted after all. */
  countFailure: string | null;
}

/** Where a sender runs. */
export interface Post {
  /** What its lines say of that. */
  fields?: Measured;
  /** How long a message may take to get there. */
  leadS: number;
  send(job: Omit<Job, "offsetS">, desk: Desk): Promise<SenderOutcome>;
  order(order: Order): void;
}
