// A user's backend, written against the release, with every part that its public types allow.
import type {
  Backend,
  BackendRequest,
  Control,
  LoadedModel,
  Message,
  Prompt,
  ServerFacts,
  Settings,
  StreamEvent,
} from "streambench";

function request(settings: Settings, prompt: Prompt): BackendRequest {
  const last: Message | undefined = prompt.at(-1);
  // The annotations fail if one of these gains another form, such as a range.
  const limit: number | null = settings.max_tokens;
  const length: number | null = settings.prompt_length;
  const temperature: number | null = settings.temperature;
  const stream: boolean = settings.stream;
  const { model, seed, vars } = settings;
  const text: string | undefined = last?.content;
  return {
    path: "/generate",
    body: { text, role: last?.role, limit, length, temperature, stream, model, seed, vars },
  };
}

const decode = (event: Record<string, unknown>): StreamEvent => ({
  answer: event.piece as string | undefined,
  reasoning: event.thought as string | undefined,
  done: event.last === true,
  finishReason: event.why as string | undefined,
  error: event.error as string | undefined,
  promptTokens: event.read as number | undefined,
  completionTokens: event.count as number | undefined,
  ...(event.last === true && { model: "served", cachedTokens: 1, loadMs: 2, prefillMs: 3, decodeMs: 4 }),
});

export const least: Backend = { request, decode };

export const most = (url: string, calls: Set<string>): Backend => ({
  request,
  decode,
  framing: "ndjson",
  healthPath: "/ready",
  listsEveryModel: true,
  closesAfterStream: true,
  processName: /mine/,
  defaultUrl: () => url,
  adjust(settings, given) {
    settings.seed = given.seed ?? 42;
  },
  async inspect(control: Control, settings: Settings): Promise<ServerFacts> {
    const { version } = (await control.get("/about")) as { version: string };
    const { data } = await control.openai.models.list();
    const { version: modelDigest } = await control.ollama.version();
    calls.add(`inspect ${settings.model} ${await control.status("/ready")}`);
    return {
      version,
      models: data.map(({ id }) => id),
      modelDigest,
      quantization: "q4",
      contextLimit: 4096,
      slots: 2,
    };
  },
  loaded: async (): Promise<LoadedModel | null> => ({ contextLength: 4096, gpuShare: 0.5 }),
  async unload(_control, settings) {
    calls.add(`unload ${settings.model}`);
  },
  async viaSdk({ address, fetch }, { path, body }) {
    calls.add("viaSdk");
    const init = { method: "POST", headers: address.headers, body: JSON.stringify(body) };
    return (await fetch(new URL(path, address.url), init)).text();
  },
});
