// The conversation with the kernel, shared by all views of one widget.
//
// Nothing is sent while a cell runs: some servers then take the kernel for idle and cull it.
// Nothing is sent past the pause either, since that would keep an idle machine from shutting down.

import type { AnyModel } from "@anywidget/types";
import type { Answer, Button, Frame } from "./frame";
import { Polling } from "./polling";

export type Model = AnyModel<{ _frame: Frame; _busy: boolean }>;
export type Liveness = "live" | "paused" | "stale" | "disconnected";

interface Click {
  id: string;
  kind: Button["kind"];
  // A device's id, or the kind where there is no device.
  target: string;
  sent: boolean;
  // When it was sent or, if later, when the kernel was last busy.
  dueFrom: number;
}

const GRACE_MS = 3000;
// Between two cells of Run All, the kernel is idle for an instant.
const SETTLE_MS = 500;
const ANSWER_MS = 60_000;
const uniqueId = () => Math.random().toString(36).slice(2);

export class Link {
  frame: Frame;
  liveness: Liveness = "live";
  answer: Answer | null = null;

  private readonly page = uniqueId();
  private readonly views = new Set<() => void>();
  private clicks: Click[] = [];
  private announced = false;
  private wokeAt = Date.now();
  private idleSince: number | null = null;
  private staleTimer: number | undefined;
  private clickedAt = 0;
  private receivedAt = 0;
  // Whether pushed frames arrive, and what the kernel has been told of that.
  private hears = false;
  private saidHears = false;
  private readonly polling = new Polling({
    mayAsk: () => this.mayPoll(),
    ask: () => {
      this.hears = this.saidHears = false;
      this.send({ kind: "poll" });
    },
  });

  constructor(private readonly model: Model) {
    this.frame = model.get("_frame");
    this.receive();
    if (!this.frame.pushed) this.follow(model.get("_busy"));
    // An old frame is a saved notebook's. If the clocks merely differ, the next frame sets this right.
    if (!this.frame.paused && Math.abs(Date.now() / 1000 - this.frame.time) > 60) this.liveness = "stale";
    model.on("change:_frame", () => this.receive());
    // Until it knows that its frames arrive, the kernel also tells of each cell from its main thread.
    model.on("change:_busy", () => {
      this.follow(model.get("_busy"));
      if (this.liveness === "paused" && this.staleTimer === undefined) this.expectFrame();
      this.polling.expect(this.frame);
    });
    // ipywidgets raises this when the kernel restarts or dies.
    model.on("comm_live_update", () => {
      this.clicks = [];
      this.answer = null;
      this.become("disconnected");
    });
  }

  watch(redraw: () => void): () => void {
    this.views.add(redraw);
    this.flush();
    return () => {
      this.views.delete(redraw);
      // A cell that is moved loses its view and gets a new one at once.
      setTimeout(() => {
        if (this.views.size === 0) this.clicks = this.clicks.filter((click) => click.sent);
        this.flush();
      }, 100);
    };
  }

  get isCutOff(): boolean {
    return this.polling.active && this.idleSince === null;
  }

  pending(target: string): Click["kind"] | undefined {
    return this.clicks.filter((click) => click.target === target).at(-1)?.kind;
  }

  /** A second click takes back one that is still held here. One on the card's other button replaces it. */
  click(kind: Click["kind"], target: string): void {
    if (this.liveness === "disconnected") return;
    const isRepeated = this.pending(target) === kind;
    this.clicks = this.clicks.filter((click) => click.target !== target || click.sent);
    if (!isRepeated) this.clicks.push({ id: uniqueId(), kind, target, sent: false, dueFrom: 0 });
    this.answer = null;
    this.flush();
    this.redraw();
  }

  /** The user is here: resume, or put off the pause. */
  wake(): void {
    const { pauseAfter } = this.frame;
    const live = this.liveness === "live";
    if (!this.maySend() || (live && !pauseAfter)) return;
    if (Date.now() - this.wokeAt < (live ? pauseAfter * 500 : this.liveness === "paused" ? 500 : 5000))
      return;
    this.wokeAt = Date.now();
    this.send({ kind: "wake" });
    if (!live) this.polling.expect(this.frame);
    if (this.liveness === "paused" && this.staleTimer === undefined) this.expectFrame();
  }

  private receive(): void {
    const pins = String([this.frame.view.magics, this.frame.view.changes]);
    this.frame = this.model.get("_frame");
    const { answer, busy, paused, pushed, view } = this.frame;
    this.hears ||= pushed && !busy; // A host may pass them on only during a cell.
    this.follow(busy);
    this.receivedAt = Date.now();
    this.polling.received(this.frame);
    if (answer && answer.id === this.clicks[0]?.id) {
      this.clicks.shift();
      this.answer = answer;
    } else if (String([view.magics, view.changes]) !== pins) {
      this.answer = null; // It speaks of a pin that a cell or another view has since changed.
    }
    this.giveUpOnLostClick();
    this.become(paused ? "paused" : "live");
    if (!paused) this.expectFrame();
    this.flush();
  }

  private follow(busy: boolean): void {
    if (busy) {
      this.idleSince = null;
    } else if (this.idleSince === null) {
      this.idleSince = Date.now();
      setTimeout(() => this.flush(), SETTLE_MS + 20);
    }
  }

  /** The frame that says paused is dropped like the rest, so the view keeps the time itself. */
  private mayPoll(): boolean {
    if (this.views.size === 0 || this.idleSince === null || this.liveness === "disconnected") return false;
    const { pauseAfter, paused } = this.frame;
    const activeAt = Math.max(this.idleSince, this.wokeAt, this.clickedAt);
    if (paused && activeAt <= this.receivedAt) return false;
    if (pauseAfter && Date.now() - activeAt >= pauseAfter * 1000) {
      if (this.polling.active) this.become("paused");
      return false;
    }
    if (!this.maySend()) this.polling.expect(this.frame);
    return this.maySend();
  }

  private giveUpOnLostClick(): void {
    const click = this.clicks[0];
    if (!click?.sent) return;
    if (this.idleSince === null) click.dueFrom = Date.now();
    if (Date.now() - click.dueFrom < ANSWER_MS) return;
    this.clicks = [];
    const text = "The kernel did not answer the click. Use the magic in a cell instead.";
    this.answer = { id: click.id, tone: "error", text };
  }

  private expectFrame(): void {
    this.staleTimer = setTimeout(() => this.become("stale"), this.frame.interval * 2000 + GRACE_MS);
  }

  private become(liveness: Liveness): void {
    clearTimeout(this.staleTimer);
    this.staleTimer = undefined;
    this.liveness = liveness;
    this.redraw();
  }

  private maySend(): boolean {
    const settled = this.idleSince !== null && Date.now() - this.idleSince >= SETTLE_MS;
    return settled && this.liveness !== "disconnected";
  }

  private flush(): void {
    if (!this.maySend()) return;
    const open = this.views.size > 0;
    if (open !== this.announced || (open && this.hears && !this.saidHears && !this.frame.paused)) {
      this.announced = open;
      this.saidHears = this.hears;
      this.send({ kind: "views", page: this.page, open, hears: this.hears });
    }
    // One at a time, since a frame carries one answer.
    const click = this.clicks[0];
    if (click && !click.sent) {
      click.sent = true;
      click.dueFrom = this.clickedAt = Date.now();
      this.send({ kind: click.kind, device: click.target, id: click.id });
      if (this.staleTimer === undefined && this.liveness === "paused") this.expectFrame();
    }
  }

  private send(request: object): void {
    try {
      this.model.send(request);
    } catch {
      this.clicks = [];
      this.become("disconnected");
    }
  }

  private redraw(): void {
    for (const redraw of this.views) redraw();
  }
}
