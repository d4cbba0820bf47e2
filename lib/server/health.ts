import { isListening } from "../host/ports.js";
import type { Target } from "../send/client.js";
import { GiveUp } from "../send/setbacks.js";
import { showUrl } from "../util/url.js";
import { waitUntil } from "../util/wait.js";

/** Long enough for a dying server to finish dying, and for a busy one to answer. */
const GRACE_S = 2;
const NOT_IMPLEMENTED = 501;

/** Asks in a way that generates nothing. A 404 or a 401 is an answer too. */
export async function isHealthy(target: Target): Promise<boolean> {
  const status = await target.control.status(target.backend.healthPath ?? "/").catch(() => null);
  return status !== null && (status < 500 || status === NOT_IMPLEMENTED);
}

/** Watches a server that may have no working health check at all. */
export class Health {
  private constructor(
    private readonly target: Target,
    private readonly hasCheck: boolean,
  ) {}

  static ofReady(target: Target): Health {
    return new Health(target, true);
  }

  /** First contact with a server that is not ours. */
  static async reach(target: Target): Promise<Health> {
    const link = await target.connect();
    target.links.closeAll();
    if (!("kind" in link)) return new Health(target, await isHealthy(target));
    const { backend, url } = target.settings;
    throw new GiveUp(
      "arm",
      `no ${backend} server answers at ${showUrl(url)} (${link.message}). Start it, or set url.`,
    );
  }

  isUp(): Promise<boolean> {
    return this.hasCheck ? isHealthy(this.target) : isListening(this.target.settings.url);
  }

  async isLost(signal: AbortSignal): Promise<boolean> {
    return !(await waitUntil(() => this.isUp(), GRACE_S, signal));
  }
}
