import { appendFileSync } from "node:fs";
import { tailOf } from "../host/command.js";
import { type AnyHost, unlessLost } from "../host/machine.js";
import type { ServedSetup } from "../host/served.js";
import { scrubWith } from "../plan/secrets.js";
import type { Client } from "../send/client.js";
import { GiveUp } from "../send/failures.js";
import { now } from "../util/clock.js";
import { randomId } from "../util/random.js";
import { withFile } from "../util/replace-file.js";
import { showUrl } from "../util/url.js";
import { waitUntil } from "../util/wait.js";
import { isHealthy } from "./health.js";

export interface ProcessSetup {
  /** Has the arm's settings and the server's address, and asks whether it is ready. */
  client: Client;
  host: AnyHost;
  outputPath: string;
  secrets: string[];
}

/** One start of a server that this run manages. */
export class ServerProcess {
  readonly id = randomId("start");
  /** From spawn to ready. */
  startMs: number | null = null;
  /** On its host. */
  group: number | undefined;

  constructor(private readonly setup: ProcessSetup) {}

  /** How it ended, if it has. */
  async death(): Promise<string | null> {
    const { death, output } = await this.setup.host.serverState(this.id);
    this.keep(output);
    return death;
  }

  /** Where the link is lost, the guard there has stopped it. */
  async stop(): Promise<void> {
    this.keep(await this.setup.host.stopServer(this.id).catch(unlessLost));
  }

  /** Resolves when it is ready. Call `stop` however this ends. */
  async start(): Promise<void> {
    const { client, host, outputPath, secrets } = this.setup;
    const { arm, url, server, sim, gpu, server_host } = client.settings;
    const setup: ServedSetup = {
      settings: { url, server, sim, gpu },
      impliedEnv: client.backend.serverEnv?.(new URL(url)) ?? {},
      // This machine's secrets stay here.
      output: server_host ? null : { path: outputPath, secrets },
    };
    this.group = (await host.startServer(this.id, arm, setup)) ?? undefined;
    if (this.group === undefined)
      throw new GiveUp(
        "server",
        `something already holds the port of ${showUrl(url)}. Stop it, give the server another port, or remove "server" to measure it.`,
      );
    const started = now();
    const timeoutS = server?.ready_timeout_s ?? 60 + (sim?.start_ms ?? 0) / 1000;
    const hasSettled = async () => (await this.death()) !== null || (await isHealthy(client));
    const settled = await waitUntil(hasSettled, timeoutS, client.signal);
    const [startMs, death] = [(now() - started) * 1000, await this.death()];
    if (settled && death === null) {
      this.startMs = startMs;
      return;
    }
    const cause =
      death ?? `was not ready at ${showUrl(url)} within ${timeoutS} s (see url and server.ready_timeout_s)`;
    throw new GiveUp(
      "server",
      `the server ${server?.command[0] ?? process.execPath} ${cause}. ${this.lastWords()}`,
    );
  }

  /** Output that has come from another machine. */
  private keep(output: string | undefined): void {
    const { outputPath, secrets } = this.setup;
    if (output) appendFileSync(outputPath, scrubWith(secrets, output));
  }

  private lastWords(): string {
    const { outputPath } = this.setup;
    const tail = withFile(outputPath, "a+", 0, (fd) => tailOf(fd, 1500));
    const lines = tail.trim().split("\n").slice(-6);
    return lines[0] ? `Its output, in ${outputPath}, ends:\n  ${lines.join("\n  ")}` : "It printed nothing.";
  }
}
