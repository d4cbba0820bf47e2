import type { HookScope } from "../host/hooks.js";
import { type Cell, isManaged, type Settings } from "../plan/cell.js";
import { passKey } from "../plan/fidelity.js";
import { serverKey, sizingKey } from "../plan/keys.js";
import type { PlannedRound } from "../plan/order.js";
import type { ServerKind } from "../send/server-kind.js";
import { isWarm } from "../server/warmth.js";
import { groupBy, keyOf, unique } from "../util/collections.js";
import { canonicalJson } from "../util/text.js";
import { isOnThisMachine } from "../util/url.js";
import type { OwedPass } from "./score-step.js";
import { AT_REST, after, type State, type Step } from "./state.js";

export type BackendOf = (settings: Settings) => Pick<ServerKind, "unload">;

/** The steps so far, and the state to which they lead. */
class StepList {
  readonly steps: Step[] = [];

  constructor(public state: State) {}

  add(step: Step): void {
    this.steps.push(step);
    this.state = after(this.state, step);
  }

  enter(scope: HookScope, cell: Cell, repeat?: number): void {
    const { hooks } = cell.settings;
    if (hooks[`before_${scope}`] || hooks[`after_${scope}`])
      this.add({ kind: "before", scope, cell, repeat });
  }

  leave(scope: HookScope): void {
    for (const open of this.state.scopes.toReversed())
      if (open.scope === scope) this.add({ kind: "after", scope, cell: open.cell });
  }

  stop(): void {
    if (this.state.server) this.add({ kind: "stop", cell: this.state.server });
  }

  unload(
    backendOf: BackendOf,
    cell = this.state.model,
    reason: "other model" | "other server" = "other model",
  ): void {
    if (cell && backendOf(cell.settings).unload) this.add({ kind: "unload", cell, reason });
  }

  /** Leads to the cell's arm, with its server up and its cap set. */
  arrive(cell: Cell, backendOf: BackendOf): void {
    const { settings } = cell;
    const { server, scopes, waiting } = this.state;
    const isOwn = (other: Cell | null): boolean =>
      !!other && serverKey(other.settings) === serverKey(settings);
    const isSameArm = scopes.some((open) => open.scope === "arm" && open.cell.settings.arm === settings.arm);
    const staysUp = !!server && !isManaged(server.settings);
    if (!isOwn(server) && !staysUp) this.unload(backendOf);
    for (const { model: loaded } of [this.state, ...waiting.values()]) {
      if (!loaded) continue;
      if (isOwn(loaded) && loaded.settings.model !== settings.model) this.unload(backendOf, loaded);
      if (!isOwn(loaded) && mayShareCard(loaded.settings, settings))
        this.unload(backendOf, loaded, "other server");
    }
    if (!isSameArm) this.leave("arm");
    if (server && !isOwn(server)) this.add({ kind: staysUp ? "leave" : "stop", cell: server });
    if (!isSameArm) this.enter("arm", cell);
    if (!isOwn(server)) this.add({ kind: waiting.has(serverKey(settings)) ? "return" : "start", cell });
    if (this.state.mayHaveRestarted) this.add({ kind: "wait", cell });
    const { model } = this.state;
    const isSameModel = model?.settings.model === settings.model;
    // Of the backends that reach one model, the one that can unload it is the one to remember.
    const mayUnload = backendOf(settings).unload && model && !backendOf(model.settings).unload;
    if (!isSameModel || mayUnload) this.add({ kind: "identify", cell });
    // After the server is up: while none runs, the driver may unload and forget the cap.
    const { gpusSetFor: from, mayHaveLostCap: mayBeLost } = this.state;
    const isSet = from?.arm === settings.arm && !mayBeLost;
    if (setsGpu(settings) ? !isSet : from && setsGpu(from)) this.add({ kind: "cap", cell, from, mayBeLost });
  }

  /** The others wait for the reference, whose text they are asked about. */
  score(cell: Cell, kind: "score" | "tryScore" = "score"): void {
    const { unscored } = this.state;
    const pass = unscored.find((owed) => passKey(owed.cell.settings) === passKey(cell.settings));
    const mustWait = kind === "score" && unscored.some((owed) => owed.isReference && owed !== pass);
    if (pass && !mustWait) this.add({ kind, cell, pass });
  }

  size(cell: Cell): void {
    const { settings } = cell;
    const hasQuestions = settings.backend !== "speech" || settings.reply_cache === null;
    if (hasQuestions && !this.state.sized.has(sizingKey(settings))) this.add({ kind: "size", cell });
  }
}

/** Unless the two are known to be on different machines, or on different cards. */
function mayShareCard(a: Settings, b: Settings): boolean {
  const hostOf = ({ url }: Settings): string =>
    url === null || isOnThisMachine(url) ? "" : new URL(url).hostname;
  // One machine may go by two names in urls.
  const isOneMachine =
    hostOf(a) === hostOf(b) || (!!a.server_host && keyOf(a.server_host) === keyOf(b.server_host));
  // An index and a UUID may name one card.
  const areNamedAlike =
    unique([...(a.gpu ?? []), ...(b.gpu ?? [])].map((card) => /^\d+$/.test(card))).length === 1;
  const areApart = a.gpu && b.gpu && areNamedAlike && !a.gpu.some((card) => b.gpu?.includes(card));
  return isOneMachine && !areApart;
}

const setsGpu = ({ power_cap_w, clock_mhz }: Settings): boolean => (power_cap_w ?? clock_mhz) !== null;

function listed(state: State, write: (list: StepList) => void): Step[] {
  const list = new StepList(state);
  write(list);
  return list.steps;
}

/** All that one round needs, in the order that keeps a warm round warm and a cold one cold. */
export const stepsFor = (state: State, round: PlannedRound, backendOf: BackendOf): Step[] =>
  listed(state, (list) => {
    const { cell, repeat, turn } = round;
    const { settings } = cell;
    const isCold = settings.warm_state === "cold";
    // One turn may end, and the next begin, with the same server.
    if (turn !== null && (state.turn ?? turn) !== turn) {
      list.unload(backendOf);
      list.leave("arm");
      list.stop();
    }
    list.arrive(cell, backendOf);
    list.size(cell);
    list.score(cell);
    if (!list.state.introduced.has(settings.arm)) {
      if (settings.probe) list.add({ kind: "probe", cell });
      list.add({ kind: "idle", cell });
    }
    if (isCold && backendOf(settings).unload) list.add({ kind: "unload", cell, reason: "cold round" });
    else if (isCold) list.stop();
    list.enter("round", cell, repeat);
    list.arrive(cell, backendOf);
    const { warmth, madeRoom } = list.state;
    // Even under warmup: 0, a load that we caused must not be timed.
    if (!isCold && (settings.warmup > 0 || madeRoom) && !isWarm(warmth, settings))
      list.add({ kind: "warm", cell });
    if (settings.cooldown_c !== null) list.add({ kind: "cool", cell });
    list.add({ kind: "measure", ...round });
    list.leave("round");
  });

/** For `check`: as far as the cell's cap, and then one stream unless its request has been tried. */
export const stepsToTry = (state: State, cell: Cell, isTried: boolean, backendOf: BackendOf): Step[] =>
  listed(state, (list) => {
    list.arrive(cell, backendOf);
    if (!isTried) {
      list.size(cell);
      list.add({ kind: "try", cell });
    }
    list.score(cell, "tryScore");
  });

/** For a model whose rounds did not bring it its pass, as when `fidelity` is added to a finished run. */
export const stepsToScore = (state: State, cell: Cell, backendOf: BackendOf): Step[] =>
  listed(state, (list) => {
    list.arrive(cell, backendOf);
    list.score(cell);
  });

export const stepsToUnload = (state: State, backendOf: BackendOf): Step[] =>
  listed(state, (list) => {
    for (const { model } of [state, ...state.waiting.values()]) list.unload(backendOf, model);
  });
export const stepsToStop = (state: State): Step[] => listed(state, (list) => list.stop());
export const stepsToLeaveRound = (state: State): Step[] => listed(state, (list) => list.leave("round"));

/** Each distinct pair of run hooks runs once. */
export const openingSteps = (cells: Cell[]): Step[] =>
  listed(AT_REST, (list) => {
    const pairOf = ({ settings: { hooks } }: Cell): string =>
      canonicalJson([hooks.before_run, hooks.after_run]);
    for (const [cell] of groupBy(cells, pairOf)) list.enter("run", cell);
  });

/** Puts the machine back, from wherever a launch has got to. */
export const closingSteps = (state: State, cells: Cell[]): Step[] =>
  listed(state, (list) => {
    const cell = cells.find(({ settings }) => setsGpu(settings));
    list.leave("round");
    // Before the slow steps, in case the next signal is a kill.
    if (cell) list.add({ kind: "restore", cell });
    list.leave("arm");
    list.stop();
    // The driver may have unloaded with the server, and taken the limit with it.
    if (cell && state.server && isManaged(state.server.settings)) list.add({ kind: "restore", cell });
    list.leave("run");
  });

/** The steps of a launch in which nothing goes wrong. */
export function* plannedSteps(
  rounds: PlannedRound[],
  backendOf: BackendOf,
  unscored: OwedPass[] = [],
): Generator<Step> {
  const cells = cellsOf([...rounds, ...unscored]);
  let state: State = { ...AT_REST, unscored };
  function* follow(steps: Step[]): Generator<Step> {
    state = steps.reduce(after, state);
    yield* steps;
  }
  yield* follow(openingSteps(cells));
  for (const round of rounds) yield* follow(stepsFor(state, round, backendOf));
  for (const { cell } of state.unscored) yield* follow(stepsToScore(state, cell, backendOf));
  yield* closingSteps(state, cells);
}

export const cellsOf = (rounds: readonly { cell: Cell }[]): Cell[] => unique(rounds.map(({ cell }) => cell));
