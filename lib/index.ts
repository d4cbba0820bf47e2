export type { CellComparison, CompareOptions, Comparison, MetricComparison, Verdict } from "./api/compare.js";
export { compare } from "./api/compare.js";
export { type Figure, type Report, type ReportOptions, report } from "./api/report.js";
export { type Restoration, restore } from "./api/restore.js";
export {
  type CheckOptions,
  type CheckResult,
  check,
  dryRun,
  type PlanOptions,
  type Run,
  run,
} from "./api/run.js";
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
} from "./api/summarize.js";
export { summarize } from "./api/summarize.js";
export { type Verification, verify } from "./api/verify.js";
export type { Backend, BackendRequest, LoadedModel, ServerFacts, StreamEvent } from "./backends/backend.js";
export type { Control } from "./backends/control.js";
export type { Settings } from "./plan/cell.js";
export type { ReadLine, ReadOptions } from "./records/read-streams.js";
export { readStreams } from "./records/read-streams.js";
export { formatComparison } from "./report/text/format-comparison.js";
export { formatSummary } from "./report/text/format-summary.js";
export type { Progress, RunConfig, RunOptions, RunResult } from "./run/options.js";
export type { RoundLine } from "./schema/round-line.js";
export type { RunFile } from "./schema/run-file.js";
export type { ArmsConfig } from "./schema/settings.js";
export type { ErrorKind, StreamLine } from "./schema/stream-line.js";
export type { TelemetryLine } from "./schema/telemetry-line.js";
export { UsageError } from "./util/errors.js";
export type { Message, Prompt } from "./workload/prompt.js";
