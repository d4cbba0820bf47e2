import { join as joinCommand } from "shlex";
import { cacheMissesAmong } from "../figures/cache-misses.js";
import { peakOverlap } from "../figures/stream-values.js";
import { decode } from "../protocols/chat.js";
import type { RecordingLine } from "../schema/recording-line.js";
import { BACKENDS } from "../server/kinds/index.js";
import { missSentence, uncountedSentence } from "../show/text/cache-sentences.js";
import { bestBy, groupBy, maxOf, sumOf, tally } from "../util/collections.js";
import { record } from "../util/loose.js";
import { plural } from "../util/text.js";
import { numeral, percent } from "../util/words.js";
import { CacheEvidence, LONG_PAUSE_S, type Served } from "../workload/cache-miss.js";
import type { Prompt } from "../workload/prompt.js";
import { recordedLines, recording } from "../workload/recording.js";
import { type LinkedRequest, linkRequests } from "../workload/recording-links.js";
import { rowGroups } from "../workload/sessions-file.js";
import { anonymousControl } from "./discover.js";

interface Recorded {
  out: string;
  backend: string;
  target: string;
  /** The one that most requests named. */
  model: string | undefined;
}

const PAIR_TIMEOUT_S = 600;

/** Some servers leave the count out where it is 0. */
const countsCached = (lines: RecordingLine[]): boolean => lines.some((line) => line.cached_tokens !== null);

/** The pair carries no key, so a server that charges refuses it. */
const askerOf =
  ({ target, model }: Recorded) =>
  async (messages: Prompt) => {
    const body = { model, messages, max_tokens: 1 };
    const event = decode(
      record(await anonymousControl(target, PAIR_TIMEOUT_S).post("/v1/chat/completions", body)),
    );
    return { prompt_tokens: event.promptTokens, cached_tokens: event.cachedTokens };
  };

async function* explainMisses(
  requests: LinkedRequest[],
  all: RecordingLine[],
  recorded: Recorded,
): AsyncIterable<string> {
  const { backend } = recorded;
  const evidence = new CacheEvidence(BACKENDS[backend] ?? {});
  evidence.isCounted = countsCached(all);
  const served = requests.map(({ line, previous = -1, recurrence }): Served | undefined => {
    const last = requests[previous]?.line;
    if (!last?.prompt_tokens || !recurrence || !line.prompt_tokens) return undefined;
    const cameBetween = (other: RecordingLine) =>
      other !== last && other !== line && other.t_end > last.t_send && other.t_send < line.t_end;
    const wasInterrupted = line.t_send - last.t_end >= LONG_PAUSE_S || all.some(cameBetween);
    const hasSystem = line.message_hashes[0]?.role === "system";
    return {
      recurrence,
      prompt: line.prompt_tokens,
      cached: line.cached_tokens ?? 0,
      wasInterrupted,
      hasSystem,
    };
  });
  for (const each of served) if (each) evidence.note(each);
  const doubtful = served.find((each) => each && evidence.needsPair(each));
  if (doubtful) {
    yield "Sending two requests of filler, to see if the server resumes a prefix at all. Ctrl-C skips that.";
    await evidence.sendPair(doubtful, askerOf(recorded));
  }
  const misses = cacheMissesAmong(
    requests.map(({ line, tokens }, at) => {
      const miss = served[at] && evidence.missOf(served[at]);
      return {
        missed: miss?.cache_missed_tokens ?? Number.NaN,
        cause: miss?.cache_miss_cause ?? null,
        message: miss?.changed_message ?? Number.NaN,
        token: miss?.changed_token ?? Number.NaN,
        computed: tokens - (line.cached_tokens ?? 0),
        prefillS: (line.server_prefill_ms ?? Number.NaN) / 1000,
        waitS: (line.t_first_token ?? Number.NaN) - line.t_send,
      };
    }),
  );
  if (misses) yield missSentence(misses, { backend, isReplayed: false });
  else if (served.some(Boolean)) yield uncountedSentence(backend);
}

/** The shares are of the requests that the server counted, if it counted any, so that they compare. */
function ceilingSentence(all: LinkedRequest[]): string {
  const counted = all.filter(({ line }) => line.prompt_tokens);
  const requests = counted.length > 0 ? counted : all;
  const shareOf = (read: (request: LinkedRequest) => number): string =>
    percent(sumOf(requests, read) / sumOf(requests, ({ tokens }) => tokens));
  const keptReply = ({ recurrence: own }: LinkedRequest): number =>
    own?.changed === 0 && !own.isReplyChanged ? own.reply : 0;
  // Hashes place a change only to the block, and a perfect cache would have served whatever this one did.
  const sharedBy = (request: LinkedRequest): number =>
    Math.max(request.shared, (request.line.cached_tokens ?? 0) - keptReply(request));
  const ceiling = shareOf(sharedBy);
  const withReplies = shareOf((request) => sharedBy(request) + keptReply(request));
  const sentence = `The cache's ceiling is ${ceiling} of the prompt tokens${withReplies === ceiling ? "" : `, or ${withReplies} with the replies that came back`}.`;
  if (!countsCached(requests.map(({ line }) => line))) return sentence;
  const wasWarm = 2 * Number(all[0]?.line.cached_tokens) > Number(all[0]?.tokens);
  return `${sentence} The server served ${shareOf(({ line }) => line.cached_tokens ?? 0)}${wasWarm ? ", and held some of that from before the recording" : ""}.`;
}

/** What a recording holds, in lines for a person. */
export async function* describeRecording(
  recorded: Recorded,
  onWarning: (message: string) => void,
): AsyncIterable<string> {
  const { out, backend, target, model } = recorded;
  let lines: RecordingLine[] = [];
  for await (const [, rows] of rowGroups(out, [recording], onWarning)) lines = recordedLines(rows);
  const requests = linkRequests(lines);
  const left = lines.length - requests.length;
  const leftOut =
    left > 0 &&
    `${plural(left, "more request")} will not be replayed: no output came, or the prompt could not be seen, as with previous_response_id.`;
  if (requests.length === 0) return yield leftOut || "No request that generates came through.";

  const sessions = groupBy(requests, ({ session }) => session);
  const estimated = requests.filter(({ line }) => !line.prompt_tokens);
  const live = peakOverlap(
    [...sessions.keys()],
    (at) => sessions[at]?.[0].line.t_send as number,
    (at) => maxOf(sessions[at] ?? [], ({ line }) => line.t_end),
  );
  const [api = "chat"] = bestBy(tally(requests.map(({ line }) => line.api)), ([, count]) => count) ?? [];
  const command = [
    ["streambench", "run", "--backend", backend, "--url", target],
    model ? ["--model", model] : [],
    api === "chat" ? [] : ["--endpoint", api],
    ["--sessions-file", out, "--concurrency", String(live)],
  ].flat();
  yield* [
    `${plural(sessions.length, "session")} with ${plural(requests.length, "request")}: ${numeral(sumOf(requests, ({ tokens }) => tokens))} tokens in and ${numeral(sumOf(requests, ({ line }) => Number(line.completion_tokens)))} out.`,
    estimated.length > 0 &&
      `The server counted no tokens for ${numeral(estimated.length)} of them, so those are estimates. ${estimated.some(({ line }) => line.ok) ? "Have the client ask for usage (stream_options.include_usage)" : "They were cut off"}.`,
    leftOut,
    ceilingSentence(requests),
    `To replay it: ${joinCommand(command)}`,
  ].filter((line) => typeof line === "string");
  yield* explainMisses(requests, lines, recorded);
}
