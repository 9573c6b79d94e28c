// The strip that keeps this notebook's devices in sight while the cards are scrolled away.
//
// Nothing inside an output can float in JupyterLab, so it is a child of the notebook's panel. That class name
// is no public interface: where it is missing, there is no strip.
//
// Where the server has the plugin in lab/, its gauge takes the strip's place. The strip is then only hidden, so
// input in the notebook still wakes a paused widget, which the plugin never does.

import { h, patch } from "../dom";
import type { Link } from "../link/link";
import { drawCloseButton } from "./button";
import { drawGauge } from "./gauge";
import { currentView, LIVENESS, ourCards, selectedCard } from "./status";

/** The plugin gives a notebook's panel this attribute, by which the style sheet hides the strip. */
export const REPLACED = "data-accel-in-status-bar";

const MOST_DEVICES = 8;
// Each widget loads this module anew, so what they share is kept on the notebook's element.
const SHARED = Symbol.for("accel_widget.strip");
type Notebook = Element & { [SHARED]?: Strip };

/** A view of the cards. */
export interface Source {
  link: Link;
  isInSight(): boolean;
  /** The device that the user has selected in it. */
  chosen(): string | null;
}

/** A live widget comes before one whose kernel has gone, and a real one before a demo. */
const rank = ({ link }: Source) =>
  link.liveness === "disconnected" ? 0 : currentView(link).simulated ? 1 : 2;

export class Strip {
  private readonly sources = new Set<Source>();
  private readonly element = h("div", {});
  private shown: Source | undefined;
  private isClosed = false;

  /** The one strip of the notebook around an element, if it is in one. */
  static around(element: Element): Strip | undefined {
    const notebook: Notebook | null = element.closest(".jp-NotebookPanel");
    if (notebook) notebook[SHARED] ??= new Strip(notebook);
    return notebook?.[SHARED];
  }

  private constructor(private readonly notebook: Element) {
    this.element.addEventListener("click", (event) => {
      this.isClosed ||= (event.target as Element).matches("button");
      this.redraw();
    });
  }

  /** A new view opens a strip that was closed. */
  add(source: Source): void {
    this.sources.add(source);
    this.isClosed = false;
  }

  remove(source: Source): void {
    this.sources.delete(source);
    this.redraw();
  }

  /** Whether it shows this view, and the event happened on it or in its notebook. */
  isInputFor(source: Source, event: Event): boolean {
    return this.shown === source && event.composedPath().includes(this.notebook);
  }

  redraw(): void {
    const best = Math.max(...[...this.sources].map(rank));
    const equals = [...this.sources].filter((source) => rank(source) === best);
    const isWanted = !this.isClosed && !equals.some((source) => source.isInSight());
    this.shown = isWanted ? equals.at(-1) : undefined;
    if (this.shown) {
      patch(this.element, drawStrip(this.shown));
      if (!this.element.parentNode) this.notebook.append(this.element);
    } else {
      this.element.remove();
    }
  }
}

function drawStrip({ link, chosen }: Source): Element {
  const view = currentView(link);
  const ours = ourCards(view, link);
  const cards = ours.length > 0 ? ours : [selectedCard(view, link, chosen()) ?? []].flat();
  const [label, explanation] = LIVENESS[link.liveness];
  const more = cards.length - MOST_DEVICES;
  return h(
    "div",
    {
      class: "accel accel-strip tex2jax_ignore mathjax_ignore",
      role: "group",
      "aria-label": "This notebook's devices",
      "data-liveness": link.liveness,
    },
    view.simulated && h("b", { class: "accel-simulated" }, "Simulated"),
    h(
      "div",
      { class: "accel-rows" },
      ...cards
        .slice(0, MOST_DEVICES)
        .map((card) =>
          h(
            "div",
            { class: card.late && "accel-late" },
            h("b", {}, card.id),
            drawGauge(card, link.history.highlights[card.id]?.peak),
            card.state === "unavailable"
              ? h("b", { class: "accel-unavailable" }, "Unavailable")
              : h("span", {}, card.gauge.text),
            h("span", { class: "accel-muted" }, card.metrics[0]),
          ),
        ),
      more > 0 && h("span", { class: "accel-muted" }, `${more} more`),
    ),
    cards[0]?.state !== "host" && h("span", { class: "accel-muted accel-ram" }, view.ram),
    h("span", { class: "accel-liveness", title: explanation, "data-key": "liveness" }, label),
    drawCloseButton("Close the strip"),
  );
}
