import { mkdirSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { describeError, UsageError } from "../../util/errors.js";
import { randomId } from "../../util/random.js";
import { type Child, type Enrol, startGroup } from "../command.js";
import { identify, ownScript, type ProcessId } from "../processes.js";
import { type Entry, stateFolder, writeJournal } from "./journal.js";

/** Keeps the journal of what this run has changed, and the guard that undoes it if the run dies. */
export class Custody {
  private readonly path = join(stateFolder(), `${randomId("journal")}.json`);
  private readonly entries = new Set<Entry>();
  private child: Child | undefined;

  /** Started at first need, as a run against someone else's server changes nothing. */
  get guard(): ProcessId {
    this.child ??= this.startGuard();
    return this.child.leader;
  }

  /** Call it before the change. Gives back the means to strike the entry, once the change is undone. */
  record(entry: Entry): () => void {
    this.entries.add(entry);
    this.save();
    return () => {
      this.entries.delete(entry);
      try {
        this.save();
      } catch {
        // On a full disk the entry stays, and undoing it again does no harm.
      }
    };
  }

  enrol(kind: "process" | "setter" = "process"): Enrol {
    return (leader) => this.record({ kind, leader });
  }

  /** The guard tries once more whatever is still on record, and leaves. */
  async close(): Promise<void> {
    this.child?.subprocess.stdin?.end();
    await this.child?.subprocess;
  }

  private save(): void {
    const { guard } = this;
    writeJournal(this.path, {
      host: hostname(),
      runner: identify(process.pid),
      guard,
      entries: [...this.entries],
    });
  }

  private startGuard(): Child {
    try {
      mkdirSync(stateFolder(), { recursive: true });
    } catch (error) {
      throw new UsageError(
        `Cannot keep a journal: ${describeError(error)}. Set XDG_STATE_HOME to a folder that you can write.`,
      );
    }
    return startGroup([...ownScript("host/cleanup/guard.js"), this.path], {
      stdout: "ignore",
      stderr: "ignore",
    });
  }
}
