// Each running server keeps one small record in the state folder: whether it is busy, since when, how hot it was then, and when it last changed.
import { now } from "../../util/clock.js";
import { unlessThrown } from "../../util/errors.js";

const fs = process.getBuiltinModule("node:fs");

const HEAT_TIME_CONSTANT_S = 3;
/** The record has so many numbers, and then the times of so many changes, in a ring. */
const [HEAD, CHANGES] = [4, 1024];
const FILE_NAME = /^server-(\d+)-\w+$/;

export interface Activity {
  pid: number;
  busy: boolean;
  /** From 0, as cool as at idle, to 1, as hot as under lasting load. */
  heat: number;
  /** The share of a recent stretch in which it was busy. */
  busyShare(from: number, to: number): number;
}

function heatAt(time: number, [busy = 0, since = 0, heat = 0]: Float64Array): number {
  return busy + (heat - busy) * Math.exp(-Math.max(0, time - since) / HEAT_TIME_CONSTANT_S);
}

export class ActivityWriter {
  private readonly path: string;
  private readonly file: number;
  private readonly record = new Float64Array(HEAD);

  constructor(dir: string) {
    for (const { path, pid } of recordsIn(dir)) if (!isAlive(pid)) fs.rmSync(path, { force: true });
    this.path = `${dir}/server-${process.pid}-${Math.random().toString(36).slice(2)}`;
    this.file = fs.openSync(this.path, "w");
  }

  /** Written in place: a rename, which may wait for the disk, would hold up tokens. */
  setBusy(busy: boolean): void {
    if (Number(busy) === this.record[0]) return;
    const time = now();
    const count = this.record[3] as number;
    fs.writeSync(this.file, Float64Array.of(time), 0, 8, 8 * (HEAD + (count % CHANGES)));
    this.record.set([Number(busy), time, heatAt(time, this.record), count + 1]);
    fs.writeSync(this.file, this.record, 0, this.record.byteLength, 0);
  }

  close(): void {
    fs.closeSync(this.file);
    fs.rmSync(this.path, { force: true });
  }
}

/** What the living servers are doing. */
export function readActivities(dir: string): Activity[] {
  return recordsIn(dir).flatMap(({ path, pid }) => {
    const record = new Float64Array(HEAD + CHANGES);
    // The server may have closed between the listing and the read.
    if (unlessThrown(() => fs.readFileSync(path).copy(new Uint8Array(record.buffer))) === undefined)
      return [];
    const busyShare = (from: number, to: number) => busySeconds(record, from, to) / (to - from);
    return isAlive(pid) ? [{ pid, busy: record[0] === 1, heat: heatAt(now(), record), busyShare }] : [];
  });
}

/** Changes take turns, and the first is to busy. */
function busySeconds(record: Float64Array, from: number, to: number): number {
  const count = record[3] as number;
  let [seconds, until] = [0, to];
  for (let change = count - 1; change >= Math.max(0, count - CHANGES) && until > from; change--) {
    const since = Math.max(from, Math.min(to, record[HEAD + (change % CHANGES)] as number));
    if (change % 2 === 0) seconds += until - since;
    until = since;
  }
  return seconds;
}

function recordsIn(dir: string): { path: string; pid: number }[] {
  return fs.readdirSync(dir).flatMap((name) => {
    const match = FILE_NAME.exec(name);
    return match ? [{ path: `${dir}/${name}`, pid: Number(match[1]) }] : [];
  });
}

function isAlive(pid: number): boolean {
  try {
    // A killed process that nobody has reaped would still take signal 0.
    if (process.platform === "linux") return !/\) Z /.test(fs.readFileSync(`/proc/${pid}/stat`, "latin1"));
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}
