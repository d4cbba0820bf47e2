import type { HookScope } from "../host/hooks.js";
import type { Cell, Settings } from "../plan/cell.js";
import { sizingKey } from "../plan/keys.js";
import { afterOtherPrompts, afterServing, COLD, type Warmth } from "../server/warmth.js";
import type { OwedPass } from "./score-step.js";
import type { Step } from "./steps.js";

/** What a launch has set up so far. It is a value, so a dry run and an estimate can follow it without acting. */
export interface State {
  /** The cells whose hooks have been entered and not left, outermost first. */
  readonly scopes: readonly { scope: HookScope; cell: Cell }[];
  /** The cell for which the server in use was started or reached. */
  readonly server: Cell | null;
  /** The cell whose model that server was last asked for. */
  readonly model: Cell | null;
  /** Under `server_starts`, the turn that this start of it has served. */
  readonly turn: number | null;
  readonly warmth: Warmth;
  /** A hook has run since the server was seen ready. */
  readonly mayHaveRestarted: boolean;
  /** The arm for which the GPUs were last set. */
  readonly gpusSetFor: Settings | null;
  /** A server has come or gone since then, and the driver may have unloaded with it. */
  readonly mayHaveLostCap: boolean;
  /** By `sizingKey`. */
  readonly sized: ReadonlySet<string>;
  /** Arms that have had their probes and their idle baseline. */
  readonly introduced: ReadonlySet<string>;
  readonly unscored: readonly OwedPass[];
}

export const AT_REST: State = {
  scopes: [],
  server: null,
  model: null,
  turn: null,
  warmth: COLD,
  mayHaveRestarted: false,
  gpusSetFor: null,
  mayHaveLostCap: false,
  sized: new Set(),
  introduced: new Set(),
  unscored: [],
};

export const after = (state: State, step: Step): State => ({ ...state, ...changeOf(state, step) });

function changeOf(
  { scopes, turn, warmth, mayHaveRestarted, sized, introduced, unscored }: State,
  step: Step,
): Partial<State> {
  const { cell } = step;
  const { settings } = cell;
  const ready = { warmth: COLD, mayHaveRestarted: false, mayHaveLostCap: true };
  switch (step.kind) {
    case "before":
    case "after":
      return {
        scopes: step.kind === "before" ? [...scopes, step] : scopes.slice(0, -1),
        mayHaveRestarted: mayHaveRestarted || !!settings.hooks[`${step.kind}_${step.scope}`],
      };
    case "start":
      return { ...ready, server: cell };
    case "wait":
      return ready;
    case "stop":
      return { server: null, model: null, turn: null };
    case "identify":
      return { model: cell };
    case "unload":
      return step.isForColdRound ? { warmth: COLD } : { warmth: COLD, model: null, mayHaveLostCap: true };
    case "cap":
      return { gpusSetFor: settings, mayHaveLostCap: false };
    case "size":
      return { warmth: afterOtherPrompts(warmth, settings), sized: new Set(sized).add(sizingKey(settings)) };
    case "probe":
    case "try":
      return { warmth: afterOtherPrompts(warmth, settings) };
    case "score":
    case "tryScore":
      return {
        warmth: afterOtherPrompts(warmth, settings),
        unscored: unscored.filter((pass) => pass !== step.pass),
      };
    case "idle":
      return { introduced: new Set(introduced).add(settings.arm) };
    case "warm":
    case "measure":
      return {
        warmth: settings.warm_state === "cold" ? COLD : afterServing(warmth, settings),
        turn: (step.kind === "measure" ? step.turn : null) ?? turn,
      };
    case "cool":
    case "restore":
      return {};
  }
}
