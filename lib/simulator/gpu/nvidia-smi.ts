// The simulated cards' command line: node nvidia-smi.js STATE_FOLDER [nvidia-smi's arguments].
// It is started ten times a second, so neither it nor what it imports may load a package.
import { readActivities } from "./activity.js";
import { parseArguments, SMI_EXIT, type SmiArguments, SmiError, USAGE } from "./arguments.js";
import { readCards, type SimCard } from "./card.js";
import { applyChange, changeOf } from "./control.js";
import { driverVersion, query } from "./fields.js";
import { type Rig, readRig } from "./folder.js";
import { readSensors } from "./sensors.js";

// Longer than any caller's patience, yet an orphan ends by itself.
const HANG_MS = 120_000;
const NO_DRIVER =
  "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. " +
  "Make sure that the latest NVIDIA driver is installed and running.\n";

function print(lines: string[]): void {
  try {
    // Setting up process.stdout would take longer than the query.
    process.getBuiltinModule("node:fs").writeFileSync(1, lines.map((line) => `${line}\n`).join(""));
  } catch {
    // The reader has left.
    process.exit(1);
  }
}

function sleep(milliseconds: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}

function select(cards: SimCard[], ids: string | undefined): SimCard[] {
  if (ids === undefined) return cards;
  return ids.split(",").map((id) => {
    const wanted = id.trim().toLowerCase();
    const card = cards.find(({ index, uuid, serial, bus }) =>
      [String(index), uuid, serial, bus, bus.slice(4), bus.slice(9)].some(
        (name) => name.toLowerCase() === wanted,
      ),
    );
    if (card) return card;
    throw new SmiError(SMI_EXIT.notFound, "No devices were found");
  });
}

function connect(dir: string): Rig {
  const rig = readRig(dir);
  if (!rig || rig.fault === "no_driver") throw new SmiError(SMI_EXIT.noDriver, NO_DRIVER);
  const hangs =
    rig.fault === "hang" || (rig.fault === "hang_under_load" && readActivities(dir).some(({ busy }) => busy));
  if (hangs) sleep(HANG_MS);
  return rig;
}

function answer(dir: string, args: SmiArguments, isRepeat: boolean): string[] {
  if ("--help" in args) return [USAGE];
  const rig = connect(dir);
  if ("--version" in args) return [`DRIVER version      : ${driverVersion(rig)} (simulated)`];
  const cards = select(readCards(dir, rig), args["--id"]);
  const change = changeOf(args, dir, rig);
  if (change) return applyChange(change, args, rig, cards);
  const activities = readActivities(dir);
  const readings = cards.map((card) => readSensors(card, rig, activities));
  return query(args, rig, readings, isRepeat);
}

try {
  const [dir = "", ...argv] = process.argv.slice(2);
  const args = parseArguments(argv);
  const loopMs = Number(args["--loop-ms"] ?? 1000 * Number(args["--loop"]));
  print(answer(dir, args, false));
  while (loopMs > 0) {
    sleep(loopMs);
    print(answer(dir, args, true));
  }
} catch (error) {
  if (!(error instanceof SmiError)) throw error;
  print([error.message]);
  process.exitCode = error.exitCode;
}
