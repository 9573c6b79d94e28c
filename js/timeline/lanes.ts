// What a timeline shows, from top to bottom on one time axis: a card's memory, its load, and the host's RAM.

import { MIB } from "../cards/gauge";
import { type Card, HOST, type Point, type View } from "../link/frame";
import { type History, neededAt, thinned } from "../link/history";
import { Axis, MOST_COLUMNS } from "./axis";

/** The heights of a lane's zero and of its maximum. The whole plot is 100 high. */
export type Range = [zero: number, full: number];

export interface MemoryLane {
  card: Card;
  range: Range;
  points: Point[];
  /** In MiB. */
  top: number;
}

export interface Lanes {
  axis: Axis;
  memory: MemoryLane;
  load: Range;
  /** Null where `memory` is the RAM already, or where none was recorded. */
  ram: MemoryLane | null;
}

const TWO_LANES: Record<"memory" | "load", Range> = { memory: [74, 0], load: [100, 80] };
const THREE_LANES: Record<"memory" | "load" | "ram", Range> = {
  memory: [46, 0],
  load: [64, 50],
  ram: [100, 68],
};
const SHORTEST_SCALE_MIB = 1024;
// Seconds. One probe's samples can come a little after another's.
const SILENCE = 10;

export function lanesOf(card: Card, { host }: View, history: History): Lanes {
  const ram = (history.points[HOST] ?? []).map(withinUsed);
  const lane = (of: Card, range: Range, points: Point[]) => ({
    card: of,
    range,
    points,
    top: topOf(of, points, history),
  });
  if (card.id === HOST || ram.length === 0) {
    const points = card.id === HOST ? ram : (history.points[card.id] ?? []);
    const axis = new Axis(points, isFilling(card));
    return { axis, memory: lane(card, TWO_LANES.memory, axis.points), load: TWO_LANES.load, ram: null };
  }
  const axis = new Axis(asLongAs(ram, history.points[card.id] ?? []), isFilling(card) || isFilling(host));
  const shown = ram.filter(([, time]) => time >= axis.start);
  return {
    axis,
    memory: lane(card, THREE_LANES.memory, axis.points),
    load: THREE_LANES.load,
    ram: lane(host, THREE_LANES.ram, thinned(shown, MOST_COLUMNS)),
  };
}

const isFilling = ({ shortage }: Card) => Boolean(shortage?.growth);

/** A resident size counts mapped files, which the RAM in use leaves out as cache. */
function withinUsed(point: Point): Point {
  const [start, time, used, own, load] = point;
  if (used === null || Math.max(own ?? 0, neededAt(point) ?? 0) <= used) return point;
  return [start, time, used, used, load];
}

/** A device that has fallen silent goes on as unknown, or the RAM's curve would end with it. */
function asLongAs(ram: Point[], device: Point[]): Point[] {
  const end = device.at(-1)?.[1] ?? 0;
  if ((ram.at(-1)?.[1] ?? 0) < end + SILENCE) return device;
  const later = ram.filter(([, time]) => time > end);
  return [...device, ...later.map(([start, time]): Point => [Math.max(start, end), time, null, null, null])];
}

/** Without the memory's size, the scale ends at the highest figure. */
function topOf({ id, gauge }: Card, points: Point[], history: History): number {
  if (gauge.total) return gauge.total / MIB;
  const peak = history.highlights[id]?.peak?.mib ?? 0;
  return Math.max(SHORTEST_SCALE_MIB, peak, ...points.map(([, , used, own]) => used ?? own ?? 0));
}

/** From the last figure on at the present growth, until the memory is full or the axis ends. */
export function projection({ card, points, top }: MemoryLane, axis: Axis): [time: number, mib: number][] {
  const growth = (card.shortage?.growth ?? 0) / MIB;
  const used = points.at(-1)?.[2] ?? null;
  if (growth <= 0 || used === null) return [];
  const seconds = Math.min(Math.max(top - used, 0) / growth, axis.future.seconds);
  return [
    [axis.end, used],
    [axis.end + seconds, used + growth * seconds],
  ];
}
