export { type CompareOptions, type Comparison, compare } from "./api/compare.js";
export { formatImportedLine, type ImportedLine, type ImportOptions, importResults } from "./api/import.js";
export { type Figure, type Report, type ReportOptions, report } from "./api/report.js";
export { type Restoration, restore } from "./api/restore.js";
export type * from "./api/run.js";
export { check, dryRun, run } from "./api/run.js";
export { type RunStatus, type Status, type StatusOptions, status } from "./api/status.js";
export {
  type Price,
  type ResultsInput,
  type Slo,
  type SummarizeOptions,
  type Summary,
  summarize,
} from "./api/summarize.js";
export { type Verification, verify } from "./api/verify.js";
export type { CellSummary } from "./judge/cell.js";
export type { MetricComparison, Verdict } from "./judge/compare/verdict.js";
export type { FindingCode } from "./judge/findings/table.js";
export type { Headline } from "./judge/headline.js";
export type { Search } from "./judge/searches.js";
export type { Sweep } from "./judge/sweeps.js";
export type { Fidelity } from "./judge/trade.js";
export type { Settings } from "./plan/cell.js";
export type { BackendRequest, StreamEvent } from "./protocols/protocol.js";
export type { ReadLine } from "./read/check-stream.js";
export { readStreams } from "./read/read-streams.js";
export type { FidelityLine } from "./schema/fidelity.js";
export type { RoundLine } from "./schema/round-line.js";
export type { RunFile } from "./schema/run-file.js";
export type { ArmsConfig } from "./schema/settings.js";
export type { ErrorKind, StreamLine } from "./schema/stream-line.js";
export type { TelemetryLine } from "./schema/telemetry-line.js";
export type { Backend, LoadedModel, ServerFacts } from "./send/server-kind.js";
export type { CellComparison } from "./show/comparison.js";
export type { ToldFinding as Finding } from "./show/summary.js";
export { formatComparison } from "./show/text/format-comparison.js";
export { formatSummary } from "./show/text/format-summary.js";
export type { Distribution } from "./util/distribution.js";
export { UsageError } from "./util/errors.js";
export type { ReadOptions } from "./util/read-json.js";
export type { Control } from "./wire/control.js";
export type { Message, Prompt } from "./workload/prompt.js";
export type { Request } from "./workload/request.js";
