// A browser page with one widget: the real link between a fake model and a view that notes what it draws.

import type { Tone } from "../link/frame";
import { Link, type Model } from "../link/link";
import { Clock } from "./clock";
import { FakeModel, type Frame, frame, type Request } from "./model";

export const GPU_0 = "nvidia:0";
export const GPU_1 = "nvidia:1";

function describe({ kind, device, open, hears }: Request): string {
  if (kind === "views") return `${open ? "open" : "closed"}${hears ? ", hears" : ""}`;
  return device ? `${kind} ${device}` : kind;
}

export class Page {
  readonly clock = new Clock();
  readonly model: FakeModel;
  readonly link: Link;
  readonly closeView: () => void;
  /** As of the last redraw, so that a change which is not drawn fails its test. */
  shown: ReturnType<Page["draw"]>;
  private readonly settings: Partial<Frame>;
  private seen = 0;

  constructor(first: Partial<Frame> = {}, busy = false) {
    const _frame = frame({ pushed: false, ...first });
    this.settings = { interval: _frame.interval, pauseAfter: _frame.pauseAfter };
    this.model = new FakeModel({ _frame, _busy: busy });
    this.link = new Link(this.model as unknown as Model);
    this.shown = this.draw();
    this.closeView = this.openView();
  }

  openView(): () => void {
    return this.link.watch(() => {
      this.shown = this.draw();
    });
  }

  /** The requests since the last call. */
  sent(): string[] {
    const fresh = this.model.requests.slice(this.seen);
    this.seen += fresh.length;
    return fresh.map(describe);
  }

  push(fields: Partial<Frame> = {}): void {
    this.model.deliver(frame({ ...this.settings, ...fields }));
  }

  pushFor(seconds: number, fields: Partial<Frame> = {}): void {
    for (let second = 0; second < seconds; second++) {
      this.clock.pass(1000);
      this.push(fields);
    }
  }

  answerPoll(fields: Partial<Frame> = {}): void {
    this.push({ pushed: false, ...fields });
  }

  answerClick(text: string, tone: Tone = "info"): void {
    const id = this.model.requests.filter((request) => request.id).at(-1)?.id ?? "";
    this.push({
      pushed: false,
      answer: { id, tone, paragraphs: [{ style: "plain", lead: "", text, commands: [] }] },
    });
  }

  private draw() {
    const { link } = this;
    return {
      liveness: link.liveness,
      isCutOff: link.isCutOff,
      answer: link.answer?.paragraphs[0]?.text,
      pending: [link.pending(GPU_0), link.pending(GPU_1)],
    };
  }
}

/** An idle kernel whose pushed frames arrive, after the greetings. */
export function livePage(first: Partial<Frame> = {}): Page {
  const page = new Page(first);
  page.pushFor(1);
  page.sent();
  return page;
}

/** A minute into the pause. */
export function pausedPage(): Page {
  const page = livePage();
  page.push({ paused: true });
  page.clock.pass(60_000);
  return page;
}

/** A host that drops pushed frames, just after its first poll was answered, 3 s from the start. */
export function pollingPage(first: Partial<Frame> = {}): Page {
  const page = new Page(first);
  page.clock.pass(3000);
  page.answerPoll();
  page.sent();
  return page;
}
