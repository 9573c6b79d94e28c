// All about the selected device: who holds it, what this notebook has done there, and its timeline.

import { h } from "../dom";
import type { Card, Finding } from "../link/frame";
import type { Link } from "../link/link";
import { drawTimeline } from "../timeline/timeline";
import { afterRestart } from "./card";
import { drawHolders } from "./holders";
import { drawFinding, drawParagraph } from "./notices";
import { hasOnlyItsSize, isAbout } from "./status";

export function drawPanel(card: Card, findings: Finding[], link: Link, cursor: number | null): Element {
  const highlights = link.history.highlights[card.id];
  const cell = highlights?.cell ? `Cell [${highlights.cell}]:` : "";
  const notes = [
    ...findings.filter((finding) => isAbout(finding, card)).map(drawFinding),
    ...(highlights?.verdicts ?? []).map((verdict) => drawParagraph("warning", { ...verdict, lead: cell })),
  ];
  // The card has the load, unless it has no figures to show it beside.
  const metrics = [
    ...card.metrics.slice(card.outside || hasOnlyItsSize(card) ? 0 : 1),
    highlights?.energy,
  ].filter(Boolean);
  return h(
    "div",
    { class: "accel-panel", role: "group", "aria-label": `Details of ${card.id}`, "data-key": "panel" },
    h(
      "div",
      { class: "accel-facts", tabindex: 0 },
      h("p", { class: "accel-title", title: card.tooltip }, h("b", {}, card.id), ` ${card.name}`),
      h("p", { class: "accel-small" }, metrics.join(" · ")),
      drawHolders(card, link),
      card.shares.length === 0 && card.state === "free" && h("p", {}, "No process holds it."),
      ...card.remarks.map((text) => h("p", { class: "accel-busy accel-claim" }, text)),
      h(
        "p",
        { class: "accel-small accel-usage", "data-key": "usage" },
        h("span", {}, card.code && "In your code: ", card.code && h("code", {}, card.code), ` ${card.note}`),
        card.after_restart && h("span", {}, ...afterRestart(card.after_restart)),
      ),
    ),
    drawTimeline(card, link, cursor),
    notes.length > 0 && h("div", { class: "accel-notes", "data-key": "notes" }, ...notes),
  );
}
