// One view of a cluster: it draws the nodes in an element, and follows what the user opens and selects.

import { cardAfter } from "../cards/controls";
import { INPUT_EVENTS } from "../cards/mount";
import { isPainted, patch } from "../dom";
import type { Link } from "../link/link";
import { type ClusterViewState, drawCluster } from "./nodes";

/** Returns what removes it again. */
export function mountCluster(link: Link, el: HTMLElement): () => void {
  const state: ClusterViewState = { opened: new Map(), chosen: null };
  const widget = drawCluster(link, state) as HTMLElement;
  el.append(widget);
  const redraw = () => patch(widget, drawCluster(link, state));

  const stop = new AbortController();
  const { signal } = stop;
  const nodeOf = (element: Element) => element.closest<HTMLElement>(".accel-node")?.dataset.key ?? "";
  const choose = (card: HTMLElement) => {
    state.opened.set(nodeOf(card), true);
    state.chosen = { node: nodeOf(card), device: card.dataset.key ?? "" };
  };
  const onClick = (event: Event) => {
    const element = event.target as Element;
    const line = element.closest("button.accel-node-line");
    const card = element.closest<HTMLElement>(".accel-card");
    if (line) state.opened.set(nodeOf(line), line.getAttribute("aria-expanded") !== "true");
    else if (card?.matches(".accel-selected")) state.chosen = null;
    else if (card) choose(card);
    else return;
    redraw();
    if (card) showPanel(widget);
  };
  const onKey = (event: KeyboardEvent) => {
    const element = event.target as Element;
    const isPlain = !(event.altKey || event.ctrlKey || event.metaKey);
    const card = isPlain && element.matches(".accel-select") && cardAfter(event.key, element);
    if (!card) return;
    choose(card);
    redraw();
    card.querySelector("button")?.focus();
    // The notebook would move to another cell.
    event.preventDefault();
    event.stopPropagation();
  };
  widget.addEventListener("click", onClick, { signal });
  widget.addEventListener("keydown", onKey, { signal });

  let onScreen = false;
  const observer = new IntersectionObserver((entries) => {
    onScreen = entries.at(-1)?.isIntersecting ?? false;
  });
  observer.observe(widget);
  const wake = () => onScreen && isPainted(widget) && link.wake();
  for (const type of INPUT_EVENTS) {
    document.addEventListener(type, wake, { capture: true, passive: true, signal });
  }

  // Most frames only say that the kernel is there.
  let drawn = "";
  const unwatch = link.watch(() => {
    const now = String([link.view.serial, link.liveness, link.isCutOff]);
    if (now !== drawn) redraw();
    drawn = now;
  });
  return () => {
    stop.abort();
    observer.disconnect();
    unwatch();
    widget.remove();
  };
}

/** Only the list may scroll, which scrollIntoView does not promise. */
function showPanel(widget: Element): void {
  const list = widget.querySelector(".accel-nodes");
  const panel = widget.querySelector(".accel-panel");
  if (!list || !panel) return;
  list.scrollTop += Math.max(
    panel.getBoundingClientRect().bottom - list.getBoundingClientRect().bottom + 4,
    0,
  );
}
