// One view of the cards: it draws them in an element, and tells the link when the user is there.

import { isPainted, patch } from "../dom";
import type { Link } from "../link/link";
import { listenToControls } from "./controls";
import { drawWidget, type ViewState } from "./layout";
import { placeAnswer } from "./notices";
import { type Source, Strip } from "./strip";

export const INPUT_EVENTS = ["pointermove", "pointerdown", "keydown", "wheel"];
// An output that is docked beside its notebook is a second view of the same link.
const inSight = new Map<Element, Link>();
// With less of the widget than this on screen, the strip shows.
const ENOUGH = 0.3;
const SCROLL_MS = 200;

/** Returns what removes it again. */
export function mount(link: Link, el: HTMLElement): () => void {
  const state: ViewState = { chosen: null, cursor: null, dismissed: null, copied: false };
  const widget = drawWidget(link, state) as HTMLElement;
  el.append(widget);

  let onScreen: boolean | undefined;
  let wasSeen = false;
  let lastSelected: string | undefined;
  let lastQuestion: string | null | undefined;
  let strip: Strip | undefined;
  const source: Source = {
    link,
    isInSight: () =>
      onScreen === undefined || [...inSight].some(([view, its]) => its === link && isPainted(view)),
    chosen: () => state.chosen,
  };
  const redraw = () => {
    patch(widget, drawWidget(link, state));
    const selected = widget.querySelector<HTMLElement>(".accel-selected")?.dataset.key;
    if (selected !== lastSelected) scrollToSelected(widget);
    lastSelected = selected;
    const cards = [...widget.querySelectorAll<HTMLElement>(".accel-card")];
    placeAnswer(
      widget,
      cards.find((card) => card.dataset.key === link.answer?.target),
    );
    // A question takes the focus to its harmless answer, once.
    const question = link.answer?.confirm;
    if (question && question !== lastQuestion && widget.contains(document.activeElement)) {
      widget.querySelector<HTMLElement>(".accel-decline")?.focus();
    }
    lastQuestion = question;
    // A view is drawn before it is put into its notebook.
    if (!strip) {
      strip = Strip.around(widget);
      strip?.add(source);
    }
    strip?.redraw();
  };

  const stop = new AbortController();
  const { signal } = stop;
  listenToControls(widget, link, state, redraw, signal);

  const observer = new IntersectionObserver(
    (entries) => {
      const entry = entries.at(-1);
      onScreen = entry?.isIntersecting ?? false;
      if ((entry?.intersectionRatio ?? 0) >= ENOUGH) inSight.set(widget, link);
      else inSight.delete(widget);
      if (onScreen && !wasSeen) scrollToSelected(widget);
      wasSeen ||= onScreen;
      redraw();
    },
    { threshold: [0, ENOUGH] },
  );
  observer.observe(widget);
  const wake = (event: Event) =>
    ((onScreen && isPainted(widget)) || strip?.isInputFor(source, event)) && link.wake();
  for (const type of INPUT_EVENTS) {
    document.addEventListener(type, wake, { capture: true, passive: true, signal });
  }

  // The observer does not notice a cell that turns transparent, and a paused widget gets no frames.
  let scrollTimer: number | undefined;
  const afterScroll = () => {
    clearTimeout(scrollTimer);
    scrollTimer = setTimeout(() => strip?.redraw(), SCROLL_MS);
  };
  document.addEventListener("scroll", afterScroll, { capture: true, passive: true, signal });

  const unwatch = link.watch(redraw);
  return () => {
    stop.abort();
    observer.disconnect();
    inSight.delete(widget);
    unwatch();
    strip?.remove(source);
    widget.remove();
  };
}

/** Only the grid may scroll, which scrollIntoView does not promise. */
function scrollToSelected(widget: Element): void {
  const card = widget.querySelector(".accel-selected");
  const grid = card?.parentElement;
  if (!card || !grid) return;
  const [inner, outer] = [card.getBoundingClientRect(), grid.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) grid.scrollTop += inner.top - outer.top;
}
