// The entry point that anywidget loads: it ties a view's element to the link.

import { h, patch } from "./dom";
import type { Button } from "./frame";
import { Link, type Model } from "./link";
import { drawPanel } from "./panel";

const INPUT_EVENTS = ["pointermove", "pointerdown", "keydown", "wheel"];

function mount(link: Link, el: HTMLElement): () => void {
  let copied = false;
  let onScreen = false;
  const panel = drawPanel(link, copied);
  const redraw = () => patch(panel, drawPanel(link, copied));

  // The static snapshot is the output before this one. Where :has is unknown, its own rule still holds.
  const snapshot = `.${CSS.escape(link.frame.snapshotClass)}`;
  const hiding = `${snapshot}{display:none}.jp-OutputArea-child:has(${snapshot}):not(:has(.accel)){display:none}`;
  el.append(h("style", {}, hiding), panel);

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
    el.replaceChildren();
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

export default () => {
  let link: Link;
  return {
    initialize({ model }: { model: Model }) {
      link = new Link(model);
    },
    render: ({ el }: { el: HTMLElement }) => mount(link, el),
  };
};
