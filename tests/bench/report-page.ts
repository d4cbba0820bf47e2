import { statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { median } from "simple-statistics";
import { report } from "../../lib/index.js";
import { writeStudy } from "../helpers/study.js";
import { findChromium } from "../real/support/readers.js";
import { inTempFolder } from "./support/files.js";
import { figure, markdownTable } from "./support/table.js";

const LOADS = [[4], [1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 64]];

/** Runs in the page, and notes when each step is first seen. */
const WATCH = `
  window.seen = {};
  new MutationObserver(() => {
    for (const step of [".is-live", "figure svg"]) if (!seen[step] && document.querySelector(step)) seen[step] = performance.now();
  }).observe(document, { childList: true, subtree: true, attributes: true });`;

async function timesOf(browser, path) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, offline: true });
  await page.addInitScript(WATCH);
  await page.goto(pathToFileURL(path).href);
  // Asking often would slow the page.
  let seen = {};
  while (!seen["figure svg"]) seen = await setTimeout(1000).then(() => page.evaluate("seen"));
  await page.close();
  return seen;
}

export const benchPage = () =>
  inTempFolder(async (folder) => {
    const browser = await chromium.launch({ executablePath: await findChromium() });
    const rows = [];
    for (const concurrencies of LOADS) {
      const run = writeStudy({ concurrencies }, join(folder, String(concurrencies.length)));
      const { path } = await report(run, { out: run });
      const runs = [];
      for (let at = 0; at < 5; at++) runs.push(await timesOf(browser, path));
      const [live, chart] = [".is-live", "figure svg"].map((step) => median(runs.map((seen) => seen[step])));
      rows.push({ cells: 36 * concurrencies.length, mb: statSync(path).size / 1e6, live, chart });
    }
    await browser.close();
    const columns = {
      Cells: (row) => row.cells,
      "Page, MB": (row) => figure(row.mb),
      "Ready to choose, s": (row) => figure(row.live / 1000),
      "First chart, s": (row) => figure(row.chart / 1000),
      "Its ratio": (row) => figure(row.chart / rows[0].chart),
    };
    console.log(markdownTable(columns, rows));
  });
