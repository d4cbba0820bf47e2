import { z } from "zod";
import { flag, float, integer, launchFields, text } from "./fields.js";

/** Raise it with any change to the text that streambench puts into prompts. */
export const TEXT_VERSION = 2;

/** A line of `rounds.jsonl`. It is written after the round's stream lines are synced, and commits them. */
export const roundLineSchema = z.object({
  ...launchFields,
  round_id: text("Joins the round's stream lines"),
  arm: text("The arm"),
  cell: text("The workload"),
  repeat: integer("Counts a cell's rounds from 0"),
  started_at: text("ISO wall time of t_start"),
  t_start: float("Monotonic seconds: the first send"),
  t_end: float("Monotonic seconds: the last token or failure, or the deadline of a file's sessions"),
  streams: integer("Lines that the round wrote"),
  ok: integer("Of those, the ones that succeeded"),
  failed: integer("Of those, the ones that failed"),
  server_lost: flag("The server stopped answering during the round, so a resumed run redoes it"),
  interleave_id: text("Arms that share it took turns within each repeat, so their repeats pair").nullable(),
  server_start_id: text("One start of a managed server; null when the server is not ours").nullable(),
  server_start_ms: float("From spawn to ready, on the first round after that start").nullable(),
  gpu_uuids: text("The arm's GPUs, joined by commas; null when unknown").nullable(),
  gpu_other_processes: text(
    "Processes on those GPUs that are not the server's; null when none is known",
  ).nullable(),
  model_gpu_share: float("The share of the model in GPU memory, 0 to 1, where the server tells").nullable(),
  loop_lag_p50_ms: float("Median lateness of the client's event loop").nullable(),
  loop_lag_p99_ms: float("99th percentile of that lateness").nullable(),
  loop_lag_max_ms: float("The worst of that lateness").nullable(),
  client_cpu_s: float("CPU time of the client, all threads and workers"),
  client_cpu_pct: float("That as a percentage of one core; with workers, the busiest one's"),
  send_spread_ms: float("First to last send of the widest wave; null under a rate").nullable(),
  send_late_p99_ms: float(
    "99th percentile of t_send − t_scheduled, over first turns; null without a rate",
  ).nullable(),
  warmup_failed: flag("The round is labelled warm, but no stream of its warm-up succeeded").optional(),
  first_prompt: integer("Where in the prompts file the round began, from 0; null without one").nullish(),
  client_paused: flag(
    "The client stood still in the round, so it does not count, and a resumed run redoes it",
  ).optional(),
  lane_idle_pct: float(
    "Share of a closed loop's time that its lanes lost to the client between streams; otherwise null",
  ).nullish(),
  host_cores: integer(
    "The cores that the server may use; the host fields are null unless it is on this Linux machine",
  ).nullish(),
  host_busy_cores: float("How many of them were busy, on average").nullish(),
  host_other_cores: float(
    "The part of that which was neither ours nor the server's; null if the server's process was not found",
  ).nullish(),
  host_pressure_pct: float("Share of the time in which some task waited for a core").nullish(),
  host_run_queue: integer(
    "Other tasks that wanted a core: the lesser of the counts at the round's start and end",
  ).nullish(),
  template_tokens: integer(
    "About how many tokens the server adds to a prompt without the user's system message; null if unknown",
  ).nullish(),
  requests_skipped: integer(
    "A trace's requests that did not fit the context; for a sessions_file, in the file's proportion to those sent; otherwise null",
  ).nullish(),
  sessions_skipped: integer("The sessions of a sessions_file that do not fit; only with one").optional(),
  rest_s: float(
    "Nothing was sent for so long before and after, for the power sensor's sake; null without one",
  ).nullish(),
  power_cap_w: float("The proven cap, which a resumed run must have too; null without one").nullish(),
  meter_scope: text("What the arm's meter measures; null without one").nullish(),
  reason: text("Why a search, or precision, asked for the round; null for one of the plan's own").nullish(),
  server_in_group: flag(
    "A managed server listens from the process group that is sampled; null for another server, or if unknown",
  ).nullish(),
  page_tokens: integer(
    "Output tokens by the server's metrics page, for any client; the page fields are null without one",
  ).nullish(),
  page_tokens_rounding: integer("How far that may be off, as the page prints few digits").nullish(),
  page_requests: integer("Requests whose wait the page counted").nullish(),
  page_queue_ms: float("Their mean wait before they were scheduled").nullish(),
  page_preemptions: integer("Preemptions by the page").nullish(),
  page_draft_tokens: integer("Tokens that speculation proposed, by the page").nullish(),
  page_accepted_draft_tokens: integer("The part of those that was kept").nullish(),
  counter: text(
    "What could count text: server, the model's vocabulary, an approximate one, or the named tokenizer; null if nothing",
  ).nullish(),
  prompts_checked: integer(
    "Prompts whose count was held against the counter's, in a cell's first round of a launch; otherwise null",
  ).nullish(),
  prompts_miscounted: integer("Of those, the ones that the server counted otherwise").nullish(),
  prompt_excess_tokens: integer("By how many tokens it did on average; below 0 for too few").nullish(),
  text_version: integer(
    "How generated text and the marker are made: 1 from made-up words and digits, 2 from prose; null with neither",
  ).nullish(),
  ignore_eos: flag("The server was told to go on past the answer's end").optional(),
  workers: integer(
    "The workers that sent it; only with any. The lags and lateness above are then the worst worker's",
  ).optional(),
  clock_bound_ms: float(
    "How far a stamp of a worker or of server_host may be off on the run's clock; only with one of those",
  ).optional(),
  chunks_sha256: text("Of the round's lines in chunks.jsonl; null if it wrote none").nullish(),
  texts_sha256: text("Of the round's lines in texts.jsonl; null if it wrote none").nullish(),
  sha256: text("Of the round's stream lines and the rest of this line, as they were written").optional(),
});
export type RoundLine = z.infer<typeof roundLineSchema>;

/** A round that was committed, but is still owed. */
export const isSpoilt = (round: RoundLine): boolean => round.server_lost || round.client_paused === true;
