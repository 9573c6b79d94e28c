// The whole widget: its header, the cards, notices, the selected device's panel and the footer.

import { h } from "../dom";
import type { Button, Card, Finding, View } from "../link/frame";
import type { Link } from "../link/link";
import { drawButton } from "./button";
import { drawCard, remarkOfOnlyDevice } from "./card";
import { drawAnswer, drawFinding, drawNotice, drawParagraph, drawShortage } from "./notices";
import { drawPanel } from "./panel";
import {
  countFree,
  currentView,
  faultOf,
  inOrderOfNotice,
  isAbout,
  LIVENESS,
  onlyDevice,
  selectedCard,
} from "./status";

const CUT_OFF = "This host passes on no updates while a cell runs, so these figures are old.";
const BEHIND = "An update was lost on its way, so these cards are old.";
// Up to this many cards stand in rows of four.
const FEW = 8;
// Beside up to this many devices, the RAM has a card. With more, it has a line under them.
const MOST_BESIDE_RAM = 3;

/** What the user has done in one view, of which the kernel knows nothing. */
export interface ViewState {
  /** A card's id. */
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
  const only = onlyDevice(view);
  const findings = inOrderOfNotice(view.findings, link).filter(
    (finding) => !(only && isTooLateToPin(finding)),
  );
  const selected = selectedCard(view, link, state.chosen);
  const answer = link.answer?.id === state.dismissed ? null : link.answer;
  const { joined } = view;
  const isRamBeside = cards.length <= MOST_BESIDE_RAM;
  // On a line, the processor's name would crowd out the gauge.
  const ramRemark = isRamBeside ? undefined : [view.host.note];
  const ram = drawCard(view.host, undefined, selected === view.host, link, ramRemark);
  const panel = drawPanel(selected, findings, link, {
    cursor: state.cursor,
    ram: isRamBeside && selected !== view.host ? view.host : null,
    // A fault takes the place of the sensors on the card.
    isBrief: selected === only && cards.length === 1 && !faultOf(selected, findings),
    buttons: only && only.id === state.chosen ? only.buttons.filter(isPinning) : [],
  });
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
      { class: `accel-body accel-${sizeOf(view)}` },
      drawHeader(view, link),
      h(
        "div",
        { class: "accel-grid", "data-key": "grid" },
        ...cards.map((card) => drawDevice(card, view, findings, card === selected, link)),
        isRamBeside && ram,
      ),
      !isRamBeside && h("div", { class: "accel-ram-line", "data-key": "ram" }, ram),
      h(
        "div",
        { class: "accel-notices", "data-key": "notices" },
        ...view.shortages.map(drawShortage),
        drawAnswer(
          answer,
          cards.some((card) => card.id === answer?.target),
        ),
        ...notices,
      ),
      panel,
      drawFooter(view, link, state.copied),
    ),
  );
}

function sizeOf({ cards }: View): string {
  if (cards.length === 0) return "none";
  if (cards.length === 1) return "one";
  if (cards.length <= MOST_BESIDE_RAM) return "row";
  return cards.length <= FEW ? "few" : "many";
}

/** With one device, these leave the front. What undoes a pin stays. */
const isPinning = ({ kind }: Button) => ["pin", "switch", "add", "auto"].includes(kind);

/** With one device, there is no other pin to be too late for. */
const isTooLateToPin = ({ code }: Finding) => code.endsWith(".runtime-started");

function drawDevice(card: Card, view: View, findings: Finding[], isSelected: boolean, link: Link): Element {
  const fault = faultOf(card, findings);
  if (card !== onlyDevice(view)) return drawCard(card, fault, isSelected, link);
  const buttons = card.buttons.filter((button) => !isPinning(button));
  const said = view.cards.length === 1 ? remarkOfOnlyDevice(card) : undefined;
  return drawCard({ ...card, buttons }, fault, isSelected, link, said);
}

export function liveness(link: Link): [label: string, explanation: string] {
  const [label, cause] = LIVENESS[link.liveness];
  const whyStale = link.isCutOff ? CUT_OFF : link.isBehind ? BEHIND : cause;
  return [label, link.liveness === "stale" ? whyStale : cause];
}

function drawHeader(view: View, link: Link): Element {
  const [label, explanation] = liveness(link);
  const count = link.liveness !== "disconnected" && countFree(view);
  const alone = view.cards.length === 1 ? view.cards[0] : undefined;
  const facts = view.summary.filter((fact) => !(alone && view.models.includes(fact)));
  const summary = explanation || facts.join(" · ");
  return h(
    "header",
    {},
    h("b", {}, alone?.name ?? "Accelerators"),
    view.simulated && h("b", { class: "accel-simulated", "data-key": "simulated" }, "Simulated"),
    count &&
      h(
        "b",
        { class: `accel-state accel-${count.free ? "free" : "muted"}`, "data-key": "count" },
        count.text,
      ),
    h("span", { class: "accel-summary", title: summary }, summary),
    h("span", { class: "accel-liveness", role: "status" }, label),
  );
}

function drawFooter(view: View, link: Link, copied: boolean): Element {
  const buttons = view.buttons.filter((button) => !(isPinning(button) && onlyDevice(view)));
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
    ...buttons.map((button) => drawButton(button, button.kind, button.kind, link.pending(button.kind))),
  );
}
