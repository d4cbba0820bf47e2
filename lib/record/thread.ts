// Reads and hashes what has passed, and writes the lines. Neither its work nor its faults reach the thread that forwards.
import { appendFileSync } from "node:fs";
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { BACKENDS } from "../server/kinds/index.js";
import { openai } from "../server/kinds/openai.js";
import { describeError } from "../util/errors.js";
import { LineMaker } from "./line.js";
import type { Exchange } from "./proxy.js";

export interface ThreadSetup {
  path: string;
  backend: string;
  origin: number;
  keepsText: boolean;
}

/** What became of one exchange. */
export type Written = { model: string | undefined } | { fault: string };

const { path, backend, origin, keepsText } = workerData as ThreadSetup;
const maker = new LineMaker(BACKENDS[backend] ?? openai, origin, keepsText);
const port = parentPort as MessagePort;

function write(exchange: Exchange): Written {
  try {
    const { line, model } = maker.lineOf(exchange);
    appendFileSync(path, `${JSON.stringify(line)}\n`, { mode: 0o600 });
    return { model };
  } catch (error) {
    return { fault: describeError(error) };
  }
}

port.on("message", (exchange: Exchange | null) =>
  exchange ? port.postMessage(write(exchange)) : port.close(),
);
