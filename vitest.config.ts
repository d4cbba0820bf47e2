import { defineConfig } from "vitest/config";

const RUNS = "tests/**/*.run.test.ts";
/** Long, but nothing that they assert depends on having the cores to themselves. */
const PARALLEL = ["tests/real/{agents,fidelity,install,kills,record,ssh}.test.ts"];

/** Each needs a core, and no more. */
const PAIRED = ["tests/real/{notebooks,nvml,search-kills,tokens}.test.ts"];

const onLoopback = {
  // A worker loads lib/ and the SDKs once, not for each file. So no test may use vi.mock.
  isolate: false,
  setupFiles: ["tests/helpers/setup.ts"],
  // Reading extra certificates triples the start of each Node process, and these tests stay on loopback.
  env: { NODE_EXTRA_CA_CERTS: "" },
  testTimeout: 120_000,
  hookTimeout: 60_000,
};

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          name: "unit",
          include: ["tests/**/*.test.ts"],
          exclude: ["tests/real/**", RUNS],
          maxWorkers: 2,
          ...onLoopback,
        },
      },
      {
        // Most of these wait on servers and clocks, so one more worker than the cores still pays.
        test: { name: "runs", include: [RUNS], maxWorkers: 3, ...onLoopback },
      },
      {
        test: {
          name: "real",
          include: ["tests/real/**/*.test.ts"],
          exclude: [...PAIRED, ...PARALLEL],
          // Real servers compete for cores, which would change what the tests observe.
          fileParallelism: false,
          testTimeout: 300_000,
          hookTimeout: 600_000,
        },
      },
      {
        test: { name: "paired", include: PAIRED, maxWorkers: 2, testTimeout: 600_000, hookTimeout: 600_000 },
      },
      {
        test: {
          name: "parallel",
          include: PARALLEL,
          maxWorkers: 3,
          testTimeout: 600_000,
          hookTimeout: 600_000,
        },
      },
    ],
  },
});
