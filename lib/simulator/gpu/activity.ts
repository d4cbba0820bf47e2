// Each running server keeps one small record in the state folder: whether it is busy, since when, and how hot it was then.
import { now } from "../../util/clock.js";
import { unlessThrown } from "../../util/errors.js";

const fs = process.getBuiltinModule("node:fs");

const HEAT_TIME_CONSTANT_S = 3;
const FILE_NAME = /^server-(\d+)-\w+$/;

export interface Activity {
  pid: number;
  busy: boolean;
  /** From 0, as cool as at idle, to 1, as hot as under lasting load. */
  heat: number;
}

function heatAt(time: number, [busy = 0, since = 0, heat = 0]: Float64Array): number {
  return busy + (heat - busy) * Math.exp(-Math.max(0, time - since) / HEAT_TIME_CONSTANT_S);
}

export class ActivityWriter {
  private readonly path: string;
  private readonly file: number;
  private readonly record = new Float64Array(3);

  constructor(dir: string) {
    for (const { path, pid } of recordsIn(dir)) if (!isAlive(pid)) fs.rmSync(path, { force: true });
    this.path = `${dir}/server-${process.pid}-${Math.random().toString(36).slice(2)}`;
    this.file = fs.openSync(this.path, "w");
  }

  /** One write in place: a rename, which may wait for the disk, would hold up tokens. */
  setBusy(busy: boolean): void {
    if (Number(busy) === this.record[0]) return;
    const time = now();
    this.record.set([Number(busy), time, heatAt(time, this.record)]);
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
    const record = new Float64Array(3);
    // The server may have closed between the listing and the read.
    if (unlessThrown(() => fs.readFileSync(path).copy(new Uint8Array(record.buffer))) === undefined)
      return [];
    return isAlive(pid) ? [{ pid, busy: record[0] === 1, heat: heatAt(now(), record) }] : [];
  });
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
