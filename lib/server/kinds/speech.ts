import { SettingError, type Settings } from "../../plan/cell.js";
import { COMPRESSED_REMEDY } from "../../protocols/speech/format.js";
import { speechProtocol } from "../../protocols/speech.js";
import type { ServerKind } from "../../send/server-kind.js";
import { clip } from "../../util/text.js";
import { factsOf, listedModels } from "./openai.js";

function adjust(settings: Settings): void {
  refuseInExtraBody(settings);
  settings.response_format = uncompressedFormat(settings);
  // A WAV header says both.
  if (settings.response_format === "wav") settings.sample_rate = settings.channels = null;
}

/** A line's label would not be what was sent. A voice that is a mapping can stand nowhere else. */
function refuseInExtraBody({ extra_body }: Settings): void {
  const name = ["response_format", "stream_format", "voice"].find(
    (key) => typeof extra_body[key] === "string",
  );
  if (!name) return;
  const values = name === "response_format" ? ": wav or pcm" : "";
  throw new SettingError(
    "extra_body",
    `Take ${name} out of extra_body, and use the setting ${name}${values}.`,
  );
}

function uncompressedFormat({ response_format }: Settings): string {
  const format = String(response_format).trim().toLowerCase();
  if (format === "wav" || format === "pcm") return format;
  throw new SettingError(
    "response_format",
    /^(mp3|opus|ogg|aac|flac|m4a|webm)$/.test(format)
      ? `${format} is compressed audio, ${COMPRESSED_REMEDY}.`
      : `response_format must be wav or pcm, not ${JSON.stringify(clip(format, 40))}.`,
  );
}

export const speech: ServerKind = {
  defaultUrl: () => "http://127.0.0.1:8880",
  healthPath: "/v1/models",
  adjust,
  protocol: () => speechProtocol,
  inspect: async (control, settings) => {
    const listed = await listedModels(control);
    // Before 0.24, vLLM-Omni streams only on this. Later versions still go by stream_format.
    const isOmni = listed.some(({ owned_by }) => /^vllm/.test(String(owned_by)));
    return { ...factsOf(listed, settings), streamFields: isOmni ? { stream: true } : undefined };
  },
};
