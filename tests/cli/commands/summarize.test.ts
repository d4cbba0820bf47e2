import { expect, test } from "vitest";
import { streambench } from "../../helpers/cli.js";
import { failure, jsonl, waves, writeFile } from "../../helpers/results.js";
import { inProcess } from "./in-process.js";

test("reads stdin, prints data to stdout and warnings to stderr, and exits 0 despite failures", async () => {
  const input = `${jsonl(waves({ each: (index) => (index ? {} : failure()) }))}{"ok": tr`;
  const { exitCode, stdout, stderr } = await streambench(["summarize", "-", "--format", "json"], { input });
  expect(exitCode).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({
    schema: 1,
    cells: [{ ok: 9, failed: 3 }],
    sweeps: [],
    findings: [{ code: "failures" }],
  });
  expect(stderr).toMatch(/^streambench: warning: stdin:13: the last line is torn/);
});

test.each([
  [["--slo", "ttft_ms=150,decode_tok_s=20"]],
  [["--slo", "{ttft_ms: 150, decode_tok_s: 20}"]],
  [["--slo.ttft_ms", "150", "--slo.decode_tok_s", "20"]],
])("takes an objective as %j", async (flags) => {
  const { stdout } = await inProcess(["summarize", ...flags, writeFile(waves())]);
  expect(stdout).toContain("SLO: TTFT ≤ 150 ms and decode ≥ 20 tok/s");
  expect(stdout.replace(/\s+/g, " ")).toContain("Not missed up to at least concurrency 4");
});

test.each([
  [["nowhere"], "nowhere: no such file or folder"],
  [["x", "--slo", "ttft=5"], '--slo cannot use "ttft=5"'],
  [["x", "--format", "xml"], "table"],
  [["x", "--fromat", "csv"], "fromat"],
])("%j exits 2", async (args, message) => {
  expect(await inProcess(["summarize", ...args])).toMatchObject({
    exitCode: 2,
    stdout: "",
    stderr: expect.stringContaining(message),
  });
});
