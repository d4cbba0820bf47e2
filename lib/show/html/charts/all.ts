import type { Comparison } from "../../comparison.js";
import type { ChartedCells } from "../charted-cells.js";
import type { Chart } from "./chart.js";
import { comparisonCharts } from "./comparison.js";
import { distributionCharts } from "./distributions.js";
import { fidelityCharts } from "./fidelity.js";
import { frontierCharts } from "./frontier.js";
import { historyCharts } from "./history.js";
import { lengthCharts, turnCharts } from "./lengths.js";
import { loadCharts } from "./load.js";
import { powerCharts } from "./power.js";
import { searchCharts } from "./search.js";
import { timelineCharts } from "./timeline.js";

/** The charts of each part of the page. Those of the plan's question come first. */
export const CHARTS = {
  history: historyCharts,
  search: searchCharts,
  fidelity: fidelityCharts,
  power: powerCharts,
  frontier: frontierCharts,
  load: (chosen) => [...loadCharts(chosen), ...lengthCharts(chosen), ...turnCharts(chosen)],
  distributions: distributionCharts,
  timeline: timelineCharts,
  comparison: (chosen, comparison) => (comparison ? comparisonCharts(chosen, comparison) : []),
} satisfies Record<string, (chosen: ChartedCells, comparison: Comparison | null) => Chart[]>;
