// The kernel's end of a widget, played by the test.

import type { Frame } from "../frame";

export interface Request {
  kind: string;
  id?: string;
  device?: string;
  open?: boolean;
  hears?: boolean;
}

export function frame(fields: Partial<Frame> = {}): Frame {
  return {
    time: Date.now() / 1000,
    interval: 1,
    pauseAfter: 120,
    busy: false,
    paused: false,
    pushed: true,
    snapshotClass: "snapshot",
    answer: null,
    history: {},
    view: {
      summary: "",
      ram: "",
      simulated: false,
      calm: null,
      cards: [],
      findings: [],
      magics: [],
      to_copy: [],
      changes: [],
      buttons: [],
    },
    ...fields,
  };
}

export class FakeModel {
  readonly requests: Request[] = [];
  isClosed = false;
  private readonly listeners = new Map<string, () => void>();

  constructor(private readonly traits: { _frame: Frame; _busy: boolean }) {}

  get(name: "_frame" | "_busy"): string | boolean {
    return name === "_frame" ? JSON.stringify(this.traits._frame) : this.traits._busy;
  }

  on(event: string, listener: () => void): void {
    this.listeners.set(event, listener);
  }

  send(request: Request): void {
    if (this.isClosed) throw new Error("Cannot send");
    this.requests.push(request);
  }

  deliver(next: Frame): void {
    this.traits._frame = next;
    this.listeners.get("change:_frame")?.();
  }

  /** What the cell hooks say from the main thread, which every host passes on. */
  tellBusy(busy: boolean): void {
    this.traits._busy = busy;
    this.listeners.get("change:_busy")?.();
  }

  restart(): void {
    this.listeners.get("comm_live_update")?.();
  }
}
