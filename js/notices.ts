// Findings, verdicts, and the answer to a click.

import { drawButton, drawCloseButton } from "./button";
import { copy } from "./controls";
import { type Child, h } from "./dom";
import type { Finding, Tone } from "./frame";
import type { Link } from "./link";

export function drawNotice(tone: Tone, ...content: Child[]): Element {
  return h("p", { class: `accel-finding accel-${tone}` }, ...content);
}

export function drawFinding({ severity, message, fix }: Finding): Element {
  const [prose, ...commands] = fix.split("\n");
  return drawNotice(
    severity,
    h("b", {}, message),
    ` ${prose}`,
    commands.length > 0 && drawCommands(commands),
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

/** Lines of prose, each with its commands. */
export function drawAdvice(tone: Tone, text: string): Element[] {
  return paragraphs(text).map(([prose, ...commands]) =>
    drawNotice(tone, prose, commands.length > 0 && drawCommands(commands)),
  );
}

/** Each line of prose, with the commands that its colon announces. A list of devices is no command. */
function paragraphs(text: string): [prose: string, ...commands: string[]][] {
  const found: [string, ...string[]][] = [];
  for (const line of text.split("\n")) {
    const last = found.at(-1);
    if (last?.[0].endsWith(":") && !/^\s*([A-Z]|[a-z]+:\d)/.test(line)) last.push(line.trim());
    else found.push([line]);
  }
  return found;
}

export function drawVerdict(cell: string, text: string): Element {
  const [prose = "", ...commands] = text.split("\n");
  return drawNotice(
    "warning",
    h("b", {}, cell),
    ...withCode(prose),
    commands.length > 0 && drawCommands(commands),
  );
}

/** What stands in backticks becomes code. */
function withCode(text: string): Child[] {
  return text.split("`").map((part, position) => (position % 2 ? h("code", {}, part) : part));
}

/** It floats beside what was clicked. Only a plain success on a card does not, since it would cover others. */
export function drawAnswer(answer: Link["answer"], isOnCard: boolean): Element {
  const all = answer ? paragraphs(answer.text) : [];
  const warnings = all.filter(([prose]) => prose.startsWith("Warning: "));
  const others = all.filter((paragraph) => !warnings.includes(paragraph));
  const lead = warnings.length > 0 ? warnings : others.splice(0, 1);
  const content = [...lead, ...others].flatMap(([prose, ...commands], position) => [
    position < lead.length ? h("b", {}, prose) : prose,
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
