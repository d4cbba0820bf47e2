import { execa } from "execa";
import { median } from "simple-statistics";
import { built } from "./files.js";
import { parseCase } from "./measure.js";
import { caseName, figure, markdownTable } from "./table.js";

// A limit is worked out from the floor's figure and the best peer's; NaN stands for one that was not measured.
const fixed = (value) => () => value;
const twiceFloor = ({ floor }) => 2 * floor;
const ofBestPeer = (share) => (figures) => share * figures.bestPeer;
const ALL = [16, 256, 1024];
const HARDEST = ["256+2", 1024];

const TARGETS = [
  ["Median TTFT error ≤ 0.5 ms", "ttft_error_p50_ms", [16, 256], fixed(0.5)],
  ["Median TTFT error ≤ 2 ms", "ttft_error_p50_ms", [1024], fixed(2)],
  ["Write to stamp ≤ twice the floor's", "stamp_delay_p50_ms", [16, 256], twiceFloor],
  ["Median TTFT error ≤ a tenth of the best peer's", "ttft_error_p50_ms", [256, 1024], ofBestPeer(1 / 10)],
  ["p99 TTFT error ≤ 0.3 ms", "ttft_error_p99_ms", HARDEST, fixed(0.3)],
  ["p99 TTFT error ≤ a tenth of the best peer's", "ttft_error_p99_ms", HARDEST, ofBestPeer(1 / 10)],
  ["p99 gap error ≤ 0.3 ms", "gap_error_p99_ms", HARDEST, fixed(0.3)],
  ["Median decode error ≤ 0.1%", "decode_error_p50_pct", ALL, fixed(0.1)],
  ["CPU a chunk ≤ twice the floor's", "cpu_us_per_chunk", ALL, twiceFloor],
  ["CPU a chunk ≤ 1.2 times the best peer's", "cpu_us_per_chunk", [1024], ofBestPeer(1.2)],
  ["The same while streaming", "streaming_us_per_chunk", [1024], ofBestPeer(1.2)],
  ["Memory ≤ 300 MB", "peak_mb", [1024], fixed(300)],
];

/** Judges the rows of `accuracyTable`, each with its client's `role`: "ours", "floor" or "peer". */
export function judgeTargets(rows) {
  return TARGETS.flatMap(([target, key, sizes, limitFrom]) =>
    sizes.map(parseCase).flatMap(({ streams, busy }) => {
      const own = rows.filter(
        (row) => row.streams === streams && (row.busy ?? 0) === busy && !row.decodeTokS && !row.isSecure,
      );
      const withRole = (role) => own.filter((row) => row.role === role);
      const best = (role) => {
        const known = withRole(role)
          .map((row) => row[key])
          .filter(Number.isFinite);
        return known.length > 0 ? Math.min(...known) : Number.NaN;
      };
      const limit = limitFrom({ floor: best("floor"), bestPeer: best("peer") });
      return withRole("ours").map((row) => ({
        target: `${target} (${row.client})`,
        streams,
        busy,
        ours: row[key],
        limit,
        spoilt: row.lost || row.failures,
      }));
    }),
  );
}

export async function judgeStartUp() {
  const times = { help: [], node: [] };
  for (let run = 0; run < 11; run++) {
    times.help.push((await execa`${built("bin/streambench.js")} --help`).durationMs);
    times.node.push((await execa`${process.execPath} -e 0`).durationMs);
  }
  return {
    target: "`--help` ≤ four times `node -e 0`, ms",
    ours: median(times.help),
    limit: 4 * median(times.node),
  };
}

function verdict({ ours, limit, spoilt }) {
  if (spoilt) return "missed: streams failed";
  if (!Number.isFinite(ours) || !Number.isFinite(limit)) return "not measured";
  return ours <= limit ? "met" : "missed";
}

export const targetsTable = (judged) =>
  markdownTable(
    {
      Target: (row) => row.target,
      Streams: caseName,
      streambench: (row) => figure(row.ours),
      Limit: (row) => figure(row.limit),
      Verdict: verdict,
    },
    judged,
  );
