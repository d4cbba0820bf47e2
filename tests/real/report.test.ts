import { statSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { streambench, tempFolder } from "../helpers/cli.js";
import { failure, waves, writeFile } from "../helpers/results.js";
import { writeStudy } from "../helpers/study.js";
import { findChromium } from "./support/readers.js";

let browser;
beforeAll(async () => {
  browser = await chromium.launch({ executablePath: await findChromium() });
  return () => browser.close();
});

/** Reports on `results` and opens the page with the network off. `troubles` gathers all that should not happen. */
async function open(results, options = {}) {
  const cwd = tempFolder();
  await streambench(["report", results, "--out", "page.html", "--figures", "."], { cwd, reject: true });
  const page = await browser.newPage({ offline: true, viewport: { width: 1280, height: 900 }, ...options });
  onTestFinished(() => page.close());
  const troubles = [];
  page.on("console", (message) => troubles.push(message.text()));
  page.on("pageerror", (error) => troubles.push(error.message));
  page.on("request", (request) => request.isNavigationRequest() || troubles.push(request.url()));
  const show = (name) => page.goto(pathToFileURL(join(cwd, name)).href);
  await show("page.html");
  return { page, troubles, show, bytes: statSync(join(cwd, "page.html")).size };
}

const columnOf = (page, index) =>
  page.locator("#table table").first().locator(`tbody td:nth-child(${index})`).allTextContents();

/** The texts of the figures that lie over each other, or beyond the figure's edge. */
function misplacedTexts() {
  for (const details of document.querySelectorAll("details")) details.open = true;
  return [...document.querySelectorAll("svg")].flatMap((svg) => {
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll('text:not([opacity="0"])')].map((text) => [
      text.textContent,
      text.getBoundingClientRect(),
    ]);
    const overlap = (a, b) =>
      Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
      Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
    return texts
      .filter(
        ([, box], index) =>
          box.left < frame.left ||
          box.right > frame.right ||
          texts.slice(0, index).some(([, other]) => overlap(box, other)),
      )
      .map(([text]) => text);
  });
}

test("a report of 36 arms opens offline, is legible, and hovers and sorts", async () => {
  const { page, troubles, bytes } = await open(writeStudy());
  expect(bytes).toBeLessThan(5e6);
  expect(await page.locator("figure:visible").evaluateAll((all) => all.map(({ id }) => id))).toEqual([
    "output_tok_s-by-power_cap_w",
    "j_per_token-by-power_cap_w",
    "output_tok_s_per_kw-by-decode_tok_s",
    "output_tok_s-by-ttft_ms",
    "output_tok_s-by-decode_tok_s",
    "output_tok_s-by-concurrency",
    "ttft_ms-by-concurrency",
    "decode_tok_s-by-concurrency",
    "ttft_ms-distribution",
    "decode_tok_s-distribution",
    "round-timeline-1",
    "round-timeline-2",
    "ratios-7",
  ]);
  expect(await page.evaluate(misplacedTexts)).toEqual([]);

  const mark = page.locator(
    '#j_per_token-by-power_cap_w svg:visible [aria-label^="ollama-fp16-450W · concurrency 64"]',
  );
  await mark.scrollIntoViewIfNeeded();
  await expect
    .poll(async () => {
      await mark.hover({ force: true });
      return page.locator("#tip:visible").allTextContents();
    })
    .toEqual([expect.stringMatching(/^ollama-fp16-450W\nconcurrency 64\n.*J\/token.*not binding/s)]);
  await page.locator("h1").hover();
  expect(await page.locator("#tip").isHidden()).toBe(true);

  const medians = async () => (await columnOf(page, 4)).map((text) => Number(text.replace(/[,*]/g, "")));
  const ascending = (await medians()).sort((a, b) => a - b);
  expect(ascending).toHaveLength(252);
  expect(await medians()).not.toEqual(ascending);
  const heading = page.locator("#table").getByRole("button", { name: "p50" }).first();
  await heading.click();
  expect(await medians()).toEqual(ascending);
  await heading.press("Enter");
  expect(await medians()).toEqual(ascending.toReversed());

  await page.setViewportSize({ width: 390, height: 800 });
  expect(await page.evaluate(misplacedTexts)).toEqual([]);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(390);
  expect(await page.locator("figure svg:visible").count()).toBe(await page.locator("figure").count());
  expect(troubles).toEqual([]);
});

test("names and errors stay text in the page, its tooltips and an exported figure, and the unknown sorts last", async () => {
  const name = '<b id="bold">&amp;</b>';
  const error = '</script><b id="bold">';
  const lines = [
    ...waves({ arm: name }),
    ...waves({ arm: "0-dead", each: () => failure("server", error) }),
    ...waves({ arm: "slow", ttft: 1500 }),
  ];
  const { page, troubles, show } = await open(writeFile(lines));
  expect(await page.locator("#findings").textContent()).toContain(error);
  for (const order of [
    [name, "slow", "0-dead"],
    ["slow", name, "0-dead"],
  ]) {
    await page.locator("#table").getByRole("button", { name: "p50" }).first().click();
    expect(await columnOf(page, 1)).toEqual(order);
  }
  await page.locator('#ttft_ms-distribution [aria-label^="<b"]').last().dispatchEvent("pointermove");
  expect(await page.locator("#tip").textContent()).toContain(name);
  expect(await page.locator("#bold").count()).toBe(0);

  await show("ttft_ms-distribution.svg");
  expect(await page.locator("parsererror").count()).toBe(0);
  expect(await page.locator("text").allTextContents()).toContain(name);
  expect(await page.evaluate(misplacedTexts)).toEqual([]);
  expect(troubles).toEqual([]);
});

test("the page needs no script to be read, and fits a phone", async () => {
  const { page } = await open(writeFile(waves()), {
    javaScriptEnabled: false,
    viewport: { width: 390, height: 800 },
  });
  const boxes = await Promise.all(
    (await page.locator("figure svg:visible").all()).map((svg) => svg.boundingBox()),
  );
  expect(boxes.map(({ x, width, height }) => x + width <= 390 && height > 30)).toEqual([true, true, true]);
});
