// The page's copy of the timeline. The kernel sends it whole once, and then what is new.

import type { Band, Highlights, Point, TimelineData } from "./frame";

const MOST_POINTS = 2000;
const MOST_BANDS = 400;

export class History {
  points: Record<string, Point[]> = {};
  highlights: Record<string, Highlights> = {};
  /** Whether news has been missed since the whole was last sent. */
  hasGap = false;
  private ended: Band[] = [];
  private open: Band[] = [];
  private serial = 0;

  /** Oldest first. */
  get bands(): Band[] {
    return [...this.ended, ...this.open];
  }

  replace(whole: TimelineData): void {
    this.points = {};
    this.ended = [];
    this.highlights = {};
    this.hasGap = false;
    this.take(whole);
  }

  add(news: TimelineData): void {
    if (news.serial <= this.serial) return;
    this.hasGap ||= news.serial > this.serial + 1;
    this.take(news);
  }

  private take({ serial, points, bands, open, highlights }: TimelineData): void {
    for (const [device, fresh] of Object.entries(points)) {
      const known = this.points[device] ?? [];
      // The cursor is a time, so no two points may share one. The first news can also repeat the whole's end.
      for (const point of fresh) {
        const last = known.at(-1);
        if (!last || point[1] > last[1]) known.push(point);
        else if (point[1] === last[1]) known[known.length - 1] = merged([last, point]);
      }
      this.points[device] = known.length > MOST_POINTS ? thinned(known, MOST_POINTS / 2) : known;
    }
    const started = new Set(this.ended.map((band) => band.started));
    this.ended = [...this.ended, ...bands.filter((band) => !started.has(band.started))].slice(-MOST_BANDS);
    this.open = open;
    this.highlights = { ...this.highlights, ...highlights };
    this.serial = serial;
  }
}

/** The seconds between two points in which nothing was recorded. Their times have been rounded. */
export function gapBetween(earlier: Point | undefined, [start]: Point): number {
  const seconds = start - (earlier?.[1] ?? start);
  return seconds > 0.05 ? seconds : 0;
}

export const neededAt = ([, , , own, , needed]: Point) => (needed === undefined ? own : needed);

export function recordedSeconds(points: Point[]): number {
  return points.reduce((sum, [start, time]) => sum + Math.max(time - start, 0), 0);
}

/** About `most` points at most, in equal steps of time. Each has its step's highest memory, and mean load. */
export function thinned(points: Point[], most: number): Point[] {
  if (points.length <= most) return points;
  // Steps that double, counted from the epoch, keep the curve still as it grows.
  const step = 2 ** Math.ceil(Math.log2(Math.max(recordedSeconds(points), 1) / most));
  const columns: Point[][] = [];
  points.forEach((point, position) => {
    const earlier = points[position - 1];
    const isSameStep = earlier && Math.floor(earlier[1] / step) === Math.floor(point[1] / step);
    if (isSameStep) columns.at(-1)?.push(point);
    else columns.push([point]);
  });
  return columns.map(merged);
}

function merged(points: Point[]): Point {
  const highest = (figures: (number | null)[]) => {
    const known = figures.filter((figure) => figure !== null);
    return known.length > 0 ? Math.max(...known) : null;
  };
  let seconds = 0;
  let sum = 0;
  for (const [start, time, , , load] of points) {
    if (load === null) continue;
    const weight = Math.max(time - start, 0.001);
    seconds += weight;
    sum += load * weight;
  }
  const own = highest(points.map(([, , , own]) => own));
  const needed = highest(points.map(neededAt));
  const point: Point = [
    Math.min(...points.map(([start]) => start)),
    Math.max(...points.map(([, time]) => time)),
    highest(points.map(([, , used]) => used)),
    own,
    seconds > 0 ? Math.round(sum / seconds) : null,
  ];
  if (needed !== own) point[5] = needed;
  return point;
}
