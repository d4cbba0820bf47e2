import { join as joinCommand } from "shlex";
import { sum } from "simple-statistics";
import { withCap } from "../host/gpu/cap-commands.js";
import { smiCommands } from "../host/gpu/nvidia-smi.js";
import { generatesText, isManaged, isSimulated, roundSize, type Settings } from "../plan/cell.js";
import { readHistory } from "../store/history.js";
import { locateFolder } from "../store/locate.js";
import { unique } from "../util/collections.js";
import { plural } from "../util/text.js";
import { showUrl } from "../util/url.js";
import { loadPlan } from "./load-plan.js";
import type { PlanOptions, RunConfig } from "./options.js";
import type { ScheduleOf } from "./schedule.js";
import { owedPasses } from "./score-step.js";
import type { Step } from "./state.js";
import { cellsOf, plannedSteps } from "./steps.js";

/** A label, and words or a command. */
type Said = [label: string, what: string | string[]];

export async function dryRun(
  config: RunConfig,
  options: PlanOptions,
  scheduleOf: ScheduleOf,
): Promise<string[]> {
  const loaded = await loadPlan(config, options);
  const { plan, shard, secrets } = loaded;
  const history = readHistory(locateFolder(plan.name, shard, options), loaded);
  const schedule = scheduleOf(loaded, history);
  const { pending, total, further } = schedule;
  const lines: string[] = [];
  let [rounds, starts] = [0, 0];
  for (const step of plannedSteps(pending, loaded.backendOf, owedPasses(loaded, history))) {
    if (step.kind === "measure") rounds++;
    if (step.kind === "start" && isManaged(step.cell.settings)) starts++;
    for (const [label, what] of describe(step, rounds)) {
      const text = typeof what === "string" ? what : joinCommand(secrets.hideCommand(what));
      lines.push(`${label.padEnd(6)} ${secrets.scrub(text)}`);
    }
  }

  const cells = cellsOf(pending);
  const arms = new Set(cells.map(({ settings }) => settings.arm));
  const sizes = pending.flatMap(({ cell: { settings } }) => {
    const { turns, requests, prompts_file, sessions_file } = settings;
    if (requests) return requests;
    const sessions = loaded.traceOf(settings)?.requests ?? roundSize(settings);
    // A file's conversations may end early.
    return sessions === null || (turns && (prompts_file ?? sessions_file))
      ? []
      : sessions * Number(turns ?? 1);
  });
  const timed =
    rounds > sizes.length
      ? ` and those of ${plural(rounds - sizes.length, cells.some(({ settings }) => settings.turns) ? "more round" : "timed round")}`
      : "";
  const streams = sizes.length === 0 && timed ? "" : `${plural(sum(sizes), "stream")}${timed}, `;
  const isSeedFixed = history.earlier || shard || plan.planSeed !== null || plan.order === "listed";
  return [
    ...lines,
    "",
    `${plural(arms.size, "arm")}, ${plural(cells.length, "cell")}, ${plural(rounds, "round")}, ` +
      `${streams}${plural(starts, "server start")}.`,
    ...schedule.questions(),
    ...unique(
      cells.flatMap(({ settings }) => placesOf(settings, (argv) => joinCommand(secrets.hideCommand(argv)))),
    ),
    ...(further.size > 0
      ? [
          `The steps above are those that are known now. At most ${plural(rounds + sum([...further.values()]), "round")} will run.`,
        ]
      : []),
    "The streams of warm-ups, probes and prompt sizing come on top.",
    ...(cells.some(({ settings }) => typeof settings.power_cap_w === "string")
      ? ["A cap such as 70% or auto1 is set in watts, which follow from the card's limits."]
      : []),
    ...(history.earlier ? [`${total - rounds} of ${plural(total, "round")} are already done.`] : []),
    ...(isSeedFixed ? [] : [`A run draws another order, unless you add --plan-seed ${history.plan_seed}.`]),
  ];
}

function placesOf({ arm, workers, server_host }: Settings, shown: (argv: string[]) => string): string[] {
  const launchers = unique(workers?.map(shown) ?? []).filter(Boolean);
  return [
    workers &&
      `The load is sent by ${plural(workers.length, "worker")}${launchers.length > 0 ? `, through: ${launchers.join("; ")}` : ""}.`,
    server_host && `The server, caps and readings of ${arm} are behind: ${shown(server_host)}.`,
  ].filter((line) => line !== null);
}

function describe(step: Step, roundNumber: number): Said[] {
  const { key, settings } = step.cell;
  const { arm, model, server, url, prompt_length } = settings;
  switch (step.kind) {
    case "before":
    case "after": {
      const name = `${step.kind}_${step.scope}` as const;
      return settings.hooks[name] ? [[name, settings.hooks[name]]] : [];
    }
    case "start":
      if (server)
        return [["start", [...Object.entries(server.env).map((pair) => pair.join("=")), ...server.command]]];
      return [url ? ["server", `use ${showUrl(url)}`] : ["start", "the built-in simulator"]];
    case "stop": {
      const command: Said[] = server?.stop ? [["stop", server.stop]] : [];
      return isManaged(settings) ? [...command, ["stop", "the server's process group"]] : [];
    }
    case "leave":
    case "return":
      return [];
    case "wait":
      return [["wait", "until the server answers after the hook"]];
    case "identify":
      return [["ask", `what the server says of ${model ?? "its model"}`]];
    case "unload":
      return [["unload", String(model)]];
    case "cap":
      return describeCap(settings, step.from);
    case "restore":
      return [["gpu", "restore what was set before the run"]];
    case "size":
      if (settings.backend === "speech") return [["ask", `whether the server of ${arm} caches its replies`]];
      if (!generatesText(settings)) return [];
      return [["size", `the prompts of ${arm}${prompt_length ? `, to ${prompt_length} tokens` : ""}`]];
    case "probe":
      return [["probe", arm]];
    case "idle":
      return [
        ["idle", `sample the draw of ${arm}, if it has a GPU`],
        ...(settings.meter ? [["meter", settings.meter.command] as Said] : []),
      ];
    case "score":
    case "tryScore": {
      const { isReference, requests } = step.pass;
      const role = isReference ? "as the reference for fidelity, twice" : "for fidelity";
      return [["score", `${arm} ${role}: ${plural(requests, "request")} of one token`]];
    }
    case "cool":
      return [["cool", `to ${settings.cooldown_c} °C`]];
    case "warm":
    case "try":
      return [[step.kind, `${arm}  ${key}`]];
    case "measure":
      return [["round", `${roundNumber}: ${arm}  ${key}  repeat ${step.repeat}`]];
  }
}

function describeCap(settings: Settings, from: Settings | null): Said[] {
  const { nvidia_smi, gpu, power_cap_w, clock_mhz, cap_commands } = settings;
  const smi = isSimulated(settings) && !nvidia_smi ? ["simulated-nvidia-smi"] : smiCommands(nvidia_smi).set;
  const said: Said[] = [];
  if (cap_commands && power_cap_w !== null) said.push(["cap", withCap(cap_commands.set, power_cap_w)]);
  for (const card of cap_commands ? [] : (gpu ?? ["GPU"])) {
    if (power_cap_w !== null) said.push(["cap", [...smi, "-i", card, "-pl", String(power_cap_w)]]);
    if (clock_mhz !== null) said.push(["clock", [...smi, "-i", card, "-lgc", `${clock_mhz},${clock_mhz}`]]);
  }
  if (from?.power_cap_w && power_cap_w === null) said.push(["cap", "back to the limit at the start"]);
  if (from?.clock_mhz && clock_mhz === null) said.push(["clock", "unlock"]);
  return said;
}
