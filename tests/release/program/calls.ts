// Compiled, never run: every function, called in each way that the release allows.
import * as bench from "streambench";
import { least } from "./backend.js";

export async function main(signal: AbortSignal, saved: bench.StreamLine[]): Promise<unknown[]> {
  const seen: unknown[] = [];
  const onWarning = (message: string) => seen.push(message);
  const config: bench.ArmsConfig = {
    concurrency: [1, 4],
    arms: [{ backend: "sim", power_cap_w: [200, "70%", null] }],
  };
  const running: bench.Run = bench.run(config, {
    out: "out",
    resume: false,
    only: ["sim*"],
    shard: "0/2",
    overrides: { repeats: 2 },
    backends: { least },
    redoRounds: true,
    signal,
    onLine: (line: bench.StreamLine, text: string) => seen.push(line, text),
    onProgress: (progress: bench.Progress) => seen.push(progress),
    onLog: (level: "info" | "warn", message: string) => seen.push(level, message),
  });
  for await (const line of running) seen.push(line satisfies bench.StreamLine);
  const result: Promise<bench.RunResult> = bench.run("arms.yaml");
  const { folder } = await result;

  const lines: AsyncGenerator<bench.ReadLine> = bench.readStreams([folder], { signal, onWarning });
  const summary: bench.Summary = await bench.summarize(lines, { slo: { ttft_ms: 500 }, signal, onWarning });
  const comparisons: bench.Comparison[] = [
    await bench.compare(saved, { baseline: "sim", threshold: 0.02 }),
    await bench.compare(folder, bench.readStreams(folder)),
    await bench.compare([folder], [folder], { threshold: 0.05, signal, onWarning }),
  ];
  const pages: bench.Report[] = [
    await bench.report(folder),
    await bench.report(folder, { out: "a.html", figures: "figures", baseline: "sim", slo: null }),
  ];
  const texts: string[] = [bench.formatSummary(await bench.summarize(folder))];
  for (const format of ["table", "json", "csv", "md"] as const) {
    texts.push(bench.formatSummary(summary, format, { color: false }));
    texts.push(
      ...comparisons.map((comparison) => bench.formatComparison(comparison, format, { color: true })),
    );
  }
  const error: Error = new bench.UsageError("bad");
  return [seen, pages, texts, error];
}
