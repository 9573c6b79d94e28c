// How frames get here. Colab is reported to drop what a kernel sends from a thread, so there the view polls.

import type { Frame } from "./frame";

type State =
  | "unproven" // Pushed, as far as we know. → pushed, once one comes outside a cell
  | "pushed" // They come by themselves. → confirmed, when the kernel is told so
  | "confirmed" // The kernel knows that they do.
  | "awaited" // From any state, by a poll. → polled by its answer; pushed or unproven by a pushed frame
  | "polled"; // The last one came because it was asked for. → pushed or unproven by a pushed frame

const MARGIN_MS = 1000;

export class Delivery {
  state: State = "unproven";
  private timer: number | undefined;

  constructor(private readonly onOverdue: () => void) {}

  get isPolling(): boolean {
    return this.state === "awaited" || this.state === "polled";
  }

  received(frame: Frame): void {
    if (this.isPolling) this.state = frame.pushed ? "unproven" : "polled";
    // A host may pass pushed frames on only during a cell.
    if (this.state === "unproven" && frame.pushed && !frame.busy) this.state = "pushed";
  }

  toldKernel(): void {
    if (this.state === "pushed") this.state = "confirmed";
  }

  asked(): void {
    this.state = "awaited";
  }

  expect({ interval }: Frame): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(this.onOverdue, this.isPolling ? interval * 1000 : interval * 2000 + MARGIN_MS);
  }
}
