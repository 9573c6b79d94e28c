// A button that asks something of the kernel.

import { h } from "../dom";
import type { Button } from "../link/frame";

/**
 * `target` is a device's id, or the kind where there is no device. One `key` keeps the focus.
 * `unanswered` is the kind of the click on this target that the kernel has yet to answer.
 */
export function drawButton(
  button: Button,
  target: string,
  key: string,
  unanswered?: Button["kind"],
): Element {
  const pending = unanswered === button.kind;
  return h(
    "button",
    {
      type: "button",
      "aria-label": button.name,
      "aria-busy": pending && "true",
      title: pending ? "Waiting for the kernel" : button.name !== button.label && button.name,
      "data-key": key,
      "data-kind": button.kind,
      "data-target": target,
    },
    pending ? `${button.label} pending…` : button.label,
  );
}

/** One that only changes the view. */
export function drawCloseButton(name: string): Element {
  return h("button", { type: "button", class: "accel-close", "aria-label": name, title: name }, "×");
}
