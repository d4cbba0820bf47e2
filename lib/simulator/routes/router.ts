import { describeError } from "../../util/errors.js";
import { HttpError } from "../reply.js";
import { OLLAMA_ROUTES } from "./ollama.js";
import { ollamaError } from "./ollama-format.js";
import { OPENAI_ROUTES } from "./openai.js";
import { openAiError } from "./openai-format.js";
import type { RouteCall, Routes } from "./route.js";
import { SPEECH_ROUTES } from "./speech.js";

const ROUTES: Routes = { ...OPENAI_ROUTES, ...SPEECH_ROUTES, ...OLLAMA_ROUTES };

/** Hands a request to its route, and words any refusal in the protocol that the path belongs to. */
export function route(call: RouteCall): void {
  try {
    if (call.refusal) throw call.refusal;
    const key = `${call.method} ${call.path}`;
    const serve = ROUTES[key];
    if (!serve) throw new HttpError(404, `no route for ${key}`);
    serve(call);
  } catch (error) {
    const status = error instanceof HttpError ? error.status : 500;
    const bodyOf = call.path.startsWith("/api/") ? ollamaError : openAiError;
    call.reply.json(bodyOf(describeError(error), status), status);
  }
}
