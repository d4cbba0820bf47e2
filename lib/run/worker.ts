import { Channel } from "../host/channel.js";
import { greeting, type Role, type WorkerBase, watchSilence } from "../host/worker.js";
import { now } from "../util/clock.js";

type Service = new (channel: Channel, setup: never) => object;

// Each loads on demand, so that a sampler does not pay for a sender's code.
const ROLES: Record<Role, () => Promise<Service>> = {
  sender: async () => (await import("./sending-service.js")).SendingService,
  sampler: async () => (await import("../host/telemetry/sampling-service.js")).SamplingService,
  host: async () => (await import("../host/host.js")).HostService,
};

/**
 * Makes this process a worker, until its input closes. It then ends at once, so that what it has changed is undone by
 * its guard, as after a kill. Behind a launcher, silence counts as the same.
 */
export function serve(isLaunched: boolean): Promise<never> {
  let service: object | undefined;
  const base: WorkerBase = {
    time: now,
    async takeRole(role, setup) {
      service = new (await ROLES[role]())(channel, setup as never);
    },
  };
  const channel = new Channel(process.stdin, process.stdout, (call) => (call in base ? base : service));
  // Ends what a login script may have left of a line.
  process.stdout.write("\n");
  channel.remote<{ onGreeting(own: object): void }>().onGreeting(greeting());
  if (isLaunched) watchSilence(channel, () => process.exit(1));
  return new Promise(() => process.stdin.on("close", () => process.exit()));
}
