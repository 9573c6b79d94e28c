// The conversation with the kernel, shared by all views of one widget.
//
// Nothing is sent while a cell runs: some servers then take the kernel for idle and cull it.
// Nothing is sent past the pause either, since that would keep an idle machine from shutting down.

import type { AnyModel } from "@anywidget/types";
import { Delivery } from "./delivery";
import type { Answer, Button, ClusterView, Frame, Paragraph, SentView, TimelineData, View } from "./frame";
import { History } from "./history";
import { withActivity } from "./view";

export type Model = AnyModel<{ _view: string; _frame: string; _timeline: string; _busy: boolean }>;

type KernelState =
  | "busy" // From any state, when a cell starts. → settling, when it ends
  | "settling" // This may be the instant between two cells of Run All. → idle, after SETTLE_MS
  | "idle"; // Only now may anything be sent.

// From any state, a frame leads to live or paused, whichever it says.
type Liveness =
  | "live" // → stale, when a frame is overdue
  | "paused" // Also when polling reaches the pause. → resuming, by a wake, a click or a cell
  | "resuming" // Still shown as paused. → stale, when a frame is overdue
  | "stale"
  | "disconnected"; // From any state, when the kernel ends or a request cannot be sent.

type ClickState =
  | "held" // → sent, when it is first in line and the kernel is idle; or it is taken back or replaced
  | "sent"; // It ends with its answer, or is lost after ANSWER_MS.
type Click = { id: string; kind: Button["kind"]; target: string; state: ClickState };

/** A frame that was asked for repeats the news of those pushed before it, which the host may have dropped. */
type SentFrame = Frame & { earlierNews?: TimelineData[] };

const GRACE_MS = 3000;
const SETTLE_MS = 500;
const ANSWER_MS = 60_000;
const RESEND_MS = 5000;
const uniqueId = () => Math.random().toString(36).slice(2);

export class Link {
  frame: SentFrame;
  /** The cards, with the activity of the last frame. */
  view: View | ClusterView;
  readonly history = new History();
  /** `target` is what was clicked: a device's id, or the kind of a button that has no device. */
  answer: (Answer & { target: string }) | null = null;

  private readonly page = uniqueId();
  private readonly views = new Set<() => void>();
  private readonly delivery = new Delivery(() => this.poll());
  private state: Liveness = "live";
  private announcedOpen = false;
  private clicks: Click[] = [];
  private staleTimer: number | undefined;
  private readonly cell = { running: true, endedAt: 0 };
  private wokeAt = Date.now();
  private clickedAt = 0;
  private receivedAt = 0;
  private lostClickTimer: number | undefined;
  private resendAskedAt = 0;
  private answerSerial = 0;
  /** The last that the kernel sent. The cards come just ahead of their frame, and are shown with it. */
  private readonly sent: { view: SentView | ClusterView; viewText: string; timelineText: string };

  constructor(private readonly model: Model) {
    this.frame = JSON.parse(model.get("_frame"));
    const viewText = model.get("_view");
    this.view = JSON.parse(viewText);
    this.sent = { view: this.view, viewText, timelineText: "" };
    this.receive();
    if (!this.frame.pushed) this.follow(model.get("_busy"));
    // An old frame is a saved notebook's. If the clocks merely differ, the next frame sets this right.
    if (!this.frame.paused && Math.abs(Date.now() / 1000 - this.frame.time) > 60) this.state = "stale";
    model.on("change:_frame", () => this.receive());
    model.on("change:_view", () => {
      this.readTraits();
      if (!this.isBehind || this.sent.view.serial !== this.frame.viewSerial) return;
      this.showCards();
      this.redraw();
    });
    model.on("change:_timeline", () => {
      this.readTraits();
      this.history.add(this.frame.news);
      this.redraw();
    });
    // Until it knows that its frames arrive, the kernel also tells of each cell from its main thread.
    model.on("change:_busy", () => {
      this.follow(model.get("_busy"));
      if (this.state === "paused") this.become("resuming");
      this.delivery.expect(this.frame);
      this.redraw();
    });
    // ipywidgets raises this when the kernel restarts or dies.
    model.on("comm_live_update", () => {
      this.answer = null;
      this.become("disconnected");
    });
  }

  get liveness(): Exclude<Liveness, "resuming"> {
    if (this.state === "live" && this.isBehind) return "stale";
    return this.state === "resuming" ? "paused" : this.state;
  }

  /** Frames arrive, but the message with their cards was dropped. */
  get isBehind(): boolean {
    return this.view.serial !== this.frame.viewSerial;
  }

  get isCutOff(): boolean {
    return this.delivery.isPolling && this.kernel === "busy";
  }

  watch(redraw: () => void): () => void {
    this.views.add(redraw);
    this.flush();
    return () => {
      this.views.delete(redraw);
      // A cell that is moved loses its view and gets a new one at once.
      setTimeout(() => {
        if (this.views.size === 0) this.clicks = this.clicks.filter((click) => click.state === "sent");
        this.flush();
      }, 100);
    };
  }

  pending(target: string): Click["kind"] | undefined {
    return this.clicks.filter((click) => click.target === target).at(-1)?.kind;
  }

  /** A confirmation's target begins with that of the Stop button. */
  isStopping(process: string): boolean {
    return this.clicks.some((click) => click.target.startsWith(`${process}/`));
  }

  /** A second click takes back one that is still held here. One on the card's other button replaces it. */
  click(kind: Click["kind"], target: string): void {
    if (this.state === "disconnected") return;
    const isRepeated = this.pending(target) === kind;
    this.clicks = this.clicks.filter((click) => click.target !== target || click.state === "sent");
    if (!isRepeated) this.clicks.push({ id: uniqueId(), kind, target, state: "held" });
    this.answer = null;
    this.flush();
    this.redraw();
  }

  /** The user is here: resume, or put off the pause. */
  wake(): void {
    const { liveness, frame } = this;
    if (!this.maySend() || (liveness === "live" && !frame.pauseAfter)) return;
    const gap = liveness === "live" ? frame.pauseAfter * 500 : liveness === "paused" ? 500 : 5000;
    if (Date.now() - this.wokeAt < gap) return;
    this.wokeAt = Date.now();
    this.send({ kind: "wake" });
    if (liveness !== "live") this.delivery.expect(frame);
    if (this.state === "paused") this.become("resuming");
  }

  private get kernel(): KernelState {
    if (this.cell.running) return "busy";
    return Date.now() - this.cell.endedAt < SETTLE_MS ? "settling" : "idle";
  }

  private follow(busy: boolean): void {
    if (this.kernel === "busy" && !busy) {
      this.cell.endedAt = Date.now();
      setTimeout(() => this.flush(), SETTLE_MS + 20);
    }
    // A success has been read by the next cell, and would keep later warnings out of sight.
    if (busy && !this.cell.running && this.answer?.tone === "info") this.answer = null;
    this.cell.running = busy;
  }

  private become(state: Liveness): void {
    this.state = state;
    clearTimeout(this.staleTimer);
    if (state === "live" || state === "resuming") {
      this.staleTimer = setTimeout(() => this.become("stale"), this.frame.interval * 2000 + GRACE_MS);
    }
    if (state === "disconnected") this.clicks = [];
    this.redraw();
  }

  /** Parses those that have changed. One message can change several, in any order. */
  private readTraits(): void {
    const { sent } = this;
    const viewText = this.model.get("_view");
    const timelineText = this.model.get("_timeline");
    if (viewText !== sent.viewText) sent.view = JSON.parse(viewText);
    if (timelineText !== sent.timelineText) this.history.replace(JSON.parse(timelineText));
    sent.viewText = viewText;
    sent.timelineText = timelineText;
  }

  private showCards(): void {
    const { view } = this.sent;
    const { activity } = this.frame;
    if ("cluster" in view) {
      this.view = view;
      return;
    }
    if ("cluster" in this.view || !activity) return;
    const pins = ({ magics, changes }: SentView) => String([magics, changes]);
    // An answer speaks of a pin that a cell or another view has since changed, unless these are its own cards.
    if (pins(view) !== pins(this.view) && view.serial > this.answerSerial) this.answer = null;
    this.view = withActivity(view, activity);
  }

  private receive(): void {
    this.frame = JSON.parse(this.model.get("_frame"));
    const { answer, busy, earlierNews = [], news, paused } = this.frame;
    this.readTraits();
    this.showCards();
    for (const each of [...earlierNews, news]) this.history.add(each);
    this.receivedAt = Date.now();
    this.follow(busy);
    this.delivery.received(this.frame);
    this.delivery.expect(this.frame);
    const [click] = this.clicks;
    if (answer && answer.id === click?.id) {
      this.clicks.shift();
      this.answer = { ...answer, target: click.target };
      this.answerSerial = this.frame.viewSerial;
    }
    this.become(paused ? "paused" : "live");
    this.flush();
  }

  private poll(): void {
    if (this.delivery.state === "awaited") return; // Never with a request still open.
    if (this.views.size === 0 || this.kernel === "busy" || this.state === "disconnected") return;
    const { pauseAfter, paused } = this.frame;
    const activeAt = Math.max(this.cell.endedAt, this.wokeAt, this.clickedAt);
    if (paused && activeAt <= this.receivedAt) return;
    // The frame that says paused is dropped like the rest, so the view keeps the time itself.
    if (pauseAfter && Date.now() - activeAt >= pauseAfter * 1000) {
      if (this.delivery.isPolling) this.become("paused");
    } else if (this.kernel === "settling") {
      this.delivery.expect(this.frame);
    } else {
      this.delivery.asked();
      this.send({ kind: "poll" });
    }
  }

  private awaitAnswer(): void {
    clearTimeout(this.lostClickTimer);
    const click = this.clicks[0];
    if (click?.state !== "sent") return;
    // A click can wait in the kernel behind a cell, so that time does not count.
    const waited = this.kernel === "busy" ? 0 : Date.now() - Math.max(this.clickedAt, this.cell.endedAt);
    if (waited < ANSWER_MS) {
      this.lostClickTimer = setTimeout(() => this.awaitAnswer(), ANSWER_MS - waited);
      return;
    }
    this.clicks = [];
    const text = "The kernel did not answer the click. Use a command in a cell instead.";
    const paragraphs: Paragraph[] = [{ style: "plain", lead: "", text, commands: [] }];
    this.answer = { id: click.id, tone: "error", paragraphs, target: click.target };
    this.redraw();
  }

  private maySend(): boolean {
    return this.kernel === "idle" && this.state !== "disconnected";
  }

  private flush(): void {
    if (!this.maySend()) return;
    if (this.state !== "paused" && !this.frame.paused) {
      this.announceViews();
      this.askForWhatWasMissed();
    }
    // One at a time, since a frame carries one answer.
    const click = this.clicks[0];
    if (click?.state === "held") {
      click.state = "sent";
      this.clickedAt = Date.now();
      this.send({ kind: click.kind, device: click.target, id: click.id });
      this.awaitAnswer();
      if (this.state === "paused") this.become("resuming");
    }
  }

  private announceViews(): void {
    const open = this.views.size > 0;
    if (open === this.announcedOpen && !(open && this.delivery.state === "pushed")) return;
    this.announcedOpen = open;
    this.delivery.toldKernel();
    this.send({ kind: "views", page: this.page, open, hears: this.delivery.state === "confirmed" });
  }

  private askForWhatWasMissed(): void {
    if (this.state !== "live" || this.views.size === 0 || !(this.isBehind || this.history.hasGap)) return;
    if (Date.now() - this.resendAskedAt < RESEND_MS) return;
    this.resendAskedAt = Date.now();
    this.send({ kind: "resend" });
  }

  private send(request: object): void {
    try {
      this.model.send(request);
    } catch {
      this.become("disconnected");
    }
  }

  private redraw(): void {
    for (const redraw of this.views) redraw();
  }
}
