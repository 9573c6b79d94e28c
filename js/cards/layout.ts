// The whole widget: its header, the cards, notices, the selected device's panel and the footer.

import { h } from "../dom";
import type { View } from "../link/frame";
import type { Link } from "../link/link";
import { drawButton } from "./button";
import { drawCard } from "./card";
import { drawAnswer, drawFinding, drawNotice, drawParagraph } from "./notices";
import { drawPanel } from "./panel";
import { countFree, currentView, faultOf, inOrderOfNotice, isAbout, LIVENESS, selectedCard } from "./status";

const CUT_OFF = "This host passes on no updates while a cell runs, so these figures are old.";
const BEHIND = "An update was lost on its way, so these cards are old.";
// Up to this many cards stand in rows of four.
const FEW = 8;

/** What the user has done in one view, of which the kernel knows nothing. */
export interface ViewState {
  /** A device's id. */
  chosen: string | null;
  /** A time on the timeline. */
  cursor: number | null;
  /** An answer's id. */
  dismissed: string | null;
  copied: boolean;
}

export function drawWidget(link: Link, state: ViewState): Element {
  const view = currentView(link);
  const { cards } = view;
  const findings = inOrderOfNotice(view.findings, link);
  const selected = selectedCard(view, link, state.chosen);
  const answer = link.answer?.id === state.dismissed ? null : link.answer;
  const { joined } = view;
  const farewell = link.liveness === "disconnected" && view.after_the_end;
  const notices = [
    ...(farewell ? [drawParagraph("warning", farewell)] : []),
    ...findings.filter((finding) => !cards.some((card) => isAbout(finding, card))).map(drawFinding),
    ...(joined ? [drawNotice("info", `${joined.text} `, h("code", {}, ...joined.commands))] : []),
    ...view.changes.map((text) => drawNotice("info", text)),
  ];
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
      "div",
      { class: `accel-body accel-${cards.length > FEW ? "many" : cards.length > 1 ? "few" : "one"}` },
      drawHeader(view, link),
      cards.length > 0 &&
        h(
          "div",
          { class: "accel-grid", "data-key": "grid" },
          ...cards.map((card) => drawCard(card, faultOf(card, findings), card === selected, link)),
        ),
      h(
        "div",
        { class: "accel-notices", "data-key": "notices" },
        drawAnswer(
          answer,
          cards.some((card) => card.id === answer?.target),
        ),
        ...notices,
      ),
      selected && drawPanel(selected, findings, link, state.cursor),
      drawFooter(view, link, state.copied),
    ),
  );
}

export function liveness(link: Link): [label: string, explanation: string] {
  const [label, cause] = LIVENESS[link.liveness];
  const whyStale = link.isCutOff ? CUT_OFF : link.isBehind ? BEHIND : cause;
  return [label, link.liveness === "stale" ? whyStale : cause];
}

function drawHeader(view: View, link: Link): Element {
  const [label, explanation] = liveness(link);
  const count = link.liveness !== "disconnected" && countFree(view);
  const host = [link.frame.activity?.cpu, view.ram].filter(Boolean).join(" · ");
  const summary = explanation || view.summary.join(" · ");
  return h(
    "header",
    {},
    h("b", {}, "Accelerators"),
    view.simulated && h("b", { class: "accel-simulated", "data-key": "simulated" }, "Simulated"),
    count &&
      h(
        "b",
        { class: `accel-state accel-${count.free ? "free" : "muted"}`, "data-key": "count" },
        count.text,
      ),
    h("span", { class: "accel-summary", title: summary }, summary),
    // An explanation takes its room, so that a pause moves no card.
    h("span", { class: "accel-muted" }, !explanation && host),
    h("span", { class: "accel-liveness", role: "status" }, label),
  );
}

function drawFooter(view: View, link: Link, copied: boolean): Element {
  return h(
    "footer",
    {},
    view.empty_message &&
      h("span", { class: "accel-magics accel-muted", "data-key": "empty" }, view.empty_message),
    view.to_copy.length > 0 &&
      h(
        "span",
        { class: "accel-magics", "data-key": "magics" },
        h("code", {}, view.to_copy.join("\n")),
        h(
          "button",
          { type: "button", class: "accel-copy", "aria-label": "Copy the pin's code" },
          copied ? "Copied" : "Copy",
        ),
      ),
    ...view.buttons.map((button) => drawButton(button, button.kind, button.kind, link.pending(button.kind))),
  );
}
