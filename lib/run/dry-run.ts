import { join as joinCommand } from "shlex";
import { smiCommands } from "../host/gpu/nvidia-smi.js";
import { isManaged, isSimulated, roundSize, type Settings } from "../plan/cell.js";
import { serverKey } from "../plan/keys.js";
import type { PlannedRound } from "../plan/order.js";
import type { HookName } from "../schema/settings.js";
import { locateFolder } from "../store/locate.js";
import { plural } from "../util/text.js";
import { showUrl } from "../util/url.js";
import type { PlanOptions, RunConfig } from "./options.js";
import { readStanding } from "./pending.js";
import { runHookOwners } from "./preflight.js";
import { type Prepared, prepare } from "./prepare.js";

/** What a run would do, in order, a step a line. It starts, writes and asks nothing. */
export function dryRun(config: RunConfig, options: PlanOptions): string[] {
  const prepared = prepare(config, options);
  const { pending, planned, identity, earlier } = readStanding(
    prepared,
    options,
    locateFolder(prepared, options),
  );
  const script = new Script(prepared);
  script.write(pending);

  const cells = new Set(pending.map(({ cell }) => cell));
  const arms = new Set(pending.map(({ cell }) => cell.settings.arm));
  const sizes = pending.map(({ cell }) => roundSize(cell.settings));
  const timed = sizes.filter((size) => size === null).length;
  const streams = plural(
    sizes.reduce<number>((sum, size) => sum + (size ?? 0), 0),
    "stream",
  );
  const isSeedFixed =
    earlier || prepared.shard || prepared.plan.planSeed !== null || prepared.plan.order === "listed";
  return [
    ...script.lines,
    "",
    `${plural(arms.size, "arm")}, ${plural(cells.size, "cell")}, ${plural(pending.length, "round")}, ` +
      `${streams}${timed > 0 ? ` and those of ${plural(timed, "timed round")}` : ""}, ${plural(script.starts, "server start")}.`,
    "Warm-ups, probes and prompt sizing come on top.",
    ...(earlier ? [`${planned - pending.length} of ${plural(planned, "round")} are already done.`] : []),
    ...(isSeedFixed ? [] : [`A run draws another order, unless you add --plan-seed ${identity.plan_seed}.`]),
  ];
}

class Script {
  readonly lines: string[] = [];
  starts = 0;

  constructor(private readonly prepared: Prepared) {}

  write(rounds: PlannedRound[]): void {
    const owners = runHookOwners(rounds.map(({ cell }) => cell));
    for (const settings of owners) this.hook(settings, "before_run");
    let previous: Settings | undefined;
    for (const [index, { cell, repeat }] of rounds.entries()) {
      this.leave(previous, cell.settings);
      this.enter(previous, cell.settings);
      this.step("round", `${index + 1}: ${cell.settings.arm}  ${cell.key}  repeat ${repeat}`);
      this.hook(cell.settings, "after_round");
      previous = cell.settings;
    }
    if (rounds.some(({ cell }) => cell.settings.power_cap_w ?? cell.settings.clock_mhz))
      this.step("gpu", "restore what was set before the run");
    this.leave(previous, undefined);
    for (const settings of owners.reverse()) this.hook(settings, "after_run");
  }

  private leave(from: Settings | undefined, to: Settings | undefined): void {
    if (!from) return;
    const leavesServer = !to || serverKey(to) !== serverKey(from);
    if (to && (leavesServer || to.model !== from.model) && this.unloads(from))
      this.step("unload", String(from.model));
    if (to?.arm !== from.arm) this.hook(from, "after_arm");
    if (leavesServer) this.stop(from);
  }

  private enter(from: Settings | undefined, to: Settings): void {
    if (from?.arm !== to.arm) this.hook(to, "before_arm");
    const isNewServer = !from || serverKey(from) !== serverKey(to);
    if (isNewServer) this.start(to);
    if (isNewServer || from.arm !== to.arm) this.setGpu(from, to);
    const restarts = to.warm_state === "cold" && !this.unloads(to);
    if (restarts) this.stop(to);
    else if (to.warm_state === "cold") this.step("unload", String(to.model));
    this.hook(to, "before_round");
    if (restarts) this.start(to);
  }

  private start(settings: Settings): void {
    const { server, url } = settings;
    if (isManaged(settings)) this.starts++;
    const env = Object.entries(server?.env ?? {}).map(([name, value]) => `${name}=${value}`);
    if (server) this.command("start", [...env, ...server.command]);
    else if (url) this.step("server", `use ${showUrl(url)}`);
    else this.step("start", "the built-in simulator");
  }

  private stop(settings: Settings): void {
    if (settings.server?.stop) this.command("stop", settings.server.stop);
    if (isManaged(settings)) this.step("stop", "the server's process group");
  }

  private setGpu(from: Settings | undefined, settings: Settings): void {
    const { nvidia_smi, gpu, power_cap_w, clock_mhz } = settings;
    const smi = isSimulated(settings) && !nvidia_smi ? ["simulated-nvidia-smi"] : smiCommands(nvidia_smi).set;
    for (const card of gpu ?? ["GPU"]) {
      if (power_cap_w !== null) this.command("cap", [...smi, "-i", card, "-pl", String(power_cap_w)]);
      if (clock_mhz !== null)
        this.command("clock", [...smi, "-i", card, "-lgc", `${clock_mhz},${clock_mhz}`]);
    }
    if (from?.power_cap_w && power_cap_w === null) this.step("cap", "back to the limit at the start");
    if (from?.clock_mhz && clock_mhz === null) this.step("clock", "unlock");
  }

  private unloads(settings: Settings): boolean {
    return this.prepared.backendOf(settings).unload !== undefined;
  }

  private hook({ hooks }: Settings, name: HookName): void {
    const argv = hooks[name];
    if (argv) this.command(name, argv);
  }

  private command(label: string, argv: string[]): void {
    this.step(label, joinCommand(this.prepared.secrets.hideCommand(argv)));
  }

  private step(label: string, text: string): void {
    this.lines.push(`${label.padEnd(6)} ${this.prepared.secrets.scrub(text)}`);
  }
}
