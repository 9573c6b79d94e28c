// The timeline's time axis. A night's pause would leave no room for the work, so long gaps are shortened.

import type { Point } from "../link/frame";
import { gapBetween, recordedSeconds, thinned } from "../link/history";

const MOST_COLUMNS = 400;
const SHORTEST_SECONDS = 60;
// As shares of the recorded time: the most for one gap, and for all.
const WIDEST_GAP = 0.05;
const ALL_GAPS = 0.3;

export class Axis {
  readonly points: Point[];
  readonly start: number;
  readonly end: number;
  readonly gaps: [from: number, to: number][] = [];
  private readonly widestGap: number;
  private readonly length: number;

  constructor(all: Point[]) {
    this.points = thinned(all, MOST_COLUMNS);
    this.points.forEach((point, position) => {
      const seconds = gapBetween(this.points[position - 1], point);
      if (seconds) this.gaps.push([point[0] - seconds, point[0]]);
    });
    this.end = all.at(-1)?.[1] ?? 0;
    this.start = Math.min(all[0]?.[0] ?? 0, this.end - SHORTEST_SECONDS);
    const share = Math.min(WIDEST_GAP, ALL_GAPS / this.gaps.length);
    this.widestGap = Math.max(recordedSeconds(all), SHORTEST_SECONDS) * share;
    this.length = this.distance(this.end);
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
