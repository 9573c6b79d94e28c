// All about the selected card: who holds its memory, what this notebook has done there, and its timeline.

import { type Child, h } from "../dom";
import type { Button, Card, Finding } from "../link/frame";
import type { Link } from "../link/link";
import { drawTimeline } from "../timeline/timeline";
import { drawButton } from "./button";
import { afterRestart } from "./card";
import { drawHolders } from "./holders";
import { drawFinding, drawParagraph } from "./notices";
import { hasOnlyItsSize, isAbout, titleOf } from "./status";

export interface PanelOptions {
  /** A time on the timeline. */
  cursor: number | null;
  /** The RAM's card, where there is room for its parts under the device's. */
  ram: Card | null;
  /** Whether the header has the device's name, and the card its sensors and its name in code. */
  isBrief: boolean;
  /** Those that its card leaves out. */
  buttons: Button[];
}

export function drawPanel(card: Card, findings: Finding[], link: Link, options: PanelOptions): Element {
  const highlights = link.history.highlights[card.id];
  const cell = highlights?.cell ? `Cell [${highlights.cell}]:` : "";
  const notes = [
    ...findings.filter((finding) => isAbout(finding, card)).map(drawFinding),
    ...(highlights?.verdicts ?? []).map((verdict) => drawParagraph("warning", { ...verdict, lead: cell })),
  ];
  const { ram } = options;
  return h(
    "div",
    { class: "accel-panel", role: "group", "aria-label": `Details of ${titleOf(card)}`, "data-key": "panel" },
    h(
      "div",
      { class: "accel-facts", tabindex: 0 },
      ...drawFacts(card, link, options),
      ram &&
        h(
          "div",
          { class: "accel-ram-parts", "data-key": "ram" },
          h("p", { class: "accel-title" }, h("b", {}, titleOf(ram))),
          drawHolders(ram, link),
        ),
    ),
    drawTimeline(card, link, options.cursor),
    notes.length > 0 && h("div", { class: "accel-notes", "data-key": "notes" }, ...notes),
  );
}

function drawFacts(card: Card, link: Link, { isBrief, buttons }: PanelOptions): Child[] {
  const energy = link.history.highlights[card.id]?.energy;
  const isRam = card.state === "host";
  // The card has the load, unless it has no figures to show it beside.
  const metrics = card.metrics.slice(card.outside || hasOnlyItsSize(card) ? 0 : 1);
  let subtitle = card.name;
  if (isBrief) subtitle = energy ?? "";
  if (isRam) subtitle = `${card.gauge.text} in use`;
  const hasUsage = !isBrief && !isRam && Boolean(card.code || card.note);
  // An only device that never was pinned has nothing to say about pins.
  const isPinless = isBrief && !card.pinned && card.after_restart?.state === "not pinned";
  const later = isPinless ? null : card.after_restart;
  return [
    h(
      "div",
      { class: "accel-line", "data-key": "title" },
      h("p", { class: "accel-title", title: card.tooltip }, h("b", {}, titleOf(card)), ` ${subtitle}`),
      ...buttons.map((button) => drawButton(button, card.id, button.kind, link.pending(card.id))),
    ),
    !isBrief && h("p", { class: "accel-small" }, [...metrics, energy].filter(Boolean).join(" · ")),
    drawHolders(card, link),
    card.shares.length === 0 && card.state === "free" && h("p", {}, "No process holds it."),
    ...card.remarks.map((text) => h("p", { class: "accel-busy accel-claim" }, text)),
    (hasUsage || later) &&
      h(
        "p",
        { class: "accel-small accel-usage", "data-key": "usage" },
        hasUsage &&
          h(
            "span",
            {},
            card.code && "In your code: ",
            card.code && h("code", {}, card.code),
            ` ${card.note}`,
          ),
        later && h("span", {}, ...afterRestart(later)),
      ),
  ];
}
