// A button that asks something of the kernel.

import { h } from "./dom";
import type { Button } from "./frame";

export interface ButtonState {
  /** The kind of the click on this target that the kernel has yet to answer. */
  pending: Button["kind"] | undefined;
  disabled: boolean;
}

/** `target` is a device's id, or the kind where there is no device. One `key` keeps the focus. */
export function drawButton(button: Button, target: string, key: string, state: ButtonState): Element {
  const pending = state.pending === button.kind;
  return h(
    "button",
    {
      type: "button",
      "aria-label": button.name,
      "aria-busy": pending && "true",
      title: pending ? "Waiting for the kernel" : button.name !== button.label && button.name,
      disabled: state.disabled && "",
      "data-key": key,
      "data-kind": button.kind,
      "data-target": target,
    },
    pending ? `${button.label} pending…` : button.label,
  );
}
