import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import type { Point } from "../link/frame";
import { gapBetween, History, thinned } from "../link/history";
import { NOTHING } from "./model";

/** One point a second, with 10 MiB in use, 5 of them ours, at half load. */
function steady(from: number, seconds: number): Point[] {
  return Array.from({ length: seconds }, (_, n): Point => [from + n, from + n + 1, 10, 5, 50]);
}

const gaps = (points: Point[]) => points.map((point, n) => gapBetween(points[n - 1], point)).filter(Boolean);

test("a merged point has each highest memory, and the load weighted by time", () => {
  const points: Point[] = [
    [64, 65, 90, 1, 100],
    [65, 68, 20, 7, 0],
    [68, 70, null, null, null],
  ];
  deepEqual(thinned(points, 1), [[64, 70, 90, 7, 25]]);
});

test("what is unknown stays unknown when it is merged", () => {
  const unknown = steady(64, 6).map(([start, time]): Point => [start, time, null, null, null]);
  deepEqual(thinned(unknown, 1), [[64, 70, null, null, null]]);
});

test("a night's pause stays a gap, and costs the work around it no detail", () => {
  const points = thinned([...steady(0, 1500), ...steady(40_000, 1500)], 400);
  deepEqual(gaps(points), [38_500]);
  equal(points.length > 200 && points.length <= 400, true);
});

test("older points stay as they are while the curve grows", () => {
  const before = thinned(steady(3, 1000), 400).slice(0, -1);
  deepEqual(thinned(steady(3, 1100), 400).slice(0, before.length), before);
});

test("a page that stays open keeps a bounded copy, with its start and its peak", () => {
  const history = new History();
  const points = steady(0, 10_000);
  points[123] = [123, 124, 80, 70, 50];
  let most = 0;
  points.forEach((point, n) => {
    history.add({ ...NOTHING, serial: n + 1, points: { cpu: [point] } });
    most = Math.max(most, history.points.cpu?.length ?? 0);
  });
  const kept = history.points.cpu ?? [];
  deepEqual([most, kept[0]?.[0], kept.at(-1)?.[1], gaps(kept)], [2000, 0, 10_000, []]);
  deepEqual(
    kept.filter(([, , used]) => used !== 10),
    [[111, 127, 80, 70, 50]],
  );
});

test("two samples of one instant become one point, so that the keyboard can pass it", () => {
  const history = new History();
  history.replace({ ...NOTHING, points: { cpu: [...steady(0, 2), [2, 2, 70, 60, 50], ...steady(2, 1)] } });
  deepEqual(history.points.cpu, [...steady(0, 1), [1, 2, 70, 60, 50], ...steady(2, 1)]);
});
