// Findings, shortages, verdicts, and the answer to a click.

import { type Child, copy, h } from "../dom";
import type { Finding, Paragraph, Shortage, Tone } from "../link/frame";
import type { Link } from "../link/link";
import { drawButton, drawCloseButton } from "./button";

export function drawNotice(tone: Tone, ...content: Child[]): Element {
  return h("p", { class: `accel-finding accel-${tone}` }, ...content);
}

export function drawParagraph(tone: Tone, paragraph: Paragraph): Element {
  const { style, lead, text, commands } = paragraph;
  return drawNotice(
    tone,
    lead !== "" && h("b", {}, lead),
    lead !== "" && " ",
    ...(style === "callout" ? withCode(text) : [text]),
    commands.length > 0 && drawCommands(commands),
  );
}

export function drawFinding(finding: Finding): Element {
  return drawParagraph(finding.severity, finding.paragraph);
}

/** A screen reader hears it as it appears, and again if it starts or stops growing, but not each new figure. */
export function drawShortage({ device, headline, rest, growth }: Shortage): Element {
  return h(
    "p",
    {
      class: "accel-finding accel-error",
      role: "alert",
      "data-key": `${device} ${growth === null ? "full" : "filling"}`,
    },
    h("span", { "aria-live": "off" }, h("b", {}, headline), rest),
  );
}

/** The commands that were copied a moment ago, in any view. */
let copied: string | null = null;

function drawCommands(commands: string[]): Element {
  const label = (text: string | null) => (text === copied ? "Copied" : "Copy");
  const code = h("code", {}, commands.join("\n"));
  const button = h("button", { type: "button", title: "Copy the command" }, label(code.textContent));
  // A redraw keeps these nodes and changes their text, so it is read at the click.
  button.addEventListener("click", async () => {
    const show = (text: string | null) => {
      copied = text;
      button.textContent = label(code.textContent);
    };
    show((await copy(code)) ? code.textContent : null);
    setTimeout(show, 1500, null);
  });
  return h("span", { class: "accel-command", "data-key": "command" }, code, button);
}

/** What stands in backticks becomes code. */
function withCode(text: string): Child[] {
  return text.split("`").map((part, position) => (position % 2 ? h("code", {}, part) : part));
}

/** It floats beside what was clicked. Only a plain success on a card does not, since it would cover others. */
export function drawAnswer(answer: Link["answer"], isOnCard: boolean): Element {
  const all = answer?.paragraphs ?? [];
  const warnings = all.filter((paragraph) => paragraph.style === "warning");
  const others = all.filter((paragraph) => paragraph.style !== "warning");
  const inBold = warnings.length > 0 ? warnings : others.splice(0, 1);
  const content = [...inBold, ...others].flatMap(({ style, text, commands }, position) => [
    position < inBold.length ? h("b", {}, style === "warning" ? `Warning: ${text}` : text) : text,
    commands.length > 0 ? drawCommands(commands) : "\n",
  ]);
  const floats = answer && (answer.tone !== "info" || !isOnCard);
  // It stays in the page while empty, so that a screen reader announces what arrives.
  return h(
    "div",
    { class: `accel-answer${floats ? " accel-callout" : ""}`, role: "status", "data-key": "answer" },
    answer && drawNotice(answer.tone, ...content),
    answer && drawCloseButton("Dismiss the answer"),
    answer?.confirm &&
      h(
        "div",
        { class: "accel-confirm" },
        h("button", { type: "button", class: "accel-decline" }, "Keep it"),
        drawButton(
          { kind: "confirm-stop", label: "Stop it", name: "Stop it" },
          answer.confirm,
          answer.confirm,
        ),
      ),
  );
}

/** Put a floating answer under its card. Without a card, the style sheet has it above the footer. */
export function placeAnswer(widget: Element, card: Element | undefined): void {
  const callout = widget.querySelector<HTMLElement>(".accel-callout");
  if (!callout || !card?.parentElement) return;
  const whole = widget.getBoundingClientRect();
  const grid = card.parentElement.getBoundingClientRect();
  const { left, bottom, width } = card.getBoundingClientRect();
  const start = Math.min(left, grid.right - callout.offsetWidth);
  const top = Math.max(Math.min(bottom, grid.bottom), grid.top) - whole.top + 7;
  callout.style.cssText = `inset:${top}px auto auto ${start - whole.left}px;--accel-arrow:${left - start + width / 2}px`;
}
