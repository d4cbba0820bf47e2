import type { Settings } from "../../plan/cell.js";
import { chat, completions } from "../../protocols/chat.js";
import { messages } from "../../protocols/messages.js";
import { departing } from "../../protocols/protocol.js";
import { responses } from "../../protocols/responses.js";
import type { ServerKind } from "../../send/server-kind.js";
import { count, record, text } from "../../util/loose.js";
import { portOf } from "../../util/url.js";
import { waitUntil } from "../../util/wait.js";
import { type Control, optional } from "../../wire/control.js";
import {
  byEndpoint,
  isForced,
  listedModels,
  listModels,
  naturalLengthUnderGrammar,
  openai,
  selfHostedFields,
  templateSwitches,
} from "./openai.js";

const UNLOAD_TIMEOUT_S = 60;

const propsOf = async (control: Control, query = ""): Promise<Record<string, unknown>> =>
  record(await optional(control.get(`/props${query}`)));

/** A router keeps several models loaded, which would leave less memory to each arm than to the one before. */
async function release(control: Control, { model }: Settings): Promise<void> {
  const isGone = async (): Promise<boolean> => {
    const { status } = (await listedModels(control)).find(({ id }) => id === model) ?? {};
    return record(status).value === "unloaded";
  };
  if ((await propsOf(control)).role !== "router" || (await isGone())) return;
  await control.post("/models/unload", { model });
  if (!(await waitUntil(isGone, UNLOAD_TIMEOUT_S)))
    throw new Error(`it is still loaded after ${UNLOAD_TIMEOUT_S} s`);
}

/** Which costs the server nothing. */
const withRunningCount = (settings: Settings): Record<string, unknown> => ({
  ...selfHostedFields(settings),
  timings_per_token: settings.stream || undefined,
});

export const llamacpp: ServerKind = {
  ...openai,
  defaultUrl: () => "http://127.0.0.1:8080",
  // Newer builds listen there, but for those in Docker.
  otherUrl: "http://127.0.0.1:9931",
  serverEnv: (url) => ({ LLAMA_ARG_PORT: String(portOf(url)) }),
  adjust: naturalLengthUnderGrammar,
  healthPath: "/health",
  metricsPath: "/metrics",
  closesAfterStream: true,
  cachesByToken: true,
  processName: /llama/i,
  protocol: byEndpoint({
    chat: departing(chat, { adds: withRunningCount }),
    completions: departing(completions, { adds: withRunningCount }),
    responses: departing(responses, {
      // It turns the request into chat's, and passes on the fields that it does not know. It ignores text.format.
      adds: (settings, { fields }) => ({
        ...selfHostedFields(settings),
        response_format: fields?.response_format,
      }),
    }),
    messages: departing(messages, {
      adds: (settings) => ({
        ...templateSwitches(settings),
        extra_params: isForced(settings) ? { ignore_eos: true } : undefined,
      }),
      lacks: ["response_format"],
    }),
  }),
  tokenize: async (control, { model }, content) =>
    record(await control.post("/tokenize", { model: model ?? undefined, content })).tokens,
  render: async (control, { model }, prompt) =>
    text(
      record(await control.post("/apply-template", { model: model ?? undefined, messages: prompt })).prompt,
    ),
  release,
  inspect: async (control, settings) => {
    let props = await propsOf(control);
    let metricsPath: string | undefined;
    if (props.role === "router" && settings.model) {
      metricsPath = `/metrics?model=${encodeURIComponent(settings.model)}&autoload=false`;
      // Asking loads the model, which a cold round must be the first to do.
      const autoload = settings.warm_state === "cold" ? "&autoload=false" : "";
      props = {
        build_info: props.build_info,
        ...(await propsOf(control, `?model=${encodeURIComponent(settings.model)}${autoload}`)),
      };
    }
    return {
      ...(await listModels(control, settings)),
      metricsPath,
      version: text(props.build_info),
      slots: count(props.total_slots),
      contextLimit: count(record(props.default_generation_settings).n_ctx) || undefined,
    };
  },
};
