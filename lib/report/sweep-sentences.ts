import type { Summary } from "../analysis/analyze.js";
import { groupBy, keyOf } from "../analysis/collections.js";
import { Labels } from "../analysis/labels.js";
import type { Sweep, SweepPoint } from "../analysis/sweeps.js";
import { amount, figure, percent } from "../analysis/words.js";
import type { Section } from "./sections.js";

/** A section for each set of arms, with a sentence for each workload. */
export function sweepAnswers({ sweeps, cells }: Summary): Section[] {
  const labels = new Labels(cells);
  const byKey = new Map(cells.map((cell) => [keyOf(cell.run_id, cell.arm, cell.cell), cell]));
  const families = groupBy(sweeps, ({ points }) => keyOf(points.map(({ run_id, arm }) => [run_id, arm])));
  return families.map((family) => {
    const { points } = family[0];
    const { run_id, arm } = points[0] as SweepPoint;
    const sentences = family.map((sweep) => {
      const workload = labels.workload(byKey.get(keyOf(run_id, arm, sweep.cell)) ?? {});
      return `${workload ? `At ${workload}, ` : ""}${family.length > 3 ? briefly(sweep) : inFull(sweep)}`;
    });
    return { title: `Power sweep of ${labels.arms(points)}`, sentences };
  });
}

const pointAt = ({ points }: Sweep, cap: number | null) => points.find((point) => point.power_cap_w === cap);

function inFull(sweep: Sweep): string {
  const fastest = pointAt(sweep, sweep.best_throughput_cap_w) as SweepPoint;
  const thriftiest = pointAt(sweep, sweep.best_efficiency_cap_w);
  const lowest = sweep.lowest_cap_within_5pct_w;
  const top = `${figure(fastest.output_tok_s)} tok/s`;
  const speed = `${amount(lowest)} W is the lowest cap within 5% of the best throughput (${lowest === fastest.power_cap_w ? `its own ${top}` : `${top} at ${amount(fastest.power_cap_w)} W`}).`;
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
