import { readFileSync, statSync } from "node:fs";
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
  const show = (name, fragment = "") => page.goto(pathToFileURL(join(cwd, name)).href + fragment);
  await show("page.html");
  if (options.javaScriptEnabled !== false) await drawAll(page);
  return { page, troubles, show, cwd, bytes: statSync(join(cwd, "page.html")).size };
}

/** Large charts wait to be scrolled to, or for printing. */
async function drawAll(page) {
  await page.locator(".is-live main:not([aria-busy])").waitFor();
  await page.evaluate(() => dispatchEvent(new Event("beforeprint")));
  await expect.poll(() => page.locator("figure:empty:visible").count(), { timeout: 60_000 }).toBe(0);
}

const tipsIn = (page, selector) =>
  page
    .locator(`${selector} .role-mark > [aria-label]`)
    .evaluateAll((all) => all.map((mark) => mark.ariaLabel));

const columnOf = (page, index) =>
  page
    .locator("#table table")
    .first()
    .locator(`tbody tr:not([hidden]) td:nth-child(${index})`)
    .allTextContents();

/** The texts of the figures that lie over each other, or beyond the figure's edge. */
function misplacedTexts() {
  return [...document.querySelectorAll("figure svg")].flatMap((svg) => {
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
  await page.locator("figure.stale").first().waitFor({ state: "attached" });
  await drawAll(page);
  expect(await page.evaluate(misplacedTexts)).toEqual([]);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(390);
  const widths = await page
    .locator("figure svg")
    .evaluateAll((all) => all.map((svg) => svg.width.baseVal.value));
  expect(Math.max(...widths)).toBeLessThan(375);
  expect(troubles).toEqual([]);
});

test("the page draws the marks of the exported figures", async () => {
  const { page, cwd } = await open(writeStudy({ concurrencies: [1, 8] }));
  for (const id of await page.locator("figure:visible").evaluateAll((all) => all.map(({ id }) => id))) {
    const { values } = JSON.parse(readFileSync(join(cwd, `${id}.vl.json`), "utf8")).data;
    expect(new Set(await tipsIn(page, `#${id}`)), id).toEqual(
      new Set(values.flatMap(({ tip }) => tip ?? [])),
    );
  }
});

test("every chart and table follows a choice, which the address keeps and Back undoes", async () => {
  const { page, troubles, show } = await open(writeStudy({ concurrencies: [1, 4, 16, 64] }));
  const arms = ["ollama-q8_0-300W", "vllm-awq-250W"];
  await page.getByText("Choose arms and workloads").click();
  for (const name of [...arms, "1", "16"]) await page.getByRole("checkbox", { name, exact: true }).check();
  async function expectChosen() {
    await drawAll(page);
    expect(await columnOf(page, 1)).toEqual([arms[0], arms[0], arms[1], arms[1]]);
    expect(await columnOf(page, 2)).toEqual(["1", "16", "1", "16"]);
    expect(await page.locator("#comparison tbody tr:not([hidden])").count()).toBe(4);
    const tips = (await tipsIn(page, "main")).join("\n");
    expect(new Set(tips.match(/\w+-\w+-\d+W/g))).toEqual(new Set(arms));
    expect(new Set(tips.match(/concurrency \d+/g))).toEqual(new Set(["concurrency 1", "concurrency 16"]));
    expect(await page.locator("#power").isHidden()).toBe(true);
    expect(await page.locator("#choice summary").textContent()).toContain("4 of 144 cells");
  }
  await expectChosen();
  await page.getByRole("link", { name: "Table" }).click();
  const { hash } = new URL(page.url());
  await page.goBack();
  expect(await columnOf(page, 2)).toEqual(["1", "1"]);

  await page.goto("about:blank");
  await show("page.html", hash);
  await expectChosen();
  await page.getByText("Choose arms and workloads").click();
  expect(await page.getByRole("checkbox", { checked: true }).count()).toBe(4);
  await page.getByRole("link", { name: "Show all" }).click();
  expect(await columnOf(page, 1)).toHaveLength(144);
  expect(troubles).toEqual([]);
});

test("a choice keeps the reader at the section that was being read", async () => {
  const { page } = await open(writeStudy({ concurrencies: [1, 8] }));
  await page.getByRole("link", { name: "Distributions" }).click();
  await page.getByText("Choose arms and workloads").click();
  await page.locator("#distributions").evaluate((section) => section.scrollIntoView());
  for (const name of ["vllm-awq-250W", "vllm-fp8-250W"]) {
    await page.getByRole("checkbox", { name }).check();
    await drawAll(page);
    const { y } = await page.locator("#distributions").boundingBox();
    expect([y > 0, y < 800]).toEqual([true, true]);
  }
});

test.each([1280, 375])(
  "at %i px, a cell opens to its rounds, a round to its streams, and a failed one to its own error",
  async (width) => {
    const each = (index, repeat) =>
      index === 2 && repeat > 0
        ? failure("server", `<b>lost</b> in repeat ${repeat}`)
        : { ttft: 100 + 10 * repeat };
    const { page, troubles } = await open(writeFile([...waves({ arm: "a" }), ...waves({ arm: "b", each })]), {
      viewport: { width, height: 800 },
    });
    const dialog = page.getByRole("dialog");
    const column = (at) => dialog.locator(`td:nth-child(${at})`).allTextContents();
    await page.locator("#table").getByRole("link", { name: "b", exact: true }).first().click();
    expect([await column(2), await column(5)]).toEqual([
      ["4/4", "3/4", "3/4"],
      ["100", "110", "120"],
    ]);
    await dialog.getByRole("link", { name: "repeat 2" }).click();
    expect(await column(2)).toEqual(["length", "length", "failed: server", "length"]);
    await dialog.locator('[aria-label*="failed: server"]').last().click({ force: true });
    expect(await dialog.textContent()).toContain("<b>lost</b> in repeat 2");
    await page.reload();
    expect(await dialog.locator("h2").textContent()).toBe("stream 2");
    expect((await dialog.boundingBox()).width).toBeLessThanOrEqual(width);
    await page.keyboard.press("Escape");
    await dialog.waitFor({ state: "hidden" });
    expect(new URL(page.url()).hash).toBe("");
    expect(troubles).toEqual([]);
  },
);

test("the keyboard reads a chart's values, and opens one", async () => {
  const { page } = await open(
    writeFile([1, 2, 4].flatMap((concurrency) => waves({ concurrency, ttft: 100 * concurrency }))),
  );
  await page.locator("#ttft_ms-by-concurrency").focus();
  for (const [key, value] of [
    ["ArrowRight", 100],
    ["End", 400],
    ["ArrowLeft", 200],
  ]) {
    await page.keyboard.press(key);
    expect(await page.locator("#tip:visible").textContent()).toContain(`first token ${value} ms`);
  }
  await page.keyboard.press("Enter");
  expect(await page.getByRole("dialog").locator("h2").textContent()).toBe("a, concurrency 2");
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
  await page.locator("#table").getByRole("link", { name }).first().click();
  expect(await page.getByRole("dialog").locator("h2").textContent()).toContain(name);
  expect(await page.locator("#bold").count()).toBe(0);

  await show("ttft_ms-distribution.svg");
  expect(await page.locator("parsererror").count()).toBe(0);
  expect(await page.locator("text").allTextContents()).toContain(name);
  expect(await page.evaluate(misplacedTexts)).toEqual([]);
  expect(troubles).toEqual([]);
});

test("the answer and the tables need no script", async () => {
  const { page } = await open(writeFile([...waves({ arm: "a" }), ...waves({ arm: "b", speed: 80 })]), {
    javaScriptEnabled: false,
  });
  expect(await page.locator("#answer").innerText()).toMatch(/b has the highest total throughput/);
  expect(await columnOf(page, 1)).toEqual(["a", "b"]);
  expect(await page.locator("h2:visible").allTextContents()).toEqual(["Comparison", "Table", "Methods"]);
});

test("on a dark screen 375 px wide, all text stands out from the page, and a ratio keeps to its line", async () => {
  const lines = [
    ...waves({ arm: "a" }),
    ...waves({ arm: "b", speed: 50, each: (at) => (at ? {} : failure()) }),
  ];
  const { page, troubles } = await open(writeFile(lines), {
    colorScheme: "dark",
    viewport: { width: 375, height: 800 },
  });
  expect(await page.evaluate(misplacedTexts)).toEqual([]);
  await page.getByText("The ratios as a table").click();
  const { paper, dimmest, brightestArea } = await page.evaluate(() => {
    const lightOf = (color) => Math.max(...color.match(/\d+/g).slice(0, 3));
    const lights = (selector, property) =>
      [...document.querySelectorAll(selector)].map((node) => lightOf(getComputedStyle(node)[property]));
    return {
      paper: lights("body", "backgroundColor")[0],
      dimmest: Math.min(...lights("figure text", "fill"), ...lights("main :not(svg, svg *, input)", "color")),
      brightestArea: Math.max(...lights("figure svg, .notice, #choice, thead, tr", "backgroundColor")),
    };
  });
  expect([paper < 40, dimmest > 150, brightestArea < 70]).toEqual([true, true, true]);
  const boxes = await Promise.all(
    (await page.locator("#comparison td").all()).map((cell) => cell.boundingBox()),
  );
  expect(boxes.length).toBeGreaterThan(9);
  expect(boxes.filter(({ width, height }) => width < 60 || height > 40)).toEqual([]);
  const row = page.locator("#table tbody tr").first();
  await row.locator("td").last().scrollIntoViewIfNeeded();
  const [name, load, last] = await Promise.all(
    [0, 1, -1].map((at) => row.locator("td").nth(at).boundingBox()),
  );
  expect([name.x >= 0, load.x > name.x, last.x > load.x, last.y]).toEqual([true, true, true, name.y]);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(375);
  expect(troubles).toEqual([]);
});

test("a frontier without a trade-off is folded, and the folded ratios are printed", async () => {
  const { page } = await open(writeFile([50, 60, 70].flatMap((speed) => waves({ arm: `a${speed}`, speed }))));
  expect(await page.locator("#frontier summary").allTextContents()).toContain(
    "Total throughput against decode speed (no trade-off is shown)",
  );
  const isShown = () => page.locator("#comparison table").evaluate((table) => table.checkVisibility());
  expect(await isShown()).toBe(false);
  await page.emulateMedia({ media: "print" });
  expect(await isShown()).toBe(true);
});

test("ratios of more figures than fit the page leave room for the names", async () => {
  const { page } = await open(writeStudy({ concurrencies: [1, 8] }), {
    viewport: { width: 900, height: 900 },
  });
  await page.getByText("The ratios as a table").click();
  expect((await page.locator("#comparison td").first().boundingBox()).width).toBeGreaterThan(120);
});
