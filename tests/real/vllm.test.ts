import { expect, onTestFinished, test } from "vitest";
import { findingCodes } from "../helpers/results.js";
import { besideAnotherClient, runBriefly } from "../helpers/runs.js";
import { startVllm, VLLM_MODEL, VLLM_WANTED } from "./support/vllm.js";

test.runIf(VLLM_WANTED)(
  "counts agree with a real vLLM's own (STREAMBENCH_TEST_VLLM=1)",
  { timeout: 1_800_000 },
  async () => {
    const { url, stop } = await startVllm();
    onTestFinished(stop, 60_000);
    const generated = async () => {
      const metrics = await (await fetch(`${url}/metrics`)).text();
      return Number(/^vllm:generation_tokens_total\S* (\S+)/m.exec(metrics)[1]);
    };
    const arm = { backend: "vllm", url, max_tokens: 24, concurrency: 2 };

    const before = await generated();
    const { streams } = await runBriefly({
      ...arm,
      endpoint: ["chat", "completions"],
      client: ["wire", "sdk"],
      stream: [true, false],
    });
    expect(streams).toHaveLength(16);
    for (const line of streams)
      expect(line).toMatchObject({
        ok: true,
        model: VLLM_MODEL,
        completion_tokens: 24,
        token_source: "usage",
      });
    expect((await generated()) - before).toBe(16 * 24);

    const watched = { ...arm, max_tokens: 60, warmup: 1, telemetry_hz: 10 };
    const alone = await runBriefly(watched);
    expect(alone.rounds).toMatchObject([{ page_tokens: 120, page_requests: 2, page_preemptions: 0 }]);
    expect(await findingCodes(alone.out)).not.toContain("foreign_traffic");
    const beside = await besideAnotherClient(url, () => runBriefly(watched));
    expect(await findingCodes(beside.out)).toContain("foreign_traffic");

    const sized = await runBriefly({ ...arm, prompt: null, prompt_length: [64, 1000, 4000] });
    for (const line of sized.streams)
      expect(Math.abs(line.prompt_tokens - line.prompt_length)).toBeLessThanOrEqual(
        Math.max(3, line.prompt_length / 100),
      );
    expect(sized.result.not_run).toMatchObject([{ reason: expect.stringContaining("context of 2048") }]);
    await expect(runBriefly({ ...arm, model: "other" })).rejects.toThrow(`It has: ${VLLM_MODEL}`);
  },
);
