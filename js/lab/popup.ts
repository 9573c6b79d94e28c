// The cards that a click on the gauge opens.

import { mount } from "../cards/mount";
import { mountCluster } from "../cluster/cluster";
import { h, patch } from "../dom";
import type { Link } from "../link/link";
import { isolate } from "./shadow";

const WAITING = "The kernel is busy. It sends the cards within a few seconds.";
const PARTIAL = "This page has missed part of the timeline. The rest comes when the kernel is idle.";
const MARGIN = 6;

export class Popup {
  private readonly host = h("div", { id: "accel-widget-cards" }) as HTMLElement;
  private readonly dialog = h("div", { class: "accel-popup", role: "dialog", tabindex: -1 }) as HTMLElement;
  // In a div, the cards' header and footer would be landmarks of the whole page.
  private readonly cards = h("article", {}) as HTMLElement;
  private readonly caption = h("div", {});
  private shown: { link: Link; unmount: () => void } | undefined;

  /** `button` opens and closes it. */
  constructor(
    private readonly button: HTMLElement,
    private readonly onToggle: () => void,
  ) {
    this.dialog.append(this.cards, this.caption);
    isolate(this.host).append(this.dialog);
    button.addEventListener("click", () => (this.isOpen ? this.close() : this.open()));
    for (const element of [this.dialog, button]) {
      element.addEventListener("keydown", (event) => {
        if (event.key !== "Escape" || !this.isOpen) return;
        event.stopPropagation();
        this.close();
        button.focus();
      });
    }
    const closeIfOutside = (event: Event) => {
      const path = event.composedPath();
      if (!path.includes(this.host) && !path.includes(button)) this.close();
    };
    document.addEventListener("pointerdown", closeIfOutside, { capture: true, passive: true });
    document.addEventListener("focusin", closeIfOutside, { capture: true, passive: true });
    window.addEventListener("resize", () => this.isOpen && this.place());
  }

  get isOpen(): boolean {
    return this.host.isConnected;
  }

  /** The cards follow their link by themselves. */
  show(link: Link | undefined, notebook: string): void {
    if (!this.isOpen) return;
    if (link !== this.shown?.link) {
      this.unmount();
      if (link) {
        const unmount = "cluster" in link.view ? mountCluster(link, this.cards) : mount(link, this.cards);
        this.shown = { link, unmount };
      }
    }
    this.dialog.setAttribute("aria-label", `Accelerators of ${notebook}`);
    patch(this.caption, drawCaption(link, notebook));
  }

  close(): void {
    if (!this.isOpen) return;
    this.unmount();
    this.host.remove();
    this.onToggle();
  }

  private open(): void {
    document.body.append(this.host);
    this.place();
    this.dialog.focus();
    this.onToggle();
  }

  private unmount(): void {
    this.shown?.unmount();
    this.shown = undefined;
    this.cards.replaceChildren();
  }

  /** Above a status bar, and under a menu bar. */
  private place(): void {
    const { style, offsetWidth } = this.dialog;
    const { top, bottom, left } = this.button.getBoundingClientRect();
    const isAbove = top > innerHeight / 2;
    style.left = `${Math.max(Math.min(left, innerWidth - offsetWidth - MARGIN), MARGIN)}px`;
    style.top = isAbove ? "auto" : `${bottom + MARGIN}px`;
    style.bottom = isAbove ? `${innerHeight - top + MARGIN}px` : "auto";
    style.maxHeight = `${(isAbove ? top : innerHeight - bottom) - 2 * MARGIN}px`;
  }
}

function drawCaption(link: Link | undefined, notebook: string): Element {
  const isPartial = link && !("cluster" in link.view) && link.history.hasGap && link.frame.recording;
  return h(
    "div",
    { class: "accel accel-caption" },
    h("span", { class: "accel-muted" }, notebook),
    !link && h("span", {}, WAITING),
    isPartial && link.liveness !== "disconnected" && h("span", { class: "accel-busy" }, PARTIAL),
  );
}
