// The kernel's end of a widget, played by the test.

import type { Activity, Frame as SentFrame, TimelineData, SentView as View } from "../link/frame";

/** With the cards, which the kernel sends beside it. */
export type Frame = SentFrame & { view: View; earlierNews?: TimelineData[] };

export const NOTHING: TimelineData = { serial: 0, points: {}, bands: [], open: [], highlights: {} };

export const ACTIVITY: Activity = {
  cpu: null,
  metrics: {},
  host: {
    name: "",
    gauge: { used: null, total: null, figure: "Unknown", unit: "", caption: "memory", text: "unknown" },
    shares: [],
    note: "",
  },
  shortages: [],
};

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
    recording: true,
    busy: false,
    paused: false,
    pushed: true,
    snapshotClass: "snapshot",
    answer: null,
    viewSerial: 0,
    activity: ACTIVITY,
    news: NOTHING,
    view: {
      serial: 0,
      summary: [],
      models: [],
      simulated: false,
      empty_message: null,
      joined: null,
      after_the_end: { style: "plain", lead: "", text: "", commands: [] },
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

  private view: View;
  private timeline = NOTHING;

  constructor(private readonly traits: { _frame: Frame; _busy: boolean }) {
    this.view = traits._frame.view;
  }

  get(name: "_view" | "_frame" | "_timeline" | "_busy"): string | boolean {
    if (name === "_timeline") return JSON.stringify(this.timeline);
    if (name === "_view") return JSON.stringify(this.view);
    return name === "_frame" ? JSON.stringify(this.traits._frame) : this.traits._busy;
  }

  on(event: string, listener: () => void): void {
    this.listeners.set(event, listener);
  }

  send(request: Request): void {
    if (this.isClosed) throw new Error("Cannot send");
    this.requests.push(request);
  }

  deliverView(view: View): void {
    this.view = view;
    this.listeners.get("change:_view")?.();
  }

  deliverTimeline(whole: TimelineData): void {
    this.timeline = whole;
    this.listeners.get("change:_timeline")?.();
  }

  deliver(next: Frame): void {
    if (JSON.stringify(next.view) !== JSON.stringify(this.view)) this.deliverView(next.view);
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
