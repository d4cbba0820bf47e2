export type { CellSummary } from "./analysis/cell-summary.js";
export type { CellComparison } from "./analysis/compare/comparison.js";
export type { MetricComparison, Verdict } from "./analysis/compare/verdict.js";
export type { Headline } from "./analysis/conclusions/headline.js";
export type { Search } from "./analysis/conclusions/searches.js";
export type { Sweep } from "./analysis/conclusions/sweeps.js";
export type { Distribution } from "./analysis/distribution.js";
export type { Fidelity } from "./analysis/fidelity.js";
export type { Finding, FindingCode } from "./analysis/findings/finding.js";
export { type CompareOptions, type Comparison, compare } from "./api/compare.js";
export { formatImportedLine, type ImportedLine, type ImportOptions, importResults } from "./api/import.js";
export { type Figure, type Report, type ReportOptions, report } from "./api/report.js";
export { type Restoration, restore } from "./api/restore.js";
export type * from "./api/run.js";
export { check, dryRun, run } from "./api/run.js";
export { type RunStatus, type Status, type StatusOptions, status } from "./api/status.js";
export {
  type ResultsInput,
  type Slo,
  type SummarizeOptions,
  type Summary,
  summarize,
} from "./api/summarize.js";
export { type Verification, verify } from "./api/verify.js";
export type { Backend, BackendRequest, LoadedModel, ServerFacts, StreamEvent } from "./backends/backend.js";
export type { Control } from "./backends/control.js";
export type { Settings } from "./plan/cell.js";
export { type ReadLine, type ReadOptions, readStreams } from "./records/read-streams.js";
export { formatComparison } from "./report/text/format-comparison.js";
export { formatSummary } from "./report/text/format-summary.js";
export type { FidelityLine } from "./schema/fidelity.js";
export type { RoundLine } from "./schema/round-line.js";
export type { RunFile } from "./schema/run-file.js";
export type { ArmsConfig } from "./schema/settings.js";
export type { ErrorKind, StreamLine } from "./schema/stream-line.js";
export type { TelemetryLine } from "./schema/telemetry-line.js";
export { UsageError } from "./util/errors.js";
export type { Message, Prompt } from "./workload/prompt.js";
