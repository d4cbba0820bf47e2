import type { Summary } from "../../analysis/analyze.js";
import { groupBy, keyOf } from "../../analysis/collections.js";
import { keyOfArm, keyOfCell, Labels } from "../../analysis/labels.js";
import type { Sweep, SweepPoint } from "../../analysis/sweeps.js";
import { energyOf, throughputOf } from "../../analysis/sweeps.js";
import { figure, numeral, percent } from "../../analysis/words.js";
import type { Section } from "./layout.js";

/** A section for each set of arms, with a sentence for each workload. */
export function sweepAnswers({ sweeps, cells }: Summary): Section[] {
  const labels = new Labels(cells);
  const byKey = new Map(cells.map((cell) => [keyOfCell(cell), cell]));
  const families = groupBy(sweeps, ({ points }) => keyOf(points.map(keyOfArm)));
  return families.map((family) => {
    const { points } = family[0];
    const { run_id, arm } = points[0] as SweepPoint;
    const sentences = family.map((sweep) => {
      const workload = labels.workload(byKey.get(keyOfCell({ run_id, arm, cell: sweep.cell })) ?? {});
      return `${workload ? `At ${workload}, ` : ""}${family.length > 3 ? briefly(sweep) : inFull(sweep)}`;
    });
    return { title: `Power sweep of ${labels.arms(points)}`, sentences };
  });
}

const pointAt = ({ points }: Sweep, cap: number | null) => points.find((point) => point.power_cap_w === cap);

const unitsOf = ({ points }: Sweep) =>
  points[0]?.output_tok_s === null
    ? { speed: "audio s/s", energy: "J/audio s" }
    : { speed: "tok/s", energy: "J/token" };

function inFull(sweep: Sweep): string {
  const fastest = pointAt(sweep, sweep.best_throughput_cap_w) as SweepPoint;
  const thriftiest = pointAt(sweep, sweep.best_efficiency_cap_w);
  const [joules, units] = [thriftiest && energyOf(thriftiest), unitsOf(sweep)];
  const lowest = sweep.lowest_cap_within_5pct_w;
  const top = `${figure(throughputOf(fastest))} ${units.speed}`;
  const speed = `${numeral(lowest)} W is the lowest cap within 5% of the best throughput (${lowest === fastest.power_cap_w ? `its own ${top}` : `${top} at ${numeral(fastest.power_cap_w)} W`}).`;
  if (!thriftiest || !joules)
    return `${speed} Energy was not measured at enough caps to name the most efficient.`;
  const saving = 1 - joules / (energyOf(fastest) ?? joules);
  const trade = saving
    ? `, ${percent(saving)} less than at ${numeral(fastest.power_cap_w)} W for ${percent(1 - throughputOf(thriftiest) / throughputOf(fastest))} less throughput`
    : "";
  return `${numeral(thriftiest.power_cap_w)} W is the most efficient cap: ${figure(joules)} ${units.energy}${trade}. ${speed}`;
}

function briefly(sweep: Sweep): string {
  const thriftiest = pointAt(sweep, sweep.best_efficiency_cap_w);
  const [joules, units] = [thriftiest && energyOf(thriftiest), unitsOf(sweep)];
  const speed = `${numeral(sweep.lowest_cap_within_5pct_w)} W keeps 95% of the best ${units.speed}.`;
  if (!thriftiest || !joules) return speed;
  return `${numeral(thriftiest.power_cap_w)} W is most efficient (${figure(joules)} ${units.energy}); ${speed}`;
}
