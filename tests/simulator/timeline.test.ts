import { expect, onTestFinished, test } from "vitest";
import { Timeline } from "../../lib/simulator/timeline.js";
import { now } from "../../lib/util/clock.js";

function timeline() {
  const made = new Timeline();
  onTestFinished(() => made.stop());
  return made;
}

test("deadlines run in order of time, and never early", async () => {
  const line = timeline();
  const start = now();
  const ran = [];
  const at = (ms) =>
    new Promise((resolve) =>
      line.at(start + ms / 1000, () => resolve(ran.push([ms, now() >= start + ms / 1000]))),
    );
  await Promise.all([30, 0.4, 12, 11.5].map(at));
  expect(ran).toEqual([0.4, 11.5, 12, 30].map((ms) => [ms, true]));
});

test("chores keep their order, and run even while deadlines are always overdue", async () => {
  const line = timeline();
  const overdue = () => line.at(0, overdue);
  overdue();
  const ran = [];
  const indices = [...Array(50).keys()];
  await Promise.all(
    indices.map((index) => new Promise((resolve) => line.soon(() => resolve(ran.push(index))))),
  );
  expect(ran).toEqual(indices);
});
