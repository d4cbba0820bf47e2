export type { Backend, BackendRequest, LoadedModel, ServerFacts, StreamEvent } from "./backends/backend.js";
export type { Control } from "./backends/control.js";
export type { CellComparison, CompareOptions, Comparison, MetricComparison, Verdict } from "./compare.js";
export { compare } from "./compare.js";
export { UsageError } from "./errors.js";
export type { Settings } from "./plan/cell.js";
export type { ArmsConfig } from "./plan/settings.js";
export type { Message, Prompt } from "./prompts/prompt.js";
export type { ReadLine, ReadOptions } from "./records/read-streams.js";
export { readStreams } from "./records/read-streams.js";
export type { RoundLine } from "./records/round-line.js";
export type { RunFile } from "./records/run-file.js";
export type { ErrorKind, StreamLine } from "./records/stream-line.js";
export type { TelemetryLine } from "./records/telemetry-line.js";
export { formatComparison } from "./report/format-comparison.js";
export { formatSummary } from "./report/format-summary.js";
export { type Figure, type Report, type ReportOptions, report } from "./report.js";
export type { Progress, RunConfig, RunOptions, RunResult } from "./run/options.js";
export type { Run } from "./run/run.js";
export { run } from "./run/run.js";
export type {
  CellSummary,
  Distribution,
  Finding,
  FindingCode,
  ResultsInput,
  Slo,
  SummarizeOptions,
  Summary,
  Sweep,
} from "./summarize.js";
export { summarize } from "./summarize.js";
