import { type PageWatch, pageControl } from "../host/telemetry/page-samples.js";
import { type Figure, type Reading, readPage } from "../protocols/server-metrics.js";
import type { RoundLine } from "../schema/round-line.js";
import { addressOf } from "../send/address.js";
import type { Client } from "../send/client.js";
import type { ServerFacts } from "../send/server-kind.js";
import { describeError } from "../util/errors.js";
import type { Log } from "../util/log.js";
import { showUrl } from "../util/url.js";
import { sleep } from "../util/wait.js";

type ServerFigures = Pick<RoundLine, Extract<keyof RoundLine, `page_${string}`>>;

/** A server may count a request a moment after its last token. */
const [SETTLING_READS, SETTLING_S] = [3, 0.1];
/** The next round waits for it. */
const [TIMEOUT_S, MAX_FAILURES] = [2, 2];

/** Where the arm's page is, if it is to be read. Its key goes only to the server that it is for. */
export function pageOf({ settings, backend, address }: Client, facts: ServerFacts): PageWatch | null {
  const { server_metrics: wanted, telemetry_hz } = settings;
  if (!wanted || telemetry_hz === 0) return null;
  const path = facts.metricsPath ?? backend.metricsPath;
  if (wanted === true) return path ? { root: address.url.href, path, headers: address.headers } : null;
  const { url, headers } = addressOf({ headers: {}, api_key_env: null, api_path: null }, wanted);
  const shared = url.origin === address.url.origin ? address.headers : {};
  return { root: url.origin, path: url.pathname + url.search, headers: { ...shared, ...headers } };
}

/** A server's metrics page, read just before and after a round. Its faults cost only these figures. */
export class MetricsPage {
  private failures = 0;

  private constructor(
    readonly place: PageWatch,
    private readonly log: Log,
    private readonly signal: AbortSignal,
  ) {}

  /** Null where no such page answers, which is worth a warning only if the user named it. */
  static async find(place: PageWatch, isNamed: boolean, log: Log, signal: AbortSignal) {
    const page = new MetricsPage(place, log, signal);
    try {
      await readPage(pageControl(place, TIMEOUT_S, signal), place.path);
      return page;
    } catch (error) {
      signal.throwIfAborted();
      const remedy = "llama-server needs --metrics, and SGLang --enable-metrics; or set server_metrics";
      log[isNamed ? "warn" : "info"](
        `No server metrics at ${page.name}: ${describeError(error)}. ${remedy}.`,
      );
      return null;
    }
  }

  /** Call it before a round. What it gives is called afterwards, with the tokens that the round's streams got. */
  async from(): Promise<(tokens: number) => Promise<ServerFigures>> {
    const before = await this.readUntil(({ requests_running }) => !requests_running);
    return async (tokens) => {
      const isCounted = ({ generated_tokens: count, rounding }: Reading): boolean =>
        count === null || count + rounding >= (before?.generated_tokens ?? 0) + tokens;
      return figuresBetween(before, before && (await this.readUntil(isCounted)));
    };
  }

  private get name(): string {
    return showUrl(this.place.root.replace(/\/?(\?.*)?$/, "") + this.place.path);
  }

  private async readUntil(isSettled: (reading: Reading) => boolean): Promise<Reading | null> {
    if (this.failures >= MAX_FAILURES) return null;
    try {
      for (let reads = 1; ; reads++) {
        const reading = await readPage(pageControl(this.place, TIMEOUT_S, this.signal), this.place.path);
        this.failures = 0;
        if (reads === SETTLING_READS || isSettled(reading)) return reading;
        await sleep(SETTLING_S, this.signal);
      }
    } catch (error) {
      if (!this.signal.aborted && ++this.failures === MAX_FAILURES)
        this.log.warn(`${this.name} is no longer read between rounds: ${describeError(error)}.`);
      return null;
    }
  }
}

/** A counter that fell, or another start time, shows a restart or another replica, so no difference holds. */
export function figuresBetween(before: Reading | null, after: Reading | null): ServerFigures {
  const gain = (figure: Figure): number => (after?.[figure] ?? Number.NaN) - (before?.[figure] ?? Number.NaN);
  const counters: Figure[] = ["generated_tokens", "preemptions", "queue_s", "queued", "drafted", "accepted"];
  const isSame = Math.abs(gain("started") || 0) < 2 && !counters.some((figure) => gain(figure) < 0);
  const known = (value: number): number | null => (isSame && Number.isFinite(value) ? value : null);
  const counted = (figure: Figure): number | null => known(Math.round(gain(figure)));
  return {
    page_tokens: counted("generated_tokens"),
    page_tokens_rounding: known(after?.rounding ?? Number.NaN),
    page_requests: counted("queued"),
    page_queue_ms: known((1000 * gain("queue_s")) / gain("queued")),
    page_preemptions: counted("preemptions"),
    page_draft_tokens: counted("drafted"),
    page_accepted_draft_tokens: counted("accepted"),
  };
}
