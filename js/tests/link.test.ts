import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import type { TimelineData, View } from "../link/frame";
import { frame, NOTHING } from "./model";
import { GPU_0, GPU_1, livePage, Page, pausedPage, pollingPage } from "./page";

const NONE_PENDING = [undefined, undefined];
const LOST = "The kernel did not answer the click. Use a command in a cell instead.";

/** The fields of a frame whose cards have changed. */
function cards(serial: number, ...magics: string[]) {
  return { viewSerial: serial, view: { ...frame().view, serial, magics } };
}

/** News with one point, whose time is its serial. */
function news(serial: number): TimelineData {
  return { ...NOTHING, serial, points: { [GPU_0]: [[serial - 1, serial, 0, 0, 0]] } };
}

const times = (page: Page) => page.link.history.points[GPU_0]?.map(([, time]) => time);

function answerPollsFor(page: Page, seconds: number): number {
  let polls = 0;
  for (let second = 0; second < seconds; second++) {
    page.clock.pass(1000);
    if (page.sent().includes("poll")) {
      polls++;
      page.answerPoll();
    }
  }
  return polls;
}

test("nothing is sent while a cell runs, whatever the user does", () => {
  const page = new Page({ busy: true }, true);
  page.pushFor(100, { busy: true });
  page.link.click("pin", GPU_0);
  page.link.wake();
  page.clock.pass(60_000);
  page.link.wake();
  page.closeView();
  page.clock.pass(60_000);
  deepEqual(page.sent(), []);
});

test("a cell that began after the first frame was built keeps the view silent", () => {
  const page = new Page({ busy: false }, true);
  page.clock.pass(60_000);
  deepEqual(page.sent(), []);
});

test("a pushed frame outranks the busy flag, which the kernel stops updating", () => {
  const page = new Page({ pushed: true }, true);
  page.clock.pass(520);
  deepEqual(page.sent(), ["open, hears"]);
});

test("nothing is sent between two cells of Run All", () => {
  const page = livePage();
  page.push({ busy: true });
  page.link.click("pin", GPU_0);
  for (let cell = 0; cell < 5; cell++) {
    page.push();
    page.clock.pass(499);
    page.push();
    page.push({ busy: true });
    page.clock.pass(10);
  }
  deepEqual(page.sent(), []);
});

test("an idle kernel whose frames arrive is sent nothing, before the pause or past it", () => {
  const page = livePage();
  page.pushFor(120);
  page.push({ paused: true });
  page.clock.pass(3_600_000);
  deepEqual(page.sent(), []);
  equal(page.shown.liveness, "paused");
});

test("the view goes stale when frames stop, and is live again with the next", () => {
  const page = livePage({ interval: 2 });
  page.push({ busy: true });
  page.clock.pass(6999);
  equal(page.shown.liveness, "live");
  page.clock.pass(1);
  equal(page.shown.liveness, "stale");
  equal(page.shown.isCutOff, false);
  page.push();
  equal(page.shown.liveness, "live");
});

test("a saved notebook's frame is stale from the start, unless it was paused", () => {
  equal(new Page({ time: 0 }).shown.liveness, "stale");
  equal(new Page({ time: 0, paused: true }).shown.liveness, "paused");
});

test("a kernel whose clock differs is live from its second frame", () => {
  const page = new Page({ time: 0 });
  page.push({ time: 1 });
  equal(page.shown.liveness, "live");
});

test("a cell that brings no frame turns a paused view stale", () => {
  const page = pausedPage();
  page.model.tellBusy(true);
  page.clock.pass(4999);
  equal(page.shown.liveness, "paused");
  page.clock.pass(1);
  equal(page.shown.liveness, "stale");
});

test("a restart drops the clicks and the answer, and nothing more is sent", () => {
  const page = livePage();
  page.link.click("pin", GPU_0);
  page.link.click("add", GPU_1);
  page.answerClick("Pinned");
  page.sent();
  page.model.restart();
  deepEqual(page.shown, {
    liveness: "disconnected",
    isCutOff: false,
    answer: undefined,
    pending: NONE_PENDING,
  });
  page.clock.pass(100_000);
  page.link.click("pin", GPU_0);
  page.link.wake();
  deepEqual(page.sent(), []);
  deepEqual(page.shown.pending, NONE_PENDING);
  equal(page.shown.liveness, "disconnected");
});

test("a request that cannot be sent disconnects the view, until a frame arrives", () => {
  const page = livePage();
  page.model.isClosed = true;
  page.link.click("pin", GPU_0);
  equal(page.shown.liveness, "disconnected");
  deepEqual(page.shown.pending, NONE_PENDING);
  page.model.isClosed = false;
  page.push();
  page.link.click("pin", GPU_1);
  equal(page.shown.liveness, "live");
  deepEqual(page.sent(), [`pin ${GPU_1}`]);
});

test("the kernel is told once that its frames arrive", () => {
  const page = new Page();
  page.pushFor(5);
  deepEqual(page.sent(), ["open", "open, hears"]);
});

test("frames that arrive only during a cell do not prove that frames arrive", () => {
  const page = new Page({ busy: true }, true);
  page.pushFor(2, { busy: true });
  page.model.tellBusy(false);
  page.clock.pass(520);
  deepEqual(page.sent(), ["open"]);
});

test("a paused kernel is not told that its frames arrive", () => {
  const page = new Page();
  page.pushFor(1, { paused: true });
  deepEqual(page.sent(), ["open"]);
  page.push();
  deepEqual(page.sent(), ["open, hears"]);
});

test("where pushed frames never arrive, the view asks for one each interval", () => {
  const page = new Page();
  page.clock.pass(2999);
  deepEqual(page.sent(), ["open"]);
  page.clock.pass(1);
  deepEqual(page.sent(), ["poll"]);
  page.answerPoll();
  equal(answerPollsFor(page, 10), 10);
  equal(page.shown.liveness, "live");
});

test("no poll follows one that is unanswered", () => {
  const page = pollingPage();
  page.clock.pass(1000);
  page.model.tellBusy(true);
  page.model.tellBusy(false);
  page.clock.pass(60_000);
  deepEqual(page.sent(), ["poll"]);
  equal(page.shown.liveness, "stale");
});

test("polling stops for a cell, and the view says why it is stale", () => {
  const page = pollingPage();
  page.model.tellBusy(true);
  page.clock.pass(60_000);
  deepEqual(page.sent(), []);
  equal(page.shown.liveness, "stale");
  equal(page.shown.isCutOff, true);
  page.model.tellBusy(false);
  page.clock.pass(1000);
  deepEqual(page.sent(), ["poll"]);
});

test("a poll that falls due while the kernel settles is put off, not dropped", () => {
  const page = pollingPage();
  page.model.tellBusy(true);
  page.answerPoll({ interval: 0.3 });
  page.clock.pass(599);
  deepEqual(page.sent(), []);
  page.clock.pass(1);
  deepEqual(page.sent(), ["poll"]);
});

test("polling ends at the pause by the view's own clock", () => {
  const page = pollingPage({ pauseAfter: 10 });
  equal(answerPollsFor(page, 100), 6);
  equal(page.shown.liveness, "paused");
});

test("polling ends at a frame that says paused", () => {
  const page = pollingPage();
  page.answerPoll({ paused: true });
  equal(answerPollsFor(page, 100), 0);
});

test("polling goes on where the pause is turned off", () => {
  equal(answerPollsFor(pollingPage({ pauseAfter: 0 }), 200), 200);
});

test("a click puts off the end of polling", () => {
  const page = pollingPage({ pauseAfter: 10 });
  page.link.click("pin", GPU_0);
  page.answerClick("Pinned");
  equal(answerPollsFor(page, 100), 9);
});

test("polling ends when a pushed frame arrives", () => {
  const page = pollingPage();
  page.push();
  page.pushFor(10);
  deepEqual(page.sent(), ["open, hears"]);
});

test("a frame pushed during a cell ends polling without proving that frames arrive", () => {
  const page = pollingPage();
  page.push({ busy: true });
  equal(page.shown.isCutOff, false);
  page.model.tellBusy(false);
  page.clock.pass(2999);
  deepEqual(page.sent(), []);
  page.clock.pass(1);
  deepEqual(page.sent(), ["poll"]);
});

test("after a poll, the kernel is told afresh that its frames arrive", () => {
  const page = livePage();
  page.clock.pass(3000);
  page.push();
  deepEqual(page.sent(), ["poll", "open, hears"]);
});

test("polling ends with the last view", () => {
  const page = pollingPage();
  page.closeView();
  page.clock.pass(60_000);
  deepEqual(page.sent(), ["closed"]);
});

test("a click on an idle kernel is sent at once, and is pending until its own answer", () => {
  const page = livePage();
  page.link.click("pin", GPU_0);
  deepEqual(page.sent(), [`pin ${GPU_0}`]);
  page.push({ answer: { id: "another page's", tone: "info", paragraphs: [] } });
  deepEqual(page.shown.pending, ["pin", undefined]);
  equal(page.shown.answer, undefined);
  page.answerClick("Pinned");
  deepEqual(page.shown.pending, NONE_PENDING);
  equal(page.shown.answer, "Pinned");
});

test("a click during a cell is held until the kernel has settled", () => {
  const page = livePage();
  page.push({ busy: true });
  page.link.click("pin", GPU_0);
  page.pushFor(100, { busy: true });
  deepEqual(page.shown.pending, ["pin", undefined]);
  page.push();
  page.clock.pass(519);
  deepEqual(page.sent(), []);
  page.clock.pass(1);
  deepEqual(page.sent(), [`pin ${GPU_0}`]);
});

test("a second click takes back one that is held", () => {
  const page = livePage();
  page.push({ busy: true });
  page.link.click("pin", GPU_0);
  page.link.click("pin", GPU_0);
  deepEqual(page.shown.pending, NONE_PENDING);
  page.pushFor(2);
  deepEqual(page.sent(), []);
});

test("a second click neither takes back nor repeats one that is sent", () => {
  const page = livePage();
  page.link.click("pin", GPU_0);
  page.link.click("pin", GPU_0);
  deepEqual(page.shown.pending, ["pin", undefined]);
  page.answerClick("Pinned");
  deepEqual(page.sent(), [`pin ${GPU_0}`]);
});

test("a click on the card's other button replaces one that is held", () => {
  const page = livePage();
  page.push({ busy: true });
  page.link.click("switch", GPU_0);
  page.link.click("add", GPU_0);
  deepEqual(page.shown.pending, ["add", undefined]);
  page.pushFor(2);
  page.answerClick("Added");
  deepEqual(page.sent(), [`add ${GPU_0}`]);
});

test("clicks are sent one at a time, in order", () => {
  const page = livePage();
  page.link.click("pin", GPU_0);
  page.link.click("add", GPU_1);
  page.link.click("unpin", GPU_0);
  page.pushFor(2);
  deepEqual(page.shown.pending, ["unpin", "add"]);
  deepEqual(page.sent(), [`pin ${GPU_0}`]);
  page.answerClick("Pinned");
  deepEqual(page.sent(), [`add ${GPU_1}`]);
  page.answerClick("Added");
  deepEqual(page.sent(), [`unpin ${GPU_0}`]);
});

test("a click with no answer for a minute is lost, along with those behind it", () => {
  const page = livePage();
  page.link.click("pin", GPU_0);
  page.link.click("add", GPU_1);
  page.pushFor(59);
  deepEqual(page.shown.pending, ["pin", "add"]);
  page.pushFor(1);
  deepEqual(page.shown.pending, NONE_PENDING);
  equal(page.shown.answer, LOST);
  deepEqual(page.sent(), [`pin ${GPU_0}`]);
});

test("a click that waits behind a cell has its minute after the cell", () => {
  const page = livePage();
  page.link.click("pin", GPU_0);
  page.pushFor(100, { busy: true });
  page.pushFor(60);
  equal(page.shown.answer, undefined);
  page.pushFor(1);
  equal(page.shown.answer, LOST);
});

test("an answer stays until the next click, or until the pin changes elsewhere", () => {
  const page = livePage();
  page.link.click("pin", GPU_0);
  page.answerClick("Pinned");
  page.pushFor(5);
  equal(page.shown.answer, "Pinned");
  page.link.click("add", GPU_1);
  equal(page.shown.answer, undefined);
  page.answerClick("Added");
  page.push(cards(1, "%accel pin 3"));
  equal(page.shown.answer, undefined);
});

test("a click that brings no frame turns a paused view stale", () => {
  const page = pausedPage();
  page.link.click("pin", GPU_0);
  deepEqual(page.sent(), [`pin ${GPU_0}`]);
  page.clock.pass(5000);
  equal(page.shown.liveness, "stale");
});

test("input wakes a paused kernel twice a second at most, and only a frame shows it live", () => {
  const page = pausedPage();
  page.link.wake();
  page.clock.pass(499);
  page.link.wake();
  deepEqual(page.sent(), ["wake"]);
  page.clock.pass(1);
  page.link.wake();
  deepEqual(page.sent(), ["wake"]);
  equal(page.shown.liveness, "paused");
  page.push();
  equal(page.shown.liveness, "live");
});

test("more input does not hide that a wake brought no frame", () => {
  const page = pausedPage();
  page.link.wake();
  page.clock.pass(4000);
  page.link.wake();
  page.clock.pass(1000);
  equal(page.shown.liveness, "stale");
});

test("input on a stale view wakes the kernel once in five seconds", () => {
  const page = livePage();
  page.clock.pass(10_000);
  page.sent();
  page.link.wake();
  page.clock.pass(4999);
  page.link.wake();
  deepEqual(page.sent(), ["wake"]);
  page.clock.pass(1);
  page.link.wake();
  deepEqual(page.sent(), ["wake"]);
});

test("input on a live view puts off the pause once half of the time has gone", () => {
  const page = livePage();
  page.pushFor(58);
  page.link.wake();
  deepEqual(page.sent(), []);
  page.pushFor(1);
  page.link.wake();
  page.link.wake();
  deepEqual(page.sent(), ["wake"]);
});

test("input sends nothing where the pause is turned off", () => {
  const page = livePage({ pauseAfter: 0 });
  page.pushFor(200);
  page.link.wake();
  deepEqual(page.sent(), []);
});

test("input after the pause starts polling again", () => {
  const page = pollingPage({ pauseAfter: 10 });
  answerPollsFor(page, 100);
  page.link.wake();
  deepEqual(page.sent(), ["wake"]);
  equal(answerPollsFor(page, 100), 9);
});

test("the kernel hears of the first view to open and the last to close", () => {
  const page = livePage();
  const closeSecond = page.openView();
  page.closeView();
  page.pushFor(1);
  deepEqual(page.sent(), []);
  closeSecond();
  page.clock.pass(100);
  deepEqual(page.sent(), ["closed, hears"]);
  page.openView();
  deepEqual(page.sent(), ["open, hears"]);
});

test("a cell that is moved keeps its held click, and says no goodbye", () => {
  const page = livePage();
  page.push({ busy: true });
  page.link.click("pin", GPU_0);
  page.closeView();
  page.clock.pass(99);
  page.openView();
  page.pushFor(2);
  deepEqual(page.sent(), [`pin ${GPU_0}`]);
});

test("an output that is cleared during a cell drops its held click, and says goodbye afterwards", () => {
  const page = livePage();
  page.push({ busy: true });
  page.link.click("pin", GPU_0);
  page.closeView();
  page.pushFor(2, { busy: true });
  deepEqual(page.sent(), []);
  page.pushFor(2);
  deepEqual(page.sent(), ["closed, hears"]);
});

test("an answer names what was clicked", () => {
  const page = livePage();
  page.link.click("pin", GPU_1);
  page.answerClick("Pinned");
  equal(page.link.answer?.target, GPU_1);
});

test("a success goes when the next cell runs, and a warning stays", () => {
  const page = livePage();
  page.link.click("pin", GPU_1);
  page.answerClick("Pinned");
  page.pushFor(5);
  equal(page.shown.answer, "Pinned");
  page.push({ busy: true });
  equal(page.shown.answer, undefined);

  page.pushFor(2);
  page.link.click("switch", GPU_0);
  page.answerClick("Busy", "warning");
  page.push({ busy: true });
  equal(page.shown.answer, "Busy");
});

test("a click is lost after a minute even if no frame comes, but not while a cell runs", () => {
  const page = livePage();
  page.link.click("pin", GPU_0);
  page.model.tellBusy(true);
  page.clock.pass(600_000);
  page.model.tellBusy(false);
  page.clock.pass(59_999);
  deepEqual(page.shown.pending, ["pin", undefined]);
  page.clock.pass(1);
  deepEqual([page.shown.pending, page.shown.answer], [NONE_PENDING, LOST]);
});

test("a stale view says why as soon as a cell starts or ends", () => {
  const page = pollingPage();
  page.clock.pass(10_000);
  page.model.tellBusy(true);
  equal(page.shown.isCutOff, true);
  page.model.tellBusy(false);
  equal(page.shown.isCutOff, false);
});

test("a view that opens or closes past the pause says so only once the kernel has resumed", () => {
  const opened = new Page({ paused: true });
  opened.clock.pass(60_000);
  deepEqual(opened.sent(), []);
  opened.push();
  deepEqual(opened.sent(), ["open, hears"]);

  const closed = pausedPage();
  closed.closeView();
  closed.clock.pass(60_000);
  deepEqual(closed.sent(), []);
  closed.push();
  deepEqual(closed.sent(), ["closed, hears"]);
});

test("new cards wait for their frame, and never look stale in between", () => {
  const page = livePage();
  page.model.deliverView(cards(1).view);
  deepEqual([page.link.view.serial, page.link.liveness], [0, "live"]);
  page.push(cards(1));
  deepEqual([page.link.view.serial, page.shown.liveness, page.sent()], [1, "live", []]);
});

test("cards that were dropped look stale, and are asked for after the cell until they come", () => {
  const page = livePage();
  page.pushFor(20, { viewSerial: 1, busy: true });
  deepEqual([page.shown.liveness, page.sent()], ["stale", []]);
  page.pushFor(5, { viewSerial: 1 });
  deepEqual(page.sent(), ["resend"]);
  page.pushFor(2, { viewSerial: 1 });
  deepEqual(page.sent(), ["resend"]);
  page.model.deliverView(cards(1).view);
  equal(page.shown.liveness, "live");
  page.pushFor(20, cards(1));
  deepEqual(page.sent(), []);
});

test("an answer outlasts the late arrival of its own cards", () => {
  const page = livePage();
  page.link.click("pin", GPU_0);
  const id = page.model.requests.at(-1)?.id ?? "";
  page.push({
    viewSerial: 1,
    answer: { id, tone: "info", paragraphs: [{ style: "plain", lead: "", text: "Pinned", commands: [] }] },
  });
  page.model.deliverView(cards(1, "%accel pin 0").view);
  deepEqual([page.shown.answer, (page.link.view as View).magics], ["Pinned", ["%accel pin 0"]]);
});

test("missed news is asked for, and the cards stay live meanwhile", () => {
  const page = livePage();
  page.push({ news: news(1) });
  page.push({ news: news(3) });
  deepEqual([page.shown.liveness, page.sent()], ["live", ["resend"]]);
  const points = [1, 2, 3].flatMap((serial) => news(serial).points[GPU_0] ?? []);
  page.model.deliverTimeline({ ...news(3), points: { [GPU_0]: points } });
  page.pushFor(10, { news: news(4) });
  deepEqual([times(page), page.sent()], [[1, 2, 3, 4], []]);
});

test("nothing that was missed is asked for past the pause, or without a view", () => {
  const paused = livePage();
  paused.push({ paused: true, viewSerial: 1, news: news(5) });
  paused.clock.pass(60_000);
  paused.openView();
  deepEqual([paused.shown.liveness, paused.sent()], ["paused", []]);

  const closed = livePage();
  closed.closeView();
  closed.clock.pass(100);
  closed.pushFor(10, { viewSerial: 1, news: news(5) });
  deepEqual(closed.sent(), ["closed, hears"]);
});

test("a polled frame brings the news that the host dropped", () => {
  const page = pollingPage();
  page.answerPoll({ earlierNews: [news(1), news(2)], news: news(3) });
  deepEqual([times(page), page.sent()], [[1, 2, 3], []]);
});

test("a frame parses neither the cards nor the timeline again", () => {
  const page = livePage();
  const { findings } = page.link.view as View;
  const { points } = page.link.history;
  page.pushFor(3);
  equal((page.link.view as View).findings, findings);
  equal(page.link.history.points, points);
});
