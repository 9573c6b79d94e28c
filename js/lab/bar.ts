// The gauge in the status bar: this notebook's devices and RAM, in one line.

import { drawGauge } from "../cards/gauge";
import { currentView, LIVENESS, ourCards, selectedCard } from "../cards/status";
import { type Child, h, percent } from "../dom";
import type { Card, Cluster } from "../link/frame";
import type { Link } from "../link/link";

const MOST_BARS = 16;
const PAUSED = "Paused while the notebook is idle. Move the pointer over it, or run a cell, to resume.";

/** What the button shows, and the lines of its tooltip. */
interface Content {
  items: Child[];
  details: string[];
}

/** With no link, frames have come, but not yet the cards. */
export function drawBar(link: Link | undefined, notebook: string, isOpen: boolean): Element {
  const { items, details } = link ? contentOf(link) : waiting();
  return h(
    "button",
    {
      type: "button",
      class: "accel accel-bar",
      title: [notebook, ...details].join("\n"),
      "aria-label": `Accelerators of ${notebook}: ${details.join("; ")}`,
      "aria-haspopup": "dialog",
      "aria-expanded": String(isOpen),
      "data-liveness": link?.liveness ?? "waiting",
    },
    ...items,
  );
}

function waiting(): Content {
  return {
    items: [drawItem("waiting", false, "Accelerators: waiting…")],
    details: ["Waiting for the cards"],
  };
}

function contentOf(link: Link): Content {
  const { view, liveness } = link;
  const [label, explanation] = LIVENESS[liveness];
  if (liveness === "disconnected") {
    return { items: [drawItem("ended", false, `Accelerators ${label}`)], details: [explanation] };
  }
  const { items, details } = "cluster" in view ? ofCluster(view.cluster) : ofMachine(link);
  if ("cluster" in view ? view.cluster.simulated : view.simulated) {
    items.unshift(h("b", { class: "accel-simulated", "data-key": "simulated" }, "Simulated"));
    details.unshift("Simulated");
  }
  if (liveness !== "live") {
    items.unshift(h("b", { "data-key": "liveness" }, label));
    details.unshift(liveness === "paused" ? PAUSED : explanation);
  }
  return { items, details };
}

function ofCluster({ tallies }: Cluster): Content {
  const counts = Object.entries(tallies).filter(([name, count]) => count > 0 || name === "free");
  const details = counts.map(([name, count]) => `${count} ${name}`);
  const item = drawItem("cluster", Boolean(tallies.faulty), h("span", {}, "Cluster"), drawText(...details));
  return { items: [item], details };
}

function ofMachine(link: Link): Content {
  const view = currentView(link);
  const { host, shortages } = view;
  let devices = ourCards(view, link);
  if (devices.length === 0) devices = [selectedCard(view, link, null)];
  devices = devices.filter((card) => card.id !== host.id);
  const drawn = [...devices, host].map((card) => card.id);
  const items = [
    devices.length > 1 ? drawDevices(devices) : devices[0] && drawDevice(devices[0], link),
    drawItem(
      "ram",
      isInTrouble(host),
      h("span", {}, "RAM"),
      drawGauge(host, null),
      drawText(host.gauge.text),
    ),
    // Such as /dev/shm, which has no card.
    ...shortages
      .filter(({ device }) => !drawn.includes(device))
      .map(({ device, growth }) =>
        drawItem(device, true, device, drawText(growth === null ? "nearly full" : "filling up")),
      ),
  ];
  const details = [
    ...shortages.map(({ headline }) => headline),
    ...devices.map((card) => `${card.id} ${figuresOf(card).join(" · ")}`),
    `RAM ${host.gauge.text}`,
  ];
  return { items, details };
}

function drawDevice(card: Card, link: Link): Element {
  return drawItem(
    card.late ? "late" : "device",
    isInTrouble(card),
    h("span", {}, card.id),
    drawGauge(card, link.history.highlights[card.id]?.peak),
    drawText(...figuresOf(card)),
  );
}

/** A bar for each, and the figures of the device that will be the first to fail. */
function drawDevices(cards: Card[]): Element {
  const urgency = (card: Card) => Number(isInTrouble(card)) * 2 + fullness(card);
  const worst = cards.reduce((first, second) => (urgency(second) > urgency(first) ? second : first));
  const bars = cards.slice(0, MOST_BARS).map((card) =>
    h("i", {
      class: isInTrouble(card)
        ? "accel-unavailable"
        : card.gauge.used === null
          ? "accel-muted"
          : "accel-accent",
      style: `--accel-fill:${percent(fullness(card))}`,
    }),
  );
  return drawItem(
    cards.some((card) => card.late) ? "late" : "device",
    isInTrouble(worst),
    h("span", {}, `${cards.length} devices`),
    h("span", { class: "accel-bars", "data-key": "bars" }, ...bars),
    drawText(`${worst.id} ${figuresOf(worst)[0]}`, ...figuresOf(worst).slice(1)),
  );
}

const isInTrouble = (card: Card) => Boolean(card.shortage) || card.state === "unavailable";
const fullness = ({ gauge }: Card) => (gauge.total ? (gauge.used ?? 0) / gauge.total : 0);

/** Its memory, and its load. */
function figuresOf(card: Card): string[] {
  if (card.state === "unavailable") return ["Unavailable"];
  return [card.gauge.text, ...card.metrics.slice(0, 1)];
}

function drawItem(kind: string, isRed: boolean, ...content: Child[]): Element {
  const classes = ["accel-item", isRed && "accel-short", kind === "late" && "accel-late"].filter(Boolean);
  return h("span", { class: classes.join(" "), "data-key": kind }, ...content);
}

/** Where room is short, only the first part shows. */
function drawText(first = "", ...others: string[]): Element {
  const rest = others.map((text) => ` · ${text}`).join("");
  return h(
    "span",
    { class: "accel-text", "data-key": "text" },
    first,
    rest && h("span", { class: "accel-more" }, rest),
  );
}
