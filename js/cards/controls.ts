// What clicks, keys and the pointer do in one view.

import { copy } from "../dom";
import type { Button } from "../link/frame";
import type { Link } from "../link/link";
import { cursorAfter, cursorAt } from "../timeline/timeline";
import type { ViewState } from "./layout";
import { currentView, selectedCard, THE_PINNED } from "./status";

export function listenToControls(
  widget: HTMLElement,
  link: Link,
  state: ViewState,
  redraw: () => void,
  signal: AbortSignal,
): void {
  const on = <Type extends keyof HTMLElementEventMap>(
    type: Type,
    listener: (event: HTMLElementEventMap[Type], target: HTMLElement) => unknown,
  ) => widget.addEventListener(type, (event) => listener(event, event.target as HTMLElement), { signal });
  const change = (changes: Partial<ViewState>) => {
    Object.assign(state, changes);
    if (!signal.aborted) redraw();
  };
  const device = () => selectedCard(currentView(link), link, state.chosen);
  const dismiss = () => change({ dismissed: link.answer?.id ?? null });

  on("click", async (event, element) => {
    // The second half of a double click would take the first back, or land on the button that undoes it.
    if (event.detail > 1) return;
    const button = element.closest("button");
    const chosen = element.closest<HTMLElement>(".accel-card")?.dataset.key;
    const isBesideCallout = widget.querySelector(".accel-callout") && !element.closest(".accel-callout");
    if (isBesideCallout || button?.matches(".accel-close, .accel-decline")) dismiss();
    if (chosen) change({ chosen });
    const { kind, target } = button?.dataset ?? {};
    if (kind && target) {
      if (kind === "auto") change({ chosen: THE_PINNED });
      link.click(kind as Button["kind"], target);
    } else if (button?.matches(".accel-copy") && button.previousElementSibling) {
      change({ copied: await copy(button.previousElementSibling) });
      setTimeout(() => change({ copied: false }), 1500);
    }
  });

  on("keydown", (event, element) => {
    // So would a key that is held down.
    if (event.repeat && event.key === "Enter") event.preventDefault();
    if (event.key === "Escape") dismiss();
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const cursor = element.matches(".accel-plot") && cursorAfter(event.key, device(), link, state.cursor);
    const card = element.matches(".accel-select") && cardAfter(event.key, element);
    if (cursor) {
      change({ cursor });
    } else if (card) {
      change({ chosen: card.dataset.key ?? null });
      card.querySelector("button")?.focus();
    } else {
      return;
    }
    // The notebook would move to another cell.
    event.preventDefault();
    event.stopPropagation();
  });

  on("pointermove", (event, element) => {
    const plot = element.closest(".accel-plot")?.getBoundingClientRect();
    const cursor = plot ? cursorAt(device(), link, (event.clientX - plot.left) / plot.width) : null;
    if (cursor !== state.cursor) change({ cursor });
  });
  on("pointerleave", () => change({ cursor: null }));
  // A redraw that removes the focused element raises this too, and must not be entered again.
  on("focusout", (_, element) => element.matches(".accel-plot") && setTimeout(change, 0, { cursor: null }));
  // A floating answer follows its card.
  widget.addEventListener("scroll", () => link.answer && redraw(), { capture: true, signal });
}

/** Where an arrow key leads from the card around an element. At the edge, it stays. */
export function cardAfter(key: string, element: Element): HTMLElement | undefined {
  const around = element.closest(".accel-grid, .accel-ram-line")?.parentElement;
  const cards = [...(around?.querySelectorAll<HTMLElement>(".accel-card") ?? [])];
  const ramLine = around?.querySelector<HTMLElement>(".accel-ram-line .accel-card");
  const position = cards.findIndex((card) => card.contains(element));
  const columns = cards.filter((card) => card.offsetTop === cards[0]?.offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  if (!step) return undefined;
  if (ramLine && position + step >= cards.length) return ramLine;
  return cards[position + step] ?? cards[position];
}
