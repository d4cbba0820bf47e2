import { z } from "zod";
import { sha256 } from "../../util/text.js";
import { VERSION } from "../../util/version.js";
import { HttpError } from "../reply.js";
import { type RouteCall, type Routes, readBody } from "./route.js";

const MODEL_BYTES = 4 * 2 ** 30;
const QUANTIZATION_IN_NAME = /(?<![a-z0-9])(i?q\d(_[a-z0-9]+)*|bf16|fp?16|fp?32)$/i;
const showSchema = z.object({ model: z.string().min(1) });

export function requireModel(name: string, { models }: RouteCall): void {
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

/** The routes by which Ollama tells what it is and what it has. */
export const OLLAMA_MODEL_ROUTES: Routes = {
  "GET /": ({ reply }) => reply.send("Ollama is running (simulated)", "text/plain"),
  "GET /api/version": ({ reply }) => reply.json({ version: `${VERSION}-simulated` }),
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
