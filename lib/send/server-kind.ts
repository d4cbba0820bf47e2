import type { Settings } from "../plan/cell.js";
import type { BackendTraits } from "../plan/resolve.js";
import type { Logprobs } from "../protocols/logprobs.js";
import type { BackendRequest, Decoder, Protocol } from "../protocols/protocol.js";
import type { Vocabulary } from "../util/tokens.js";
import type { Control } from "../wire/control.js";
import type { CacheTraits } from "../workload/cache-miss.js";
import type { Prompt } from "../workload/prompt.js";
import type { Request } from "../workload/request.js";

/** What a server says of itself and of the arm's model. All is optional. */
export interface ServerFacts {
  version?: string;
  /** The models that it lists. */
  models?: string[];
  modelDigest?: string;
  /** The size of its weights. */
  modelBytes?: number;
  /** Where it differs from the backend's usual one. */
  metricsPath?: string;
  quantization?: string;
  /** The most tokens that one request can hold. */
  contextLimit?: number;
  /** What sets that, where the server would cut a longer prompt in silence. */
  contextSetBy?: string;
  slots?: number;
  /** The system message of a prompt that has none. Empty if the model takes one, and has none of its own. */
  systemPrompt?: string;
  /** The kind of server that its list of models names as their owner. */
  owner?: string;
  /** What `thinking` may be for this model. Any other value is taken for its default. */
  thinkingValues?: unknown[];
  /** It only passes this model's requests on to another machine. */
  isRemote?: boolean;
  /** It would answer for the arm's model with other weights. This says so, with the remedy. */
  modelProblem?: string;
  /** Request fields without which it does not stream. */
  streamFields?: Record<string, unknown>;
}

export interface LoadedModel {
  contextLength?: number;
  /** The share of the model that is in GPU memory. */
  gpuShare?: number;
}

/** What the runner needs of a kind of server. `server/kinds/` has the table. */
export interface ServerKind extends BackendTraits, CacheTraits {
  /** By its `endpoint`. */
  protocol(settings: Settings): Protocol;
  /** Where it may listen in place of `defaultUrl`. The server that is measured must name the backend as its models' owner. */
  otherUrl?: string;
  /** A GET that any status below 500 shows to be ready, and that generates nothing. */
  healthPath?: string;
  /** The one to ask where that gives a 404. */
  olderHealthPath?: string;
  /** For `fidelity`. */
  logprobs?: Logprobs;
  /** Its page in Prometheus's format. */
  metricsPath?: string;
  /** The server answers only for the models that it lists. */
  listsEveryModel?: boolean;
  /** The server closes the connection after a stream, whatever its headers promise. */
  closesAfterStream?: boolean;
  /** Unless a request says how much context to hold, it cuts a longer prompt in silence. This names what sets the context then. */
  contextSetting?: string;
  /** Matches the names of the server's own processes on a GPU. */
  processName?: RegExp;
  /** What makes a managed server listen at `url`. */
  serverEnv?(url: URL): Record<string, string>;
  /** The server's models, the best first choice first, if it is of this kind. For `init`. */
  recognize?(control: Control): Promise<string[] | undefined>;
  inspect?(control: Control, settings: Settings): Promise<ServerFacts>;
  loaded?(control: Control, settings: Settings): Promise<LoadedModel | null>;
  /** The ids of a text's tokens, by the server's own route. */
  tokenize?(control: Control, settings: Settings, text: string): Promise<unknown>;
  /** For a server without that route. */
  vocabulary?(control: Control, settings: Settings): Promise<Vocabulary | undefined>;
  /** A prompt as its chat template words it. Rejects if the template refuses it. */
  render?(control: Control, settings: Settings, prompt: Prompt): Promise<string | undefined>;
  /** Resolves once the model is gone from memory. */
  unload?(control: Control, settings: Settings): Promise<void>;
  /** Frees a model that the run has done with, on a server that has no `unload` for cold rounds. */
  release?(control: Control, settings: Settings): Promise<void>;
}

/** A protocol of your own, with what is known of its server. Only `request` and `decode` are required, and both are pure. */
export interface Backend
  extends Omit<ServerKind, "protocol">,
    Omit<Protocol, "encode" | "decoder" | "mayKeepPayloads"> {
  /** `whole` also has the tools and the fields that `carries` accepts. */
  request(settings: Settings, prompt: Prompt, whole: Request): BackendRequest;
  decode: Decoder;
}

export function kindOf(backend: Backend): ServerKind {
  const protocol: Partial<Protocol> = {
    encode: (settings, request) => backend.request(settings, request.messages, request),
    decoder: () => (payload) => backend.decode(payload),
    mayKeepPayloads: true,
  };
  // Through the prototype, as a backend may be an instance of a class.
  Object.setPrototypeOf(protocol, backend);
  return Object.assign(Object.create(backend), { protocol: () => protocol });
}
