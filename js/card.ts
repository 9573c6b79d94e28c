// One device's card.

import { type ButtonState, drawButton } from "./button";
import { h } from "./dom";
import type { Card, Share } from "./frame";

const STATES: Record<Card["state"], string> = {
  free: "Free",
  busy: "Busy",
  unavailable: "Unavailable",
  unknown: "State unknown",
  split: "Split",
  host: "Host",
};
// usage/recent_load.py keeps this many samples.
const SAMPLES = 60;

export interface CardState extends ButtonState {
  history: (number | null)[] | undefined;
}

export function drawCard(card: Card, state: CardState): Element {
  const classes = ["accel-card", card.pinned && "accel-pinned", card.late && "accel-late"];
  return h(
    "div",
    { class: classes.filter(Boolean).join(" "), role: "group", "aria-label": card.id, "data-key": card.id },
    h("div", { class: "accel-line" }, title(card), badges(card)),
    h("div", { class: "accel-figure" }, h("b", {}, card.gauge.figure), ` ${card.gauge.caption}`),
    gauge(card),
    card.metrics.length > 0 &&
      h(
        "div",
        { class: "accel-metrics", "data-key": "metrics" },
        ...card.metrics.map((text) => h("span", {}, text)),
      ),
    state.history && sparkline(state.history),
    h("ul", { class: "accel-shares" }, ...card.shares.map(shareLine)),
    card.remarks.length > 0 &&
      h(
        "div",
        { class: "accel-remarks", "data-key": "remarks" },
        ...card.remarks.map((text) => h("span", {}, text)),
      ),
    foot(card, state),
  );
}

/** The buttons stand beside what they change: the present, or once it is too late, the restart. */
function foot(card: Card, state: ButtonState): Element {
  const later = card.after_restart;
  const now = h(
    "span",
    { class: "accel-muted", "data-key": "now" },
    card.code && "In your code: ",
    card.code && h("code", {}, card.code),
    ` ${card.note}`,
  );
  const then =
    later &&
    h(
      "span",
      { class: "accel-muted", "data-key": "later" },
      "After restart: ",
      later.state === "pinned" ? h("b", { class: "accel-accent" }, "pinned ") : later.state,
      later.code && h("code", {}, later.code),
    );
  const buttons = card.buttons.map((button, position) =>
    drawButton(button, card.id, `${card.buttons.length - position}`, state),
  );
  return h(
    "div",
    { class: "accel-foot", "data-key": "foot" },
    then && now,
    h("div", { class: "accel-line" }, then || now, h("span", { class: "accel-buttons" }, ...buttons)),
  );
}

export function drawCollapsedCard(card: Card): Element {
  return h(
    "div",
    { class: "accel-card accel-outside", role: "group", "aria-label": card.id, "data-key": card.id },
    title(card),
    h("span", { class: "accel-muted" }, card.note),
  );
}

function title(card: Card): Element {
  return h(
    "span",
    { class: "accel-title", title: card.tooltip },
    h("b", {}, card.id),
    " ",
    h("span", {}, card.name),
  );
}

function badges(card: Card): Element {
  // On a pinned card, the state is worth its room only if something stands in the way.
  const showState = !card.pinned || card.late || !(card.state === "free" || card.own);
  const waiting = card.starting ? "Starting" : "Waiting";
  return h(
    "span",
    { class: "accel-badges" },
    showState && h("b", { class: `accel-${card.state}` }, card.late ? waiting : STATES[card.state]),
    card.pinned && h("b", { class: "accel-accent" }, "✓ Pinned"),
  );
}

function gauge({ id, gauge, shares }: Card): Element {
  if (gauge.used === null || gauge.total === null) {
    return h("div", {
      class: "accel-gauge accel-blank",
      role: "img",
      "aria-label": `${id} memory use unknown`,
    });
  }
  // A GPU that is split has a figure, but its holders are on its slices.
  const parts = shares.length > 0 ? shares : [{ kind: "other", fraction: gauge.used / gauge.total }];
  return h(
    "div",
    {
      class: "accel-gauge",
      role: "meter",
      "aria-label": `${id} memory`,
      "aria-valuemin": 0,
      "aria-valuemax": gauge.total,
      "aria-valuenow": gauge.used,
      "aria-valuetext": `${gauge.text} used`,
    },
    ...parts
      .filter((part) => part.fraction > 0)
      .map((part) =>
        h("i", { class: `accel-${part.kind}`, style: `width:${(part.fraction * 100).toFixed(2)}%` }),
      ),
  );
}

function sparkline(history: (number | null)[]): Element {
  let line = "";
  let area = "";
  let run: [number, number][] = [];
  // An unknown sample breaks the line, and so does the null that is added at the end.
  [...history, null].forEach((load, position) => {
    if (load !== null) {
      run.push([SAMPLES - history.length + position, 100 - load]);
      return;
    }
    const [first, last] = [run[0], run.at(-1)];
    if (first && last) {
      const points = `${first[0]},${first[1]} ${run.map(([x, y]) => `${x + 1},${y}`).join(" ")}`;
      line += `M${points}`;
      area += `M${first[0]},100 ${points} ${last[0] + 1},100Z`;
    }
    run = [];
  });
  return h(
    "svg",
    {
      class: "accel-history",
      viewBox: `0 0 ${SAMPLES} 100`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": "Recent load",
    },
    h("path", { class: "accel-area", d: area }),
    h("path", { class: "accel-trace", d: line }),
  );
}

function shareLine(share: Share): Element {
  return h(
    "li",
    {},
    h("i", { class: `accel-${share.kind}` }),
    h("span", { title: share.title }, share.title),
    h("span", {}, share.size),
    share.detail && h("small", { title: share.detail }, share.detail),
  );
}
