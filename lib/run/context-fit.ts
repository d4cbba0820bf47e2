import { sum } from "simple-statistics";
import type { Cell } from "../plan/cell.js";
import type { RoundLine } from "../schema/round-line.js";
import { GiveUp } from "../send/failures.js";
import type { Server } from "../server/server.js";
import { sumOf } from "../util/collections.js";
import type { Log } from "../util/log.js";
import { plural } from "../util/text.js";
import { type Counter, countTokens, roughTokens } from "../util/tokens.js";
import { numeral } from "../util/words.js";
import { optional } from "../wire/control.js";
import { demandOfChat } from "../workload/context.js";
import { demandOf } from "../workload/replay.js";
import type { Demand } from "../workload/request.js";
import type { Sources } from "../workload/sources.js";
import { tooLong } from "../workload/trace.js";

type ReadyCell = { cell: Cell; server: Server };

/** Holds a cell's files against its server's context, before its first request. */
export class ContextFit {
  private readonly found = new Map<Cell, Set<number>>();

  constructor(
    private readonly sources: Sources,
    private readonly log: Log,
  ) {}

  /** What a round that sent so many requests has left out. A round may send only a part of a file's sessions, so there it is in proportion. */
  skipped(
    { cell, server }: ReadyCell,
    sent: number,
  ): Pick<RoundLine, "requests_skipped" | "sessions_skipped"> {
    const [trace, file] = [this.sources.traceOf(cell.settings), this.sources.sessionsOf(cell.settings)];
    if (!file) return { requests_skipped: trace && (tooLong(trace, server.contextLimit)?.count ?? 0) };
    const unfit = [...(this.found.get(cell) ?? [])];
    const requests = sumOf(unfit, (position) => file.requests[position] as number);
    return {
      requests_skipped: Math.ceil((sent * requests) / (sum(file.requests) - requests)),
      sessions_skipped: unfit.length,
    };
  }

  /** Tells once of what will not be sent, or gives the cell up. Resolves to the positions of the sessions that do not fit. */
  async check(ready: ReadyCell, counter: Counter | undefined): Promise<Set<number>> {
    const unfit = this.found.get(ready.cell) ?? (await this.find(ready, counter));
    this.found.set(ready.cell, unfit);
    return unfit;
  }

  private async find(
    { cell: { settings }, server }: ReadyCell,
    counter: Counter | undefined,
  ): Promise<Set<number>> {
    const {
      contextLimit: context,
      currentFacts: { contextSetBy },
    } = server;
    const [trace, file, own] = [
      this.sources.traceOf(settings),
      this.sources.sessionsOf(settings),
      this.sources.ownPrompts(settings),
    ];
    const room = `the context of ${plural(context, "token")}`;
    const report = (message: string, isAll: boolean): void => {
      if (isAll) throw new GiveUp("cell", message);
      this.log.warn(`${settings.arm}: ${message}`);
    };
    const problem = trace && tooLong(trace, context, contextSetBy);
    if (problem) report(problem.message, problem.count === trace.requests);
    if (file) {
      const { unfit, most } = await measure(
        file.sessions,
        (session) => demandOf(settings, session),
        context,
        counter,
      );
      if (unfit.size > 0)
        report(
          `${numeral(unfit.size)} of the file's ${plural(file.sessions.length, "session")} cannot fit ${room}, and will not be sent. ` +
            `The longest needs ${numeral(most)}: raise ${contextSetBy ?? "the context"}, or lower length_scale.`,
          unfit.size === file.sessions.length,
        );
      return unfit;
    }
    // Any other server refuses such a prompt itself.
    if (own && contextSetBy) {
      const { unfit, most } = await measure(own, (chat) => demandOfChat(settings, chat), context, counter);
      if (unfit.size > 0)
        report(
          `${plural(unfit.size, "prompt")} with max_tokens would pass ${room}, and this endpoint would cut ${unfit.size > 1 ? "them" : "it"} in silence. ` +
            `Start the server with ${contextSetBy} at ${numeral(most)} or more.`,
          true,
        );
    }
    return new Set();
  }
}

/** Counts only the texts that could be too long, as no token is shorter than a byte. */
async function measure<Item>(
  items: Iterable<Item>,
  demandOf: (item: Item) => Demand,
  context: number,
  counter: Counter | undefined,
): Promise<{ unfit: Set<number>; most: number }> {
  const unfit = new Set<number>();
  let [position, most] = [-1, 0];
  for (const item of items) {
    position++;
    const { text, tokens } = demandOf(item);
    if (Buffer.byteLength(text) + tokens <= context) continue;
    const need = tokens + ((counter && (await optional(countTokens(counter, text)))) ?? roughTokens(text));
    if (need > context) unfit.add(position);
    most = Math.max(most, need);
  }
  return { unfit, most };
}
