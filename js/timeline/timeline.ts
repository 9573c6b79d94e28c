// Memory and load over time. The SVG stretches to any width, so its text is HTML laid over it.

import { currentView, titleOf } from "../cards/status";
import { h, percent } from "../dom";
import { type Band, type Card, HOST, type Point } from "../link/frame";
import { gapBetween, neededAt } from "../link/history";
import type { Link } from "../link/link";
import type { Axis } from "./axis";
import { type Lanes, lanesOf, type MemoryLane, projection, type Range } from "./lanes";

// In the SVG's units. Its height is 100.
const WIDTH = 1000;
const NARROWEST_LABEL = 0.055;
const POINTER_REACH = 0.006;
const NOT_RECORDING = "The record setting is off.";
// As slider keys: how many points each moves the cursor.
const STEPS: Record<string, number> = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -20,
  PageUp: 20,
  Home: -Infinity,
  End: Infinity,
};

const size = (mib: number) => (mib >= 1024 ? `${(mib / 1024).toFixed(1)} GiB` : `${Math.round(mib)} MiB`);
const height = ([zero, full]: Range, fraction: number) => zero + (full - zero) * Math.min(fraction, 1);
const axisOf = (card: Card, link: Link) => lanesOf(card, currentView(link), link.history).axis;
const isBlank = ([, , ...figures]: Point) => figures.every((figure) => figure === null);

/** The cursor is a time. This is its position in `points`, which is the last where there is no cursor. */
const positionOf = (axis: Axis, cursor: number | null) => axis.nearest(axis.place(cursor ?? axis.end));

export function cursorAt(card: Card, link: Link, place: number): number | null {
  const axis = axisOf(card, link);
  // Whoever points at a spike means its top, which may be narrower than a pixel.
  const memory = (point?: Point) => (point && neededAt(point)) ?? point?.[3] ?? point?.[2] ?? 0;
  let chosen = axis.points[axis.nearest(place)];
  for (const point of axis.points) {
    if (Math.abs(axis.place(point[1]) - place) <= POINTER_REACH && memory(point) > memory(chosen))
      chosen = point;
  }
  return chosen?.[1] ?? null;
}

/** Undefined for a key that does not move it. */
export function cursorAfter(key: string, card: Card, link: Link, cursor: number | null) {
  const step = STEPS[key];
  if (!step) return undefined;
  const axis = axisOf(card, link);
  return axis.points[Math.min(Math.max(positionOf(axis, cursor) + step, 0), axis.points.length - 1)]?.[1];
}

export function drawTimeline(card: Card, link: Link, cursor: number | null): Element {
  const lanes = lanesOf(card, currentView(link), link.history);
  const { axis, memory, load, ram } = lanes;
  const position = positionOf(axis, cursor);
  const point = axis.points[position];
  const { recording, time, interval } = link.frame;
  if (!point || (!ram && axis.points.every(isBlank))) {
    const text = point ? "The driver gives no figures for it." : "Nothing has been recorded yet.";
    return h("p", { class: "accel-timeline accel-empty" }, recording ? text : NOT_RECORDING);
  }
  const peak = link.history.highlights[card.id]?.peak;
  const rules = [...memory.range, load[0], ...(ram?.range ?? [])];
  const bands = link.history.bands.filter((band) => (band.ended ?? axis.end) > axis.start);
  const span = (band: Band) => [axis.place(band.started), axis.place(band.ended ?? axis.end)] as const;
  const values = [...describe(point, bands), ...describeRam(ram, point[1])];
  const isCurrent = recording && link.liveness === "live" && time - axis.end < 10 + interval;
  const isRunning = (band: Band) => band.ended === null && link.liveness !== "disconnected";
  const flag = (name: string, place: number, style: string, ...children: Element[]) =>
    h(
      "div",
      {
        class: `accel-${name}${place > 0.5 ? " accel-flipped" : ""}`,
        style: `left:${percent(place)};${style}`,
        "data-key": name,
      },
      ...children,
    );
  return h(
    "div",
    { class: "accel-timeline", "data-key": "timeline" },
    drawScale(lanes),
    h(
      "div",
      {
        class: "accel-plot",
        role: "slider",
        tabindex: 0,
        "aria-label": `Timeline of ${titleOf(card)}`,
        "aria-valuemin": 0,
        "aria-valuemax": axis.points.length - 1,
        "aria-valuenow": position,
        "aria-valuetext": values.join(", "),
      },
      h(
        "svg",
        { viewBox: `0 0 ${WIDTH} 100`, preserveAspectRatio: "none", "aria-hidden": "true" },
        h("path", { class: "accel-bands", d: bands.map((band) => column(...span(band))).join("") }),
        h("path", { class: "accel-rules", d: rules.map((y) => `M0,${y}H${WIDTH}`).join("") }),
        drawMemory(memory, axis),
        ...curve("load", axis, axis.points, load, 100, ([, , , , percentage]) => percentage),
        ram && drawMemory(ram, axis),
      ),
      axis.points.every(([, , used, own]) => used === null && !own) && drawUnknown(memory.range, "unknown"),
      axis.points.every(([, , , , percentage]) => percentage === null) && drawUnknown(load, "unknown"),
      ...axis.gaps.map(([from, to]) => stretch("gap", axis.place(from), axis.place(to))),
      ...bands.flatMap((band) => {
        const [from, to] = span(band);
        const label = `${number(band)}${isRunning(band) ? "running: " : ""}${band.source}`;
        return to - from < NARROWEST_LABEL ? [] : stretch("cell", from, to, label);
      }),
      peak &&
        peak.time >= axis.start &&
        flag(
          "peak",
          axis.place(peak.time),
          `top:${height(memory.range, peak.mib / memory.top).toFixed(1)}%`,
          h("span", { class: peak.mib / memory.top > 0.7 && "accel-below" }, `your peak ${peak.text}`),
        ),
      cursor !== null &&
        flag("cursor", axis.place(point[1]), "", h("p", {}, ...values.map((text) => h("span", {}, text)))),
    ),
    h(
      "div",
      { class: "accel-line accel-times", style: `padding-right:${percent(axis.future.width)}` },
      h("span", {}, isCurrent ? `${age(axis.end - axis.start)} ago` : clock(axis.start)),
      !recording && h("b", { class: "accel-busy" }, NOT_RECORDING),
      h("span", {}, isCurrent ? "now" : clock(axis.end)),
    ),
  );
}

/** Each lane's name stands in a row as high as the lane. */
function drawScale({ memory, load, ram }: Lanes): Element {
  const named = ({ card, top }: MemoryLane) => h("span", {}, `${titleOf(card)}\n${size(top)}`);
  const rows = [load[1], load[0] - load[1], 100 - load[0]].map((share) => `${share}%`);
  return h(
    "div",
    { class: "accel-scale", style: `grid-template-rows:${rows.join(" ")}` },
    named(memory),
    h("span", {}, memory.card.id === HOST ? "CPU" : "load"),
    ram && named(ram),
  );
}

function drawMemory(lane: MemoryLane, axis: Axis): Element {
  const { card, range, points, top } = lane;
  const ahead = projection(lane, axis).map(
    ([time, mib]) => `${(axis.place(time) * WIDTH).toFixed(1)},${height(range, mib / top).toFixed(1)}`,
  );
  return h(
    "g",
    { "data-key": card.id },
    ...curve("used", axis, points, range, top, ([, , used]) => used),
    ...curve("held", axis, points, range, top, ([, , , own]) => own),
    ...curve("ours", axis, points, range, top, neededAt),
    ahead.length > 0 && h("path", { class: "accel-trace accel-projection", d: `M${ahead.join(" ")}` }),
  );
}

function drawUnknown([zero, full]: Range, text: string): Element {
  return h("span", { class: "accel-no-figures", style: `top:${(zero + full) / 2}%` }, text);
}

function stretch(name: string, from: number, to: number, text = ""): Element {
  const style = `left:${percent(from)};width:${percent(to - from)}`;
  return h("div", { class: `accel-${name}`, style, "data-key": name }, text);
}

/** A little short of its end, so that cells in a row stay apart, but never too thin to see. */
function column(from: number, to: number): string {
  const width = Math.max((to - from) * WIDTH - (to < 1 ? 3 : 0), 2).toFixed(1);
  return `M${(from * WIDTH).toFixed(1)},0h${width}v100h-${width}Z`;
}

/** An area and its upper edge. Both break at a gap, and where the figure is unknown. */
function curve(
  name: string,
  axis: Axis,
  points: Point[],
  range: Range,
  top: number,
  figureOf: (point: Point) => number | null,
) {
  const x = (time: number) => (axis.place(time) * WIDTH).toFixed(1);
  const runs: { from: string; to: string; path: string; isZero: boolean }[] = [];
  points.forEach((point, position) => {
    const figure = figureOf(point);
    if (figure === null) return;
    const earlier = points[position - 1];
    const y = height(range, figure / top).toFixed(1);
    let run = runs.at(-1);
    if (!run || !earlier || figureOf(earlier) === null || gapBetween(earlier, point)) {
      run = { from: x(point[0]), to: "", path: `${x(point[0])},${y}`, isZero: true };
      runs.push(run);
    }
    run.to = x(point[1]);
    run.path += ` ${run.to},${y}`;
    run.isZero &&= figure === 0;
  });
  // A blue line along the floor would suggest that this notebook is on the device.
  const shown = runs.filter((run) => !["ours", "held"].includes(name) || !run.isZero);
  const area = shown.map(({ from, to, path }) => `M${from},${range[0]} ${path} ${to},${range[0]}Z`);
  return [
    h("path", { class: `accel-area accel-${name}`, d: area.join("") }),
    h("path", { class: `accel-trace accel-${name}`, d: shown.map(({ path }) => `M${path}`).join("") }),
  ];
}

function describe(point: Point, bands: Band[]): string[] {
  const [start, time, used, own, load] = point;
  const needed = neededAt(point);
  const band = bands.filter(({ started, ended }) => started < time && (ended ?? time) > start).at(-1);
  return [
    clock(time),
    band && `${number(band)}${band.source}`,
    needed !== null && `${size(needed)} this notebook`,
    own !== null &&
      own !== needed &&
      `${size(own)} ${needed === null ? "this notebook, " : ""}with its cache`,
    used === null ? "memory unknown" : `${size(used)} in use`,
    load === null ? "load unknown" : `${load}% load`,
  ].filter((text) => typeof text === "string");
}

function describeRam(ram: MemoryLane | null, time: number): string[] {
  const distance = ([, end]: Point) => Math.abs(end - time);
  const [nearest] = [...(ram?.points ?? [])].sort((first, second) => distance(first) - distance(second));
  const used = nearest?.[2] ?? null;
  return used === null ? [] : [`${size(used)} of RAM in use`];
}

const number = ({ cell }: Band) => (cell === null ? "" : `[${cell}] `);

function clock(time: number): string {
  const date = new Date(time * 1000);
  return date.toDateString() === new Date().toDateString()
    ? date.toLocaleTimeString()
    : date.toLocaleString();
}

function age(seconds: number): string {
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} d`;
}
