import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import { type Card, HOST, type Point, type Shortage } from "../link/frame";
import { History } from "../link/history";
import { withActivity } from "../link/view";
import { lanesOf, projection } from "../timeline/lanes";
import { ACTIVITY, frame, NOTHING } from "./model";

const MIB = 2 ** 20;
const gauge = { ...ACTIVITY.host.gauge, total: 1000 * MIB };

function steady(seconds: number, used: number, own: number): Point[] {
  return Array.from({ length: seconds }, (_, n): Point => [1000 + n, 1001 + n, used, own, 50]);
}

function lanes(points: Record<string, Point[]>, shortages: Shortage[] = []) {
  const sent = { ...frame().view, cards: [{ id: "nvidia:0", gauge } as Card] };
  const view = withActivity(sent, { ...ACTIVITY, host: { ...ACTIVITY.host, gauge }, shortages });
  const history = new History();
  history.replace({ ...NOTHING, points });
  return lanesOf(view.cards[0] as Card, view, history);
}

function projected(mibASecond: number | null) {
  const growth = mibASecond === null ? null : mibASecond * MIB;
  const shortage = { device: HOST, headline: "", rest: "", growth, seconds_left: null };
  const { axis, ram } = lanes({ "nvidia:0": steady(86, 10, 5), [HOST]: steady(86, 900, 800) }, [shortage]);
  return ram && projection(ram, axis).map(([time, mib]) => [axis.place(time).toFixed(2), Math.round(mib)]);
}

test("a projection has the slope of the growth, and ends where memory is full or the axis ends", () => {
  deepEqual(projected(20), [
    ["0.86", 900],
    ["0.91", 1000],
  ]);
  deepEqual(projected(1), [
    ["0.86", 900],
    ["1.00", 914],
  ]);
  deepEqual(projected(null), []);
});

test("this notebook's RAM is never drawn above all that is in use", () => {
  deepEqual(lanes({ [HOST]: steady(1, 500, 600) }).ram?.points, [[1000, 1001, 500, 500, 50]]);
});

test("the RAM's curve goes on after a device has fallen silent", () => {
  const { axis, memory } = lanes({ "nvidia:0": steady(30, 10, 5), [HOST]: steady(90, 900, 800) });
  equal(axis.end, 1090);
  deepEqual([axis.gaps, memory.points.at(-1)?.[2]], [[], null]);
});
