// The timeline's time axis. A night's pause would leave no room for the work, so long gaps are shortened.

import type { Point } from "../link/frame";
import { gapBetween, recordedSeconds, thinned } from "../link/history";

export const MOST_COLUMNS = 400;
const SHORTEST_SECONDS = 60;
// As shares of the recorded time: the most for one gap, and for all.
const WIDEST_GAP = 0.05;
const ALL_GAPS = 0.3;
// Of the width. It is fixed, or the curves would shift with each new estimate of the time left.
const FUTURE = 0.14;

export class Axis {
  readonly points: Point[];
  readonly start: number;
  readonly end: number;
  readonly gaps: [from: number, to: number][] = [];
  /** The share of the width, and the seconds, that lie after the end. */
  readonly future: { width: number; seconds: number };
  private readonly widestGap: number;
  private readonly length: number;

  constructor(all: Point[], hasFuture = false) {
    this.points = thinned(all, MOST_COLUMNS);
    this.points.forEach((point, position) => {
      const seconds = gapBetween(this.points[position - 1], point);
      if (seconds) this.gaps.push([point[0] - seconds, point[0]]);
    });
    this.end = all.at(-1)?.[1] ?? 0;
    this.start = Math.min(all[0]?.[0] ?? 0, this.end - SHORTEST_SECONDS);
    const share = Math.min(WIDEST_GAP, ALL_GAPS / this.gaps.length);
    this.widestGap = Math.max(recordedSeconds(all), SHORTEST_SECONDS) * share;
    const past = this.distance(this.end);
    const width = hasFuture ? FUTURE : 0;
    this.length = past / (1 - width);
    this.future = { width, seconds: this.length - past };
  }

  /** From 0 at the left to 1 at the right. */
  place(time: number): number {
    return Math.min(Math.max(this.distance(time) / this.length, 0), 1);
  }

  /** The position in `points` of the one nearest to a place. */
  nearest(place: number): number {
    const distances = this.points.map(([, time]) => Math.abs(this.place(time) - place));
    return distances.indexOf(Math.min(...distances));
  }

  private distance(time: number): number {
    let seconds = time - this.start;
    for (const [from, to] of this.gaps) {
      if (from >= time) break;
      seconds -= (Math.min(time, to) - from) * Math.max(1 - this.widestGap / (to - from), 0);
    }
    return seconds;
  }
}
