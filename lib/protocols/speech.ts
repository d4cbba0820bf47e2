import type { SpeechCreateParams } from "openai/resources/audio/speech";
import { promptText } from "../workload/prompt.js";
import type { Protocol } from "./protocol.js";
import { SpeechMeter } from "./speech/speech-meter.js";
import { codePoints } from "./text/text-digest.js";

/** Text to speech over OpenAI's `/v1/audio/speech`. */
export const speechProtocol: Protocol = {
  encode: ({ model, voice, response_format, stream, stream_format }, { messages }) => ({
    path: "/v1/audio/speech",
    body: {
      model: model ?? undefined,
      input: promptText(messages),
      voice: voice ?? undefined,
      response_format,
      // Not `stream: true`, which OpenAI refuses.
      ...(stream ? { stream_format } : { stream: false }),
    },
  }),
  decoder: () => () => ({}),
  meter: (settings, prompt) => new SpeechMeter(settings, codePoints(promptText(prompt))),
  viaSdk: async ({ openai }, { body }) =>
    (await openai.audio.speech.create(body as typeof body & SpeechCreateParams)).body,
};
