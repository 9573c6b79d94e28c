// One view of the cards: it draws them in an element, and takes their clicks.

import { patch } from "./dom";
import type { Button } from "./frame";
import type { Link } from "./link";
import { drawPanel } from "./panel";

const INPUT_EVENTS = ["pointermove", "pointerdown", "keydown", "wheel"];

/** Returns what removes it again. */
export function mount(link: Link, el: HTMLElement): () => void {
  let copied = false;
  let onScreen = false;
  const panel = drawPanel(link, copied);
  const redraw = () => patch(panel, drawPanel(link, copied));
  el.append(panel);

  const stop = new AbortController();
  const { signal } = stop;
  panel.addEventListener(
    "click",
    async (event) => {
      // The second half of a double click would take the first back, or land on the button that undoes it.
      if (event instanceof MouseEvent && event.detail > 1) return;
      const button = (event.target as Element).closest("button");
      const { kind, target } = button?.dataset ?? {};
      if (kind && target) {
        link.click(kind as Button["kind"], target);
      } else if (button?.previousElementSibling) {
        copied = await copy(button.previousElementSibling);
        redraw();
        setTimeout(() => {
          copied = false;
          redraw();
        }, 1500);
      }
    },
    { signal },
  );

  // So would a key that is held down.
  panel.addEventListener(
    "keydown",
    (event) =>
      event instanceof KeyboardEvent && event.repeat && event.key === "Enter" && event.preventDefault(),
    { signal },
  );

  const observer = new IntersectionObserver((entries) => {
    onScreen = entries.at(-1)?.isIntersecting ?? false;
  });
  observer.observe(panel);
  for (const type of INPUT_EVENTS) {
    document.addEventListener(type, () => onScreen && link.wake(), { capture: true, passive: true, signal });
  }

  const unwatch = link.watch(redraw);
  return () => {
    stop.abort();
    observer.disconnect();
    unwatch();
    panel.remove();
  };
}

async function copy(element: Element): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(element.textContent ?? "");
    return true;
  } catch {
    // A server on plain HTTP has no clipboard API.
    getSelection()?.selectAllChildren(element);
    return document.execCommand("copy");
  }
}
