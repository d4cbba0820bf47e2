import { namesWhere } from "../../figures/table.js";
import type { CellSummary } from "../../judge/cell.js";
import { CACHE_MISS_CAUSES } from "../../schema/feature-fields.js";
import { unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { listed } from "../../util/words.js";
import type { Summary } from "../summary.js";
import { type CsvRow, toCsv } from "./csv.js";
import { formatter } from "./format.js";
import { simulatedNotice } from "./layout.js";
import { cautionOf, leadOf, selectionOf } from "./lead.js";
import { setupLine } from "./setup-line.js";
import { briefCells, briefGrids, summaryGrids } from "./summary-grids.js";
import { legend, summarySections, workloadLine } from "./summary-sentences.js";

const STATISTICS = ["count", "min", "p50", "p90", "p95", "p99", "max", "mean", "stdev", "iqr"];
const POWER = unique([
  ...["mean_w", "energy_j", "j_per_token", "tok_per_j", "j_per_audio_s", "cap_binding", "coverage", "idle_w"],
  ...["energy_above_idle_j", "j_per_token_above_idle", ...namesWhere(({ shape }) => shape === "energy")],
]);
const DISTRIBUTIONS = new Set<string>([
  ...namesWhere(({ shape }) => shape === "streams"),
  "server_start_ms",
  "itl_ms",
]);
const GOODPUT = [
  "streams",
  "share",
  "requests_per_s",
  "output_tok_s",
  "meets_slo",
  "share_low",
  "shown",
  "ttft_p95_ms",
  "decode_p5_tok_s",
  "total_p95_s",
  "itl_max_p95_ms",
];

/** One row a cell. A part that is null keeps its columns, so that scripts find the same ones in every file. */
const summaryCsv = ({ cells }: Summary): string => toCsv(cells.map(rowOf), ["run_id", "arm", "cell"]);

function rowOf(cell: CellSummary): CsvRow {
  const {
    errors,
    intervals,
    power,
    goodput,
    findings,
    audio_verdicts,
    backlog,
    delivery,
    by_turn,
    sessions,
    cache_misses,
    sampling,
    memory,
    server,
    name_parts,
    slo,
    per_answer,
    price,
    ...plain
  } = cell;
  const isDistribution = (name: string) => DISTRIBUTIONS.has(name) || name.startsWith("header_");
  const failures = Object.entries(errors).map(([kind, count]) => `${kind}=${count}`);
  return Object.fromEntries([
    ...Object.entries(plain).flatMap(([name, value]): [string, unknown][] =>
      isDistribution(name) ? spread(name, value, STATISTICS) : [[name, value]],
    ),
    ...Object.entries(intervals).flatMap(([name, value]) =>
      spread(`${name}_ci`, value, ["estimate", "low", "high"]),
    ),
    ...spread("power", power, POWER),
    ...spread("audio", audio_verdicts, ["pass", "warn", "fail"]),
    ...spread("goodput", goodput, GOODPUT),
    ...spread("backlog", backlog, ["growth_per_s", "trend"]),
    ...spread("prompt_tokens", delivery.prompt_tokens, ["asked", "delivered"]),
    ...spread("output_tokens", delivery.output_tokens, ["asked", "delivered"]),
    ...spread("send_late_ms", delivery.send_late_ms, ["p50", "p99", "max"]),
    ...spread(
      "cache_hit",
      { ceiling: delivery.cache_hit_ceiling, share_by_timing: delivery.cache_hit_share_by_timing },
      ["ceiling", "share_by_timing"],
    ),
    ["requests_skipped", delivery.requests_skipped],
    ...spread("sessions", { ...delivery.sessions, ...sessions }, [
      "started",
      "cut_short",
      "peak_requests",
      "count",
      "skipped",
      "pauses_cut",
      "pause_cut_s",
      "user_tok_s",
    ]),
    ...spread("sessions_task_s", sessions?.task_s, STATISTICS),
    ...spread("cache_misses", cache_misses, ["tokens", "seconds"]),
    ...CACHE_MISS_CAUSES.flatMap((cause) =>
      spread(`cache_misses_${cause}`, cache_misses?.by_cause[cause], ["tokens", "seconds"]),
    ),
    ...spread("sampling", sampling, [
      "rule",
      "unit",
      "units",
      "precision",
      "reached",
      "ended_by_max_repeats",
    ]),
    ...(["memory", "server"] as const).flatMap((group) =>
      spread(
        group,
        cell[group],
        namesWhere(({ within }) => within === group),
      ),
    ),
    ...spread("per_answer", per_answer, [
      "tokens",
      "seconds",
      "joules",
      "cost_per_thousand",
      "cut_off_share",
    ]),
    ...spread("price", price, ["per_hour", "per_kwh"]),
    ["errors", failures.join(" ")],
    ["findings", findings.map(({ code }) => code).join(" ")],
  ]);
}

const spread = (prefix: string, value: unknown, names: string[]): [string, unknown][] =>
  names.map((name) => [`${prefix}_${name}`, (value as CsvRow | null)?.[name] ?? null]);

/** A brief summary spells its findings out only under a table this short. Its lead always names them. */
const MAX_ROWS_OVER_FINDINGS = 20;

/** A summary as a table within 100 columns, JSON, CSV or Markdown. */
export const formatSummary = formatter((summary: Summary, layout, brief) => {
  const { cells, findings, setup } = summary;
  const shown = brief ? briefCells(summary) : cells;
  const tellsFindings = findings.length > 0 && (!brief || shown.length <= MAX_ROWS_OVER_FINDINGS);
  const grids = brief
    ? briefGrids(summary, shown, { narrow: layout.narrow, pointsToFindings: tellsFindings })
    : summaryGrids(summary, layout.narrow);
  const behindFlag = [
    shown.length < cells.length && `the other ${plural(cells.length - shown.length, "cell")}`,
    findings.length > 0 && !tellsFindings && "the findings",
    "every figure and answer",
  ].filter((part) => part !== false);
  const sections = brief ? [] : summarySections(summary).filter(({ isInLead }) => !isInLead);
  return [
    layout.opening(simulatedNotice(cells), [selectionOf(summary) || [], leadOf(summary)].flat(), [
      cautionOf(summary),
      setupLine(setup),
      cells.length > 0 && workloadLine(cells),
    ]),
    layout.grids(grids, legend(grids, cells)),
    ...sections.map(layout.section),
    tellsFindings && layout.findings(findings),
    brief && cells.length > 0 && layout.remark(`streambench summarize --all adds ${listed(behindFlag)}.`),
  ];
}, summaryCsv);
