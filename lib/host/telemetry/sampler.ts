import type { Log } from "../../util/log.js";
import { waitUntil } from "../../util/wait.js";
import type { JournalKeeper } from "../cleanup/journal-keeper.js";
import { Worker } from "../worker.js";
import type { SamplingService } from "./sampling-service.js";
import type { News, Sample } from "./source.js";
import type { SamplerListener, SourceName, Watch } from "./sources.js";

const BASELINE_SAMPLES = 3;
const BASELINE_TIMEOUT_S = 4;
/** The process has to start, and perhaps to connect over ssh. */
const FIRST_SAMPLE_TIMEOUT_S = 20;

/** The runner's handle on the sampler, a separate process because each spawn would block the runner's clock for milliseconds. */
export class Sampler {
  private worker: Worker<SamplingService> | undefined;
  /** Also those that died, whose queries may live on. */
  private readonly started: Worker<SamplingService>[] = [];
  private watching: Omit<Watch, "idle"> = { hz: 0 };
  private baselines = new Map<SourceName, { taken: number; failures: string[] }>();
  private holdsCards = false;
  /** What it watched when it let go of the cards. */
  private beforeLettingGo: Sampler["watching"] | undefined;
  private readonly warnedOf = new Set<SourceName>();

  constructor(
    private readonly onSamples: (samples: Sample[]) => void,
    private readonly journal: JournalKeeper,
    private readonly log: Log,
  ) {}

  get group(): number | undefined {
    return this.worker?.child.leader.pid;
  }

  /** A sample that fails changes nothing about this. */
  get watchesGpus(): boolean {
    return !!this.watching.gpus;
  }

  /** Call it before each round. That is when a sampler that has died is started again, as in a round it would delay stamps. */
  watch({ hz, ...subjects }: Omit<Watch, "idle">): void {
    this.watching = hz > 0 ? { hz, ...subjects } : { hz };
    if (hz > 0 && Object.values(subjects).some(Boolean)) this.worker ??= this.start();
    this.send(false);
  }

  /** Marks a few samples as the idle baseline. A sampler that gives none costs a short wait. Resolves to why a meter gave none. */
  async takeBaseline(signal: AbortSignal): Promise<string | null> {
    this.worker ??= this.start();
    const watched = (["gpus", "meter"] as const).filter((name) => this.watching[name]);
    this.baselines = new Map(watched.map((name) => [name, { taken: 0, failures: [] }]));
    const has = (count: number) => (): boolean =>
      !this.worker ||
      [...this.baselines.values()].every(({ taken, failures }) => Math.max(taken, failures.length) >= count);
    this.send(true);
    await waitUntil(has(1), FIRST_SAMPLE_TIMEOUT_S, signal);
    await waitUntil(has(BASELINE_SAMPLES), BASELINE_TIMEOUT_S, signal);
    this.send(false);
    const meter = this.baselines.get("meter");
    this.baselines.clear();
    const isBroken = meter && this.worker && (meter.taken === 0 || meter.failures.length >= BASELINE_SAMPLES);
    return isBroken ? (meter.failures.at(-1) ?? "the meter printed nothing") : null;
  }

  /** Has NVML let go of the cards. */
  async letGo(): Promise<void> {
    if (!this.holdsCards) return;
    this.beforeLettingGo = this.watching;
    this.watch({ ...this.watching, gpus: null });
    await waitUntil(() => !this.holdsCards, BASELINE_TIMEOUT_S);
  }

  async takeHold(): Promise<void> {
    const watching = this.beforeLettingGo;
    this.beforeLettingGo = undefined;
    if (!watching) return;
    this.watch(watching);
    // The next round's energy needs the readings before it.
    await waitUntil(() => this.holdsCards || !watching.gpus, BASELINE_TIMEOUT_S);
  }

  async stop(): Promise<void> {
    [this.worker, this.holdsCards] = [undefined, false];
    for (const worker of this.started.splice(0)) await worker.stop();
  }

  private send(idle: boolean): void {
    const [{ worker }, watch] = [this, { ...this.watching, idle }];
    worker?.ready.then(
      () => worker.service.onWatch(watch),
      () => {},
    );
  }

  private start(): Worker<SamplingService> {
    const worker = new Worker<SamplingService>(
      "The sampler",
      [],
      ["sampler", null],
      this.journal.track(),
      (lost) => {
        [this.worker, this.holdsCards] = [undefined, false];
        this.log.warn(`${lost.message}. There is no telemetry until the next round starts it again.`);
      },
    );
    worker.listener = {
      onSamples: (of, samples) => {
        const baseline = samples[0]?.idle && this.baselines.get(of);
        if (baseline) baseline.taken++;
        this.onSamples(samples);
      },
      onNews: (of, news) => this.hear(of, news),
    } satisfies SamplerListener;
    this.started.push(worker);
    return worker;
  }

  private hear(of: SourceName, news: News): void {
    if ("note" in news) this.log[news.isWarning ? "warn" : "info"](news.note);
    else if ("holdsCards" in news) this.holdsCards = news.holdsCards;
    else {
      this.baselines.get(of)?.failures.push(news.failure);
      if (this.warnedOf.has(of)) return;
      this.warnedOf.add(of);
      this.log.warn(
        `Telemetry lost a sample: ${news.failure}. Sampling goes on, and the streams are not affected.`,
      );
    }
  }
}
