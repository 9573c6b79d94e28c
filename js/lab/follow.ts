// Keeps the gauge, and the cards that it opens, on the current notebook.

import { REPLACED } from "../cards/strip";
import { h, patch } from "../dom";
import { drawBar } from "./bar";
import type { NotebookPanel, NotebookTracker } from "./jupyter";
import { Listener } from "./listener";
import { Popup } from "./popup";
import { isolate } from "./shadow";

// As plugin.css names them: the load, the RAM's figure unless it is red, every figure that is not red, all
// figures, and the bars.
const OMISSIONS = ["", "more", "more ram", "more calm", "figures", "figures bars"];

/** `item` is the plugin's place in the status bar or the menu bar. */
export function followNotebooks(notebooks: NotebookTracker, item: HTMLElement): void {
  const listeners = new Map<NotebookPanel, Listener>();
  const inside = isolate(item);
  const button = h("button", {}) as HTMLElement;
  const popup = new Popup(button, redrawSoon);
  let isItemVisible = true;
  let isDue = false;

  // One message can change several things.
  function redrawSoon(): void {
    if (!isDue) queueMicrotask(redraw);
    isDue = true;
  }

  function redraw(): void {
    isDue = false;
    for (const [panel, listener] of listeners) {
      panel.node.toggleAttribute(REPLACED, isItemVisible && !listener.hasUnreadable);
    }
    const panel = notebooks.currentWidget;
    const feed = panel && listeners.get(panel)?.best;
    if (!panel || !feed || !isItemVisible) {
      popup.close();
      button.remove();
      return;
    }
    try {
      patch(button, drawBar(feed.link, panel.title.label, popup.isOpen));
      if (!button.parentNode) inside.append(button);
      fit();
      popup.show(feed.link, panel.title.label);
    } catch (error) {
      feed.giveUp(error);
      redrawSoon();
    }
  }

  /** Leaves out as little as it must, so that the bar's other items keep their room. */
  function fit(): void {
    const bar = item.closest(".jp-StatusBar-Widget") ?? item.parentElement ?? item;
    for (const omission of OMISSIONS) {
      inside.dataset.omit = omission;
      if ([bar, button].every((box) => box.scrollWidth <= box.clientWidth)) return;
    }
  }

  function listenTo(panel: NotebookPanel): void {
    listeners.set(panel, new Listener(panel.sessionContext, redrawSoon));
    panel.disposed.connect(() => {
      listeners.delete(panel);
      redrawSoon();
    });
    redrawSoon();
  }

  notebooks.forEach(listenTo);
  notebooks.widgetAdded.connect((_, panel) => listenTo(panel));
  notebooks.currentChanged.connect(redrawSoon);
  window.addEventListener("resize", () => requestAnimationFrame(redrawSoon));
  // The user can hide the bar, and JupyterLab hides the item in a narrow window.
  new IntersectionObserver((entries) => {
    isItemVisible = entries.at(-1)?.isIntersecting ?? false;
    redrawSoon();
  }).observe(item);
}
