// Overhears what a notebook's kernel sends to its widgets. Unlike ipywidgets, this needs no answer from the
// kernel, and so works on a page that was loaded during a cell.

import type { ClusterView, Frame, SentView } from "../link/frame";
import { Link, type Model } from "../link/link";
import type { KernelMessage, SessionContext } from "./jupyter";

/** As in widget/live.py. The kernel can have another release than the server, which gives the plugin. */
export const FORMAT = 1;

type Status = Frame & { format?: number; cleared?: boolean };
// In the order in which the link is told of them.
const TRAITS = ["_view", "_timeline", "_frame"] as const;
type Traits = Partial<Record<(typeof TRAITS)[number], string>>;

/** The messages of ipywidgets that carry state: a comm's opening, an update, and the answer to a reload. */
interface WidgetData {
  method?: string;
  state?: Record<string, unknown>;
  states?: Record<string, { state?: Record<string, unknown> } | null>;
}

const NO_TIMELINE = JSON.stringify({ serial: 0, points: {}, bands: [], open: [], highlights: {} });
const ENDED = ["restarting", "autorestarting", "terminating", "dead"];

/** Its model drops every request, so there is no point in waiting for what a wake would bring. */
class ReadOnlyLink extends Link {
  override wake(): void {}
}

/** One widget. */
export class Feed {
  /** None until the cards have come. During a cell, the kernel repeats them every few frames. */
  link: Link | undefined;
  /** It sends no more frames, since its output was cleared. */
  isCleared = false;
  /** Its frames are of another release. */
  isUnreadable = false;
  hasEnded = false;
  private readonly traits: Traits = { _timeline: NO_TIMELINE };
  private readonly listeners = new Map<string, () => void>();
  private readonly model = {
    get: (name: keyof Traits) => this.traits[name],
    on: (event: string, listener: () => void) => this.listeners.set(event, listener),
    send: () => {},
  };

  /** `kernel` is the id with which the kernel's process signs its messages. */
  constructor(
    readonly kernel: string,
    private readonly onChange: () => void,
  ) {}

  update(fresh: Traits): void {
    if (this.isUnreadable || this.hasEnded) return;
    try {
      this.take(fresh);
    } catch (error) {
      this.giveUp(error);
    }
  }

  giveUp(error: unknown): void {
    console.warn("accel_widget: the status bar cannot read this kernel's frames.", error);
    this.isUnreadable = true;
  }

  end(): void {
    this.hasEnded = true;
    this.listeners.get("comm_live_update")?.();
  }

  private take(fresh: Traits): void {
    if (fresh._frame !== undefined) {
      const { format, cleared }: Status = JSON.parse(fresh._frame);
      if (format !== FORMAT) throw new Error(`Their format is ${format}, and not ${FORMAT}.`);
      this.isCleared = cleared === true;
    }
    if (fresh._view !== undefined) fresh._view = withoutButtons(fresh._view);
    // Another page's reload repeats the last frame, which must not make it look new.
    const changed = TRAITS.filter((name) => name in fresh && fresh[name] !== this.traits[name]);
    Object.assign(this.traits, fresh);
    for (const name of changed) this.listeners.get(`change:${name}`)?.();
    if (!this.link && this.traits._view !== undefined) {
      this.link = new ReadOnlyLink(this.model as unknown as Model);
      this.link.watch(this.onChange);
    }
  }
}

function withoutButtons(text: string): string {
  const view: SentView | ClusterView = JSON.parse(text);
  if ("cluster" in view) return text;
  const cards = view.cards.map((card) => ({
    ...card,
    buttons: [],
    holders: card.holders.map((holder) => ({ ...holder, stop: null })),
  }));
  return JSON.stringify({ ...view, cards, buttons: [], to_copy: [] });
}

/** The first that differs decides: a running kernel, real hardware, this machine, and frames that arrive. */
function merits({ link }: Feed): boolean[] {
  if (!link) return [];
  const { view, liveness } = link;
  const isSimulated = "cluster" in view ? view.cluster.simulated : view.simulated;
  return [true, liveness !== "disconnected", !isSimulated, !("cluster" in view), liveness !== "stale"];
}

const rank = (feed: Feed) => merits(feed).reduce((sum, merit) => sum * 2 + Number(merit), 0);

/** All the widgets of one notebook. */
export class Listener {
  /** By comm id, oldest first. */
  private readonly feeds = new Map<string, Feed>();

  constructor(
    context: SessionContext,
    private readonly onChange: () => void,
  ) {
    context.iopubMessage.connect((_, message) => this.receive(message));
    context.kernelChanged.connect(() => this.forget(() => true));
    context.statusChanged.connect((_, status) => {
      if (!ENDED.includes(status)) return;
      for (const feed of this.feeds.values()) feed.end();
      this.forget((feed) => !feed.link);
    });
  }

  /** The one to show. Of equals, the newest. */
  get best(): Feed | undefined {
    const feeds = [...this.feeds.values()].filter((feed) => !feed.isCleared && !feed.isUnreadable);
    return feeds.sort((first, second) => rank(first) - rank(second)).at(-1);
  }

  get hasUnreadable(): boolean {
    return [...this.feeds.values()].some((feed) => feed.isUnreadable);
  }

  private receive({ header, content }: KernelMessage): void {
    const { msg_type: type, session: kernel } = header;
    const { comm_id: id = "", data } = content;
    if (type === "execute_input") {
      // The user has moved on. A restart that another page asked for shows only here.
      this.forget((feed) => feed.hasEnded || feed.kernel !== kernel);
    } else if (type === "comm_close") {
      if (this.feeds.delete(id)) this.onChange();
    } else if (type === "comm_open" || type === "comm_msg") {
      const { method, state, states } = (data ?? {}) as WidgetData;
      if (type === "comm_open" || method === "update") this.update(id, state, kernel);
      if (method !== "update_states") return;
      for (const [each, model] of Object.entries(states ?? {})) this.update(each, model?.state, kernel);
    }
  }

  private update(id: string, state: WidgetData["state"], kernel: string): void {
    const traits: Traits = {};
    for (const name of TRAITS) {
      const value = state?.[name];
      if (typeof value === "string") traits[name] = value;
    }
    let feed = this.feeds.get(id);
    if (!feed) {
      // Another library's widget may have traits of these names.
      if (!traits._frame?.includes('"snapshotClass":')) return;
      feed = new Feed(kernel, this.onChange);
      this.feeds.set(id, feed);
    }
    feed.update(traits);
    this.onChange();
  }

  private forget(isGone: (feed: Feed) => boolean): void {
    for (const [id, feed] of this.feeds) {
      if (isGone(feed)) this.feeds.delete(id);
    }
    this.onChange();
  }
}
