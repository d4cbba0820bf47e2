import type { Summary } from "../analysis/analyze.js";
import { groupBy, keyOf, unique } from "../analysis/collections.js";
import { Labels } from "../analysis/labels.js";
import type { Sweep, SweepPoint } from "../analysis/sweeps.js";
import { amount, figure, listed, percent } from "../analysis/words.js";

/** The answers of one set of arms: a sentence for each workload. */
export interface SweepAnswer {
  title: string;
  sentences: string[];
}

export function sweepAnswers({ sweeps, cells }: Summary): SweepAnswer[] {
  const labels = new Labels(cells);
  const byKey = new Map(cells.map((cell) => [keyOf(cell.run_id, cell.arm, cell.cell), cell]));
  const families = groupBy(sweeps, ({ points }) => keyOf(points.map(({ run_id, arm }) => [run_id, arm])));
  return families.map((family) => {
    const { points } = family[0];
    const [lowest, highest] = [points[0], points.at(-1)] as [SweepPoint, SweepPoint];
    const sentences = family.map((sweep) => {
      const workload = labels.workload(byKey.get(keyOf(lowest.run_id, lowest.arm, sweep.cell)) ?? {});
      return `${workload ? `At ${workload}, ` : ""}${family.length > 3 ? briefly(sweep) : inFull(sweep)}`;
    });
    const range = `${amount(lowest.power_cap_w)} to ${amount(highest.power_cap_w)} W`;
    return {
      title: `Power sweep of ${familyName(points.map((point) => labels.arm(point)))}, ${range}`,
      sentences,
    };
  });
}

// Names that differ in one run of digits are told as one, with a star for the digits.
function familyName(names: string[]): string {
  const parts = names.map((name) => name.split(/(\d+(?:\.\d+)?)/));
  const pattern = (parts[0] as string[]).map((part, index) =>
    parts.every((each) => each[index] === part) ? part : "*",
  );
  const alike = parts.every((each) => each.length === pattern.length);
  return alike && pattern.filter((part) => part === "*").length === 1
    ? pattern.join("")
    : listed(unique(names), 2);
}

const pointAt = ({ points }: Sweep, cap: number | null) => points.find((point) => point.power_cap_w === cap);

function inFull(sweep: Sweep): string {
  const fastest = pointAt(sweep, sweep.best_throughput_cap_w) as SweepPoint;
  const thriftiest = pointAt(sweep, sweep.best_efficiency_cap_w);
  const speed = `${amount(sweep.lowest_cap_within_5pct_w)} W is the lowest cap within 5% of the best throughput (${figure(fastest.output_tok_s)} tok/s at ${amount(fastest.power_cap_w)} W).`;
  if (!thriftiest?.j_per_token)
    return `${speed} Energy was not measured at enough caps to name the most efficient.`;
  const saving = fastest.j_per_token && 1 - thriftiest.j_per_token / fastest.j_per_token;
  const trade = saving
    ? `, ${percent(saving)} less than at ${amount(fastest.power_cap_w)} W for ${percent(1 - thriftiest.output_tok_s / fastest.output_tok_s)} less throughput`
    : "";
  return `${amount(thriftiest.power_cap_w)} W is the most efficient cap: ${figure(thriftiest.j_per_token)} J/token${trade}. ${speed}`;
}

function briefly(sweep: Sweep): string {
  const thriftiest = pointAt(sweep, sweep.best_efficiency_cap_w);
  const speed = `${amount(sweep.lowest_cap_within_5pct_w)} W keeps 95% of the best tok/s.`;
  if (!thriftiest?.j_per_token) return speed;
  return `${amount(thriftiest.power_cap_w)} W is most efficient (${figure(thriftiest.j_per_token)} J/token); ${speed}`;
}
