import { VERSION as SDK_VERSION } from "openai/version";
import { floorClient, streambenchClient } from "../support/clients.js";
import { readJsonLines, script } from "../support/files.js";
import { aiperf } from "./aiperf.js";
import { guidellm } from "./guidellm.js";
import { vllmBenchPython, vllmBenchRust } from "./vllm-bench.js";

const sdkLoop = () => ({
  name: `openai ${SDK_VERSION} SDK loop`,
  command: (job) => [...script(new URL("sdk-loop.ts", import.meta.url)), JSON.stringify(job)],
  read: (job) => readJsonLines(job.folder, "sdk.jsonl"),
});

/** Each installs what it needs into the folder that it is given, and resolves to a client for `measure`. */
export const TOOLS = {
  streambench: () => streambenchClient(),
  // The peers keep their connections.
  "streambench-reuse": () => streambenchClient({ connection: "reuse" }, "streambench, connection: reuse"),
  floor: floorClient,
  "vllm-rust": vllmBenchRust,
  vllm: vllmBenchPython,
  aiperf,
  guidellm,
  sdk: sdkLoop,
};
