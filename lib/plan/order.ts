import { shuffle } from "simple-statistics";
import { groupBy, groupMap, maxOf } from "../util/collections.js";
import { seededRandom } from "../util/random.js";
import { sha256 } from "../util/text.js";
import type { Cell } from "./cell.js";
import { serverKey, turnsKey } from "./keys.js";

export type Order = "shuffled" | "listed";

export interface PlannedRound {
  cell: Cell;
  repeat: number;
  /** Shared by the arms that take turns. */
  interleaveId: string | null;
}

export const serverGroups = (cells: Cell[]): Cell[][] => groupBy(cells, (cell) => serverKey(cell.settings));

/** Every round of the plan, server by server. */
export function orderRounds(cells: Cell[], order: Order, seed: number): PlannedRound[] {
  return serverGroups(cells).flatMap((group) => {
    if (order === "listed") return [...byArm(group).values()].flat().flatMap(everyRepeat);
    return groupBy(group, (cell) => turnsKey(cell.settings)).flatMap((block) => takeTurns(block, seed));
  });
}

const byArm = (cells: Cell[]): Map<string, Cell[]> => groupMap(cells, (cell) => cell.settings.arm);

function everyRepeat(cell: Cell): PlannedRound[] {
  return Array.from({ length: cell.settings.repeats }, (_, repeat) => ({ cell, repeat, interleaveId: null }));
}

/** Each repeat visits every arm and cell once. An arm's cells stay together, which saves changes of cap. */
function takeTurns(block: Cell[], seed: number): PlannedRound[] {
  const arms = byArm(block);
  const label = sha256([...arms.keys()].join("\n")).slice(0, 12);
  const interleaveId = arms.size > 1 ? `turns-${label}` : null;
  const repeats = maxOf(block, (cell) => cell.settings.repeats);
  return Array.from({ length: repeats }, (_, repeat) => {
    const random = seededRandom(seed, label, repeat);
    return shuffle([...arms.values()], random)
      .flatMap((cells) => shuffle(cells, random))
      .filter((cell) => repeat < cell.settings.repeats)
      .map((cell) => ({ cell, repeat, interleaveId }));
  }).flat();
}
