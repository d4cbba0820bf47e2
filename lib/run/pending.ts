import { existsSync } from "node:fs";
import { cellId, idOf } from "../plan/cell.js";
import { orderRounds, type PlannedRound } from "../plan/order.js";
import type { RoundLine } from "../schema/round-line.js";
import type { RunFile } from "../schema/run-file.js";
import { readRounds } from "../store/abandon.js";
import { refuseChanges } from "../store/arm-records.js";
import { type Identity, identityOf, readRunFile } from "../store/locate.js";
import type { PlanOptions } from "./options.js";
import type { Prepared } from "./prepare.js";

/** Where a run stands, read from its folder without changing it. */
export interface Standing {
  earlier: RunFile | null;
  identity: Identity;
  /** Committed, and to be kept. */
  done: RoundLine[];
  /** Committed, but their server died, and this launch redoes them. */
  spoiled: RoundLine[];
  pending: PlannedRound[];
  /** Of this launch's cells, done or not. */
  planned: number;
}

export function readStanding(prepared: Prepared, options: PlanOptions, folder: string): Standing {
  const earlier = existsSync(folder) ? readRunFile(folder) : null;
  const rounds = earlier ? readRounds(folder) : [];
  if (earlier) refuseChanges(prepared, earlier, rounds, folder);
  const identity = identityOf(prepared, options, earlier);
  if (rounds.length === 0) identity.plan_seed = prepared.plan.planSeed ?? identity.plan_seed;

  const all = orderRounds(prepared.cells, prepared.plan.order, identity.plan_seed);
  const plannedId = ({ cell, repeat }: PlannedRound): string => `${idOf(cell)}${repeat}`;
  const lineId = ({ arm, cell, repeat }: RoundLine): string => `${cellId(arm, cell)}${repeat}`;
  const wanted = new Set(all.map(plannedId));
  const isSpoiled = (round: RoundLine): boolean => round.server_lost && wanted.has(lineId(round));
  const done = rounds.filter((round) => !isSpoiled(round));
  const doneIds = new Set(done.map(lineId));
  const pending = all.filter((round) => !doneIds.has(plannedId(round)));
  return { earlier, identity, done, spoiled: rounds.filter(isSpoiled), pending, planned: all.length };
}
