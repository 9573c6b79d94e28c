import assert from "node:assert/strict";
import { test } from "node:test";
import type { KernelMessage } from "../lab/jupyter";
import { FORMAT, Listener } from "../lab/listener";
import { Clock } from "./clock";
import { frame, NOTHING } from "./model";

class FakeSignal<Value> {
  private slot: ((sender: unknown, value: Value) => void) | undefined;

  connect(slot: (sender: unknown, value: Value) => void): void {
    this.slot = slot;
  }

  emit(value: Value): void {
    this.slot?.(null, value);
  }
}

/** A notebook whose kernel is played by the test. */
class Notebook {
  readonly clock = new Clock();
  readonly iopubMessage = new FakeSignal<KernelMessage>();
  readonly statusChanged = new FakeSignal<string>();
  readonly kernelChanged = new FakeSignal<unknown>();
  readonly listener = new Listener(this, () => {});

  get shown(): string {
    const feed = this.listener.best;
    return feed ? (feed.link?.liveness ?? "waiting") : "nothing";
  }

  send(type: string, content: KernelMessage["content"] = {}, session = "first"): void {
    this.iopubMessage.emit({ header: { msg_type: type, session }, content });
  }

  update(state: object, id = "widget"): void {
    this.send("comm_msg", { comm_id: id, data: { method: "update", state } });
  }
}

const frameText = (fields: object = {}) => JSON.stringify({ ...frame(), format: FORMAT, ...fields });
const viewText = (fields: object = {}) => JSON.stringify({ ...frame().view, ...fields });

function liveNotebook(): Notebook {
  const notebook = new Notebook();
  notebook.send("comm_open", {
    comm_id: "widget",
    data: { state: { _frame: frameText(), _view: viewText() } },
  });
  assert.equal(notebook.shown, "live");
  return notebook;
}

test("after a reload it waits for the cards, and knows that it lacks the timeline until that comes", () => {
  const notebook = new Notebook();
  const news = { ...NOTHING, serial: 50 };
  notebook.update({ _frame: frameText({ news }) });
  assert.equal(notebook.shown, "waiting");
  notebook.update({ _view: viewText() });
  assert.equal(notebook.shown, "live");
  assert.equal(notebook.listener.best?.link?.history.hasGap, true);
  const states = { widget: { state: { _timeline: JSON.stringify(news) } } };
  notebook.send("comm_msg", { comm_id: "control", data: { method: "update_states", states } });
  assert.equal(notebook.listener.best?.link?.history.hasGap, false);
});

test("a frame that is repeated for another page is not a new one", () => {
  const notebook = liveNotebook();
  const last = frameText();
  notebook.clock.pass(10_000);
  notebook.update({ _frame: last });
  assert.equal(notebook.shown, "stale");
});

test("a closed or cleared widget is not shown, and one that is shown again is", () => {
  const notebook = liveNotebook();
  notebook.update({ _frame: frameText({ cleared: true }) });
  assert.equal(notebook.shown, "nothing");
  notebook.update({ _frame: frameText() });
  assert.equal(notebook.shown, "live");
  notebook.send("comm_close", { comm_id: "widget" });
  assert.equal(notebook.shown, "nothing");
});

test("real cards come before a newer demo's, even when they are stale", () => {
  const notebook = liveNotebook();
  const real = notebook.listener.best;
  notebook.clock.pass(10_000);
  notebook.update({ _frame: frameText(), _view: viewText({ simulated: true }) }, "demo");
  assert.equal(notebook.listener.best, real);
});

test("a frame that comes after the kernel's end does not make it live again", () => {
  const notebook = liveNotebook();
  notebook.statusChanged.emit("restarting");
  notebook.update({ _frame: frameText({ busy: true }) });
  assert.equal(notebook.shown, "disconnected");
});

test("a cell of another kernel process, or a change of kernel, ends what was shown", () => {
  const restarted = liveNotebook();
  restarted.send("execute_input");
  assert.equal(restarted.shown, "live");
  restarted.send("execute_input", {}, "second");
  assert.equal(restarted.shown, "nothing");
  const changed = liveNotebook();
  changed.kernelChanged.emit(null);
  assert.equal(changed.shown, "nothing");
});

test("the messages of other libraries are passed over", () => {
  const notebook = new Notebook();
  for (const data of [undefined, null, "text", { method: "update_states", states: { a: null } }]) {
    notebook.send("comm_msg", { comm_id: "theirs", data });
  }
  for (const _frame of [3, "{", "{}"]) notebook.update({ _frame, _view: "top" }, "theirs");
  assert.deepEqual([notebook.shown, notebook.listener.hasUnreadable], ["nothing", false]);
});

test("frames of another format, or broken ones, are not shown", () => {
  console.warn = () => {};
  for (const state of [{ _frame: frameText({ format: undefined }) }, { _frame: "{" }, { _view: "{}" }]) {
    const notebook = liveNotebook();
    notebook.update(state);
    assert.deepEqual([notebook.shown, notebook.listener.hasUnreadable], ["nothing", true]);
  }
});
