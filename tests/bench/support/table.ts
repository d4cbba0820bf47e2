import { cpus, totalmem } from "node:os";
import { splitCores } from "./cores.js";
import { PACE } from "./simulator.js";

/** Three significant digits, or a dash for what is unknown. */
export const figure = (value) =>
  Number.isFinite(value) ? value.toLocaleString("en-US", { maximumSignificantDigits: 3 }) : "–";

/** `columns` maps each heading to the function that gives a row's cell. */
export function markdownTable(columns, rows) {
  const headings = Object.keys(columns);
  const body = rows.map((row) => Object.values(columns).map((cell) => String(cell(row))));
  const widths = headings.map((heading, at) =>
    Math.max(heading.length, ...body.map((row) => row[at].length)),
  );
  const line = (cells) => `| ${cells.map((cell, at) => cell.padEnd(widths[at])).join(" | ")} |`;
  return [headings, widths.map((width) => "-".repeat(width)), ...body].map(line).join("\n");
}

export const caseName = ({ streams, busy, isSecure, decodeTokS }) =>
  [
    streams?.toLocaleString("en-US"),
    decodeTokS && `at ${figure(decodeTokS)} tok/s`,
    busy && "(busy core)",
    isSecure && "(TLS)",
  ]
    .filter(Boolean)
    .join(" ");

function pace({ server_late_p99_ms: late, decodeTokS = PACE.decode_tok_s }) {
  if (!Number.isFinite(late)) return "–";
  return `${late < 1000 / decodeTokS ? "yes" : "no"} (${figure(late)})`;
}

/**
 * Rows are `{client, streams, ...medianOfRuns(runs)}`, with `failures` where runs ended in an error. CPU is that of all
 * threads from warm-up to last token. Memory is the peak of all processes, with any TypeScript loader.
 */
export const accuracyTable = (rows) =>
  markdownTable(
    {
      Streams: caseName,
      Client: (row) => row.client,
      "TTFT error p50, ms": (row) => figure(row.ttft_error_p50_ms),
      "p99, ms": (row) => figure(row.ttft_error_p99_ms),
      "Gap error p99, ms": (row) => figure(row.gap_error_p99_ms),
      "Start to read, ms": (row) => figure(row.send_delay_p50_ms),
      "Write to stamp, ms": (row) => figure(row.stamp_delay_p50_ms),
      "Decode error, %": (row) => figure(row.decode_error_p50_pct),
      "CPU a chunk, µs": (row) => figure(row.cpu_us_per_chunk),
      "While streaming, µs": (row) => figure(row.streaming_us_per_chunk),
      "Memory, MB": (row) => figure(row.peak_mb),
      "Server on pace (p99 late, ms)": pace,
      Runs: (row) => (row.failures ? `${row.runs}, and ${row.failures} failed` : row.runs),
      "Lost streams": (row) => (row.runs > 0 ? row.lost : "–"),
    },
    rows,
  );

export function describeMachine() {
  const { server, client } = splitCores();
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return `${cpus()[0].model}, ${memory}, Node ${process.versions.node}; server on core ${server}, client on ${client}`;
}
