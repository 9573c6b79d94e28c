// The whole widget: its header, the cards, findings and the magic to copy.

import { drawButton } from "./button";
import { drawCard, drawCollapsedCard } from "./card";
import { h } from "./dom";
import type { Link } from "./link";

const LIVENESS: Record<Link["liveness"], [label: string, explanation: string]> = {
  live: ["● Live", ""],
  paused: ["○ Paused", "Paused while the notebook is idle. Move the pointer or run a cell to resume."],
  stale: ["○ Stale", "The kernel has stopped answering, so these figures are old."],
  disconnected: ["○ Disconnected", "The kernel has restarted or ended. Run the cell again."],
};
const CUT_OFF = "This host passes on no updates while a cell runs, so these figures are old.";
// With more cards than this, the grid scrolls instead of pushing the notebook away.
const MANY = 12;
const WITHOUT_KERNEL = { pinned: false, code: null, note: "", remarks: [], buttons: [], after_restart: null };

export function drawPanel(link: Link, copied: boolean): Element {
  const { view } = link;
  const [label, cause] = LIVENESS[link.liveness];
  const explanation = link.liveness === "stale" && link.isCutOff ? CUT_OFF : cause;
  const gone = link.liveness === "disconnected";
  const inside = view.cards.filter((card) => !card.outside);
  const outside = view.cards.filter((card) => card.outside);
  const grid = (key: string, cards: Element[]) =>
    cards.length > 0 &&
    h(
      "div",
      {
        class: `accel-grid${cards.length > MANY ? " accel-many" : ""}`,
        "data-key": key,
        tabindex: cards.length > MANY && 0,
      },
      ...cards,
    );
  const stateOf = (target: string) => ({ pending: link.pending(target), disabled: gone });
  return h(
    "section",
    // Without the last two classes, MathJax would typeset a process named $x$.
    {
      class: "accel tex2jax_ignore mathjax_ignore",
      role: "group", // Not a landmark, since a notebook can have several.
      "aria-label": "Accelerators",
      "data-liveness": link.liveness,
    },
    h(
      "header",
      {},
      h("b", {}, "Accelerators"),
      view.simulated && h("b", { class: "accel-simulated", "data-key": "simulated" }, "Simulated"),
      h("span", { class: "accel-muted accel-grow" }, explanation || view.summary),
      h("span", { class: "accel-muted" }, view.ram),
      h("span", { class: "accel-liveness", role: "status" }, label),
    ),
    grid(
      "inside",
      inside.map((card) =>
        drawCard(gone ? { ...card, ...WITHOUT_KERNEL } : card, {
          history: undefined,
          ...stateOf(card.id),
        }),
      ),
    ),
    grid("outside", outside.map(drawCollapsedCard)),
    view.calm && h("p", { class: "accel-muted", "data-key": "calm" }, view.calm),
    ...(gone ? [] : view.findings).map((finding) =>
      h(
        "p",
        { class: `accel-finding accel-${finding.severity}` },
        h("b", {}, finding.message),
        ` ${finding.fix}`,
      ),
    ),
    ...(gone ? [] : view.changes).map((text) =>
      h("p", { class: "accel-finding", "data-key": "change" }, text),
    ),
    h(
      "div",
      { class: "accel-answer", role: "status", "data-key": "answer" },
      link.answer && h("p", { class: `accel-finding accel-${link.answer.tone}` }, link.answer.text),
    ),
    h(
      "footer",
      { "data-key": "footer" },
      !gone &&
        view.to_copy.length > 0 &&
        h(
          "span",
          { class: "accel-magics", "data-key": "magics" },
          h("code", {}, view.to_copy.join("\n")),
          h(
            "button",
            { type: "button", class: "accel-copy", "aria-label": "Copy the pin's magic" },
            copied ? "Copied" : "Copy",
          ),
        ),
      ...view.buttons.map((button) => drawButton(button, button.kind, button.kind, stateOf(button.kind))),
    ),
  );
}
