import { mainWorkload } from "../../figures/cell-summary.js";
import type { CellSummary } from "../../judge/cell.js";
import { outsideSearches } from "../../judge/searches.js";
import { keyOfArm, keyOfCell } from "../../read/run.js";
import { LOAD_LEVELS, type SettingKey } from "../../read/settings.js";
import { groupBy, unique } from "../../util/collections.js";
import { Labels } from "../labels.js";
import type { Summary } from "../summary.js";
import { DELIVERY_COLUMNS, turnGrids } from "./delivery-grids.js";
import { agreementText } from "./fidelity-sentences.js";
import { fits, type Grid, type GridRow } from "./grid.js";
import { overTime } from "./history-sentences.js";
import { joined } from "./layout.js";
import { MAX_NAMED } from "./leader-sentences.js";
import {
  briefColumns,
  extraColumns,
  type FigureColumn,
  figureColumns,
  OK_COLUMN,
  SETTING_TITLES,
  settingText,
} from "./summary-columns.js";

/** Which labels are columns. The others go in a heading above the rows that share them. */
interface LabelPlaces {
  arm: boolean;
  settings: SettingKey[];
}

/** With the lines above and below it, such a table fills a screen of 50. */
const MAX_BRIEF_ROWS = 36;
const MAX_BRIEF_ROWS_WITH_TURNS = 24;

// Text and speech share few figures, so each has tables of its own.
const byKind = (cells: CellSummary[]) => groupBy(cells, (cell) => cell.speech);

/** All the tables of a summary. */
export function summaryGrids(summary: Summary, narrow: boolean): Grid[] {
  return byKind(overTime(summary.cells, summary)).flatMap((own) => {
    const labels = new Labels(own, summary.cells);
    const grids = gridMaker(own, labels, narrow);
    return [
      ...grids(figureColumns("main", own[0].speech, own), findingsColumn(summary), true),
      ...grids(
        [...extraColumns(own, own[0].speech), ...figureColumns("server", own[0].speech, own)],
        [],
        false,
      ),
      ...grids(DELIVERY_COLUMNS, [], false),
      ...turnGrids(own, labels),
    ];
  });
}

/** The cells that fit a screen: all, or else those of the main workload and those on which a search's answer rests. */
export function briefCells({ cells, searches, headlines, histories }: Summary): CellSummary[] {
  if (cells.length <= MAX_BRIEF_ROWS) return cells;
  const confirmed = searches.flatMap(({ probes, best, lowest_failed }) =>
    probes.filter(
      ({ level, fresh_rounds }) =>
        fresh_rounds > 0 && (!best || !lowest_failed || level === best || level === lowest_failed),
    ),
  );
  const wanted = new Set([...mainWorkload(outsideSearches(cells, searches)), ...confirmed].map(keyOfCell));
  const kept = cells.filter((cell) => wanted.has(keyOfCell(cell)));
  const candidates = kept.length > 0 ? kept : cells;
  // The table must hold the cells that the answer above it names.
  const named = new Set(
    headlines
      .flatMap(({ leaders, runner_up }) => [...leaders.slice(0, MAX_NAMED), runner_up ?? []].flat())
      .map(keyOfCell),
  );
  const isNamed = (cell: CellSummary) => Number(named.has(keyOfCell(cell)));
  // Of a history, the latest runs.
  const recency = (a: CellSummary, b: CellSummary) =>
    String(b.started_at).localeCompare(String(a.started_at));
  const shown = new Set(
    candidates
      .toSorted(histories.length > 0 ? recency : (a, b) => isNamed(b) - isNamed(a))
      .slice(0, MAX_BRIEF_ROWS),
  );
  return candidates.filter((cell) => shown.has(cell));
}

/** The main figures of `cells`, and a conversation's turns where there is room. */
export function briefGrids(
  summary: Summary,
  cells: CellSummary[],
  { narrow, pointsToFindings }: { narrow: boolean; pointsToFindings: boolean },
): Grid[] {
  return byKind(overTime(cells, summary)).flatMap((own) => {
    const labels = new Labels(
      summary.cells.filter(({ speech }) => speech === own[0].speech),
      summary.cells,
    );
    const columns = [...briefColumns(own, own[0].speech), agreementColumn(summary)];
    const last = pointsToFindings ? findingsColumn(summary) : [];
    const turns = turnGrids(own, labels).filter(
      ({ rows }) => cells.length + rows.length <= MAX_BRIEF_ROWS_WITH_TURNS,
    );
    return [...gridMaker(own, labels, narrow)(columns, last, true), ...turns];
  });
}

function agreementColumn({ fidelity }: Summary): FigureColumn {
  const shares = new Map(fidelity.map((entry) => [keyOfArm(entry), entry.top1_agreement]));
  function text(cell: CellSummary): string | null {
    const share = shares.get(keyOfArm(cell)) ?? null;
    return share === null ? null : agreementText(share);
  }
  return { group: "same", title: "token", align: "right", text };
}

/** Makes tables of `own`. With `narrow`, labels move into headings and columns into further tables until all fit. */
function gridMaker(own: CellSummary[], labels: Labels, narrow: boolean) {
  const loads = LOAD_LEVELS.filter((name) => own.some((cell) => cell[name] !== null));
  const others = labels.varying.filter((name) => !LOAD_LEVELS.some((load) => load === name));
  const placings: LabelPlaces[] = [
    { arm: true, settings: [...others, ...loads] },
    {
      arm: true,
      settings: [...others, ...loads].filter((name) => unique(own.map((cell) => cell[name])).length > 1),
    },
    { arm: false, settings: [...others, ...loads] },
    { arm: false, settings: loads },
  ];
  function grids(all: FigureColumn[], last: FigureColumn[], everyCell: boolean): Grid[] {
    const columns = all.filter((column) => own.some((cell) => column.text(cell) !== null));
    const cells = own.filter((cell) => everyCell || columns.some((column) => column.text(cell) !== null));
    if (cells.length === 0) return [];
    const candidates = placings.map((placing) =>
      gridOf(cells, [OK_COLUMN, ...columns, ...last], placing, labels),
    );
    const chosen = narrow ? candidates.find(fits) : candidates[0];
    const groups = groupBy(columns, (column) => column.group);
    if (chosen || groups.length < 2) return [chosen ?? (candidates.at(-1) as Grid)];
    const half = Math.ceil(groups.length / 2);
    return [
      ...grids(groups.slice(0, half).flat(), last, everyCell),
      ...grids(groups.slice(half).flat(), [], false),
    ];
  }
  return grids;
}

/** Points each row to the numbered findings that concern it, unless there is only one row to concern. */
function findingsColumn({ findings, cells }: Summary): FigureColumn[] {
  const concerned = findings.map((finding) => new Set(finding.cells.map(keyOfCell)));
  if (cells.length < 2 || concerned.every((keys) => keys.size === 0)) return [];
  function text(cell: CellSummary): string {
    const numbers = concerned.flatMap((keys, index) => (keys.has(keyOfCell(cell)) ? [index + 1] : []));
    return numbers.length > 4 ? `${numbers.slice(0, 3).join(",")},…` : numbers.join(",");
  }
  return [{ title: "see", align: "left", text }];
}

function gridOf(cells: CellSummary[], figures: FigureColumn[], placing: LabelPlaces, labels: Labels): Grid {
  const inHeading = unique([...labels.varying, ...LOAD_LEVELS]).filter(
    (name) => !placing.settings.includes(name),
  );
  const titleOf = (cell: CellSummary) =>
    joined([!placing.arm && labels.arm(cell), labels.workload(cell, inHeading)]);
  const texts = figures.map((column) => cells.map((cell) => column.text(cell) ?? "-"));
  const rows = cells.map((cell, index): GridRow => {
    const title = titleOf(cell);
    const isFirst = index === 0 || title !== titleOf(cells[index - 1] as CellSummary);
    const labelTexts = [
      placing.arm ? labels.arm(cell) : "",
      ...placing.settings.map((name) => settingText(cell[name])),
    ];
    return {
      cell,
      heading: title && isFirst ? title : undefined,
      texts: [...labelTexts, ...texts.map((column) => column[index] as string)],
      styles: [...labelTexts.map(() => undefined), ...figures.map((column) => styleOf(column, cell))],
    };
  });
  const settings = placing.settings.map((name) => ({
    title: SETTING_TITLES[name] ?? name,
    align: "right" as const,
  }));
  return { columns: [{ title: placing.arm ? "arm" : "", align: "left" }, ...settings, ...figures], rows };
}

function styleOf(column: FigureColumn, cell: CellSummary) {
  if (column === OK_COLUMN) return cell.failed > 0 ? "red" : undefined;
  return column.title === "see" ? "yellow" : undefined;
}
