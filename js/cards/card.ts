// The card of a device or of the RAM. All have the same four lines, so that none moves when another changes.

import { type Child, h } from "../dom";
import type { Card, Finding } from "../link/frame";
import type { Link } from "../link/link";
import { drawButton } from "./button";
import { drawGauge } from "./gauge";
import { hasOnlyItsSize, stateOf, titleOf } from "./status";

const SHORT_STATES = { pinned: "Pinned", hidden: "Hidden", "not pinned": "Unpinned" };

/** `said` takes the place of the remark that a card of this machine would have. */
export function drawCard(
  card: Card,
  fault: Finding | undefined,
  isSelected: boolean,
  link: Link,
  said?: Child[],
): Element {
  const isGone = link.liveness === "disconnected";
  const [label, colour] = isGone ? ["Disconnected", "unavailable"] : stateOf(card);
  const state = h("b", { class: `accel-state accel-${colour}` }, label);
  // On a pinned card, the state is worth its room only if something stands in the way.
  const obstacle = card.pinned && label !== "Free" && label !== "Yours" && !willChange(card) && state;
  const cause = fault && drawCause(fault);
  const hasFigures = !card.outside && !(cause && card.gauge.used === null);
  const { figure, unit, caption } = card.gauge;
  const title = titleOf(card);
  const isRam = card.state === "host";
  // The RAM's peak is a resident size, which can exceed all that the gauge counts.
  const peak = isRam ? undefined : link.history.highlights[card.id]?.peak;
  const classes = Object.entries({
    card: true,
    pinned: card.pinned,
    yours: card.own && !isGone,
    selected: isSelected,
    late: card.late,
    outside: card.outside,
  }).flatMap(([name, applies]) => (applies ? `accel-${name}` : []));
  return h(
    "div",
    { class: classes.join(" "), role: "group", "aria-label": title, "data-key": card.id },
    h(
      "div",
      { class: "accel-line" },
      h(
        "button",
        {
          type: "button",
          class: "accel-select",
          title: card.tooltip,
          "aria-label": `Show ${title}`,
          "aria-pressed": String(isSelected),
          // The arrow keys lead to the others.
          tabindex: isSelected ? 0 : -1,
        },
        title,
      ),
      card.pinned ? h("b", { class: "accel-state accel-accent" }, "✓ Pinned") : !card.outside && state,
    ),
    h(
      "div",
      { class: "accel-middle" },
      hasFigures &&
        h(
          "div",
          { class: "accel-line accel-figure" },
          h("span", {}, h("b", {}, figure), unit && ` ${unit}`, h("span", {}, ` ${caption}`)),
          h("span", {}, hasOnlyItsSize(card) ? "use unknown" : card.metrics[0]),
        ),
      hasFigures ? drawGauge(card, peak) : cause,
    ),
    h(
      "div",
      { class: "accel-line accel-foot" },
      h(
        "span",
        { class: "accel-remark" },
        obstacle,
        obstacle && " ",
        ...(isGone ? [] : hasFigures && cause ? [cause] : (said ?? remark(card))),
      ),
      h(
        "span",
        { class: "accel-buttons", "data-key": "buttons" },
        ...card.buttons.map((button, position) =>
          drawButton(button, card.id, `${card.buttons.length - position}`, link.pending(card.id)),
        ),
      ),
    ),
  );
}

function drawCause({ severity, message, paragraph }: Finding): Element {
  const colour = severity === "error" ? "unavailable" : "busy";
  return h(
    "span",
    {
      class: `accel-cause accel-${colour}`,
      title: [`${message} ${paragraph.text}`, ...paragraph.commands].join("\n"),
    },
    message,
  );
}

const willChange = ({ after_restart, pinned }: Card) =>
  after_restart !== null && (after_restart.state === "pinned") !== pinned;

/** The one thing most worth saying beside the buttons. The panel has them all. */
function remark(card: Card): Child[] {
  if (card.after_restart && willChange(card)) return afterRestartInShort(card.after_restart);
  const code = card.code && h("code", { title: "In your code" }, card.code);
  if (card.outside || card.state === "split" || card.state === "unavailable") return [card.note];
  if (card.state === "host") return [code, code && " ", card.note || card.name];
  if (card.pinned || card.shares[0]?.kind === "own") return [code || card.note];
  return [card.other ? h("span", { class: "accel-holder", title: card.other }, card.other) : code];
}

/** The card of a machine's only device has no Pin button, and so room for its sensors. */
export function remarkOfOnlyDevice(card: Card): Child[] {
  if (card.state === "unavailable" || willChange(card)) return remark(card);
  const code = card.code && h("code", { title: "In your code" }, card.code);
  const facts = [card.note, card.other, ...card.metrics.slice(1)].filter(Boolean);
  return [code, code && " ", facts.join(" · ")];
}

/** The state comes first, since a narrow card cuts off the end. */
function afterRestartInShort({ state }: NonNullable<Card["after_restart"]>): Child[] {
  return [h("b", { class: state === "pinned" && "accel-accent" }, SHORT_STATES[state]), " on restart"];
}

export function afterRestart({ state, code }: NonNullable<Card["after_restart"]>): Child[] {
  return [
    "After restart: ",
    h("b", { class: state === "pinned" && "accel-accent" }, state),
    code && " ",
    code && h("code", {}, code),
  ];
}
