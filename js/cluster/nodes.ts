// A cluster: its summary, a line for each node, and the cards of the nodes that are open.

import { drawCard } from "../cards/card";
import { drawHolders } from "../cards/holders";
import { liveness } from "../cards/layout";
import { drawFinding, drawNotice, drawParagraph } from "../cards/notices";
import { faultOf, isAbout, isMismatch, stateOf } from "../cards/status";
import { type Child, h, percent } from "../dom";
import type { Card, Cluster, ClusterNode, ClusterView, RemoteCard, Tallies } from "../link/frame";
import type { Link } from "../link/link";
import { NOT_OURS } from "../link/view";

// With up to this many cards, all nodes are open at first. With more, only the first one is.
const OPEN_CARDS = 32;
const AFTER_THE_END = "For live cards, load the extension and join the cluster again, then run this cell.";
const COLOURS: Record<string, string> = {
  free: "free",
  faulty: "unavailable",
  "assigned but idle": "mismatch",
  "in use but not assigned": "mismatch",
};

/** What the user has done in one view, of which the kernel knows nothing. */
export interface ClusterViewState {
  /** By node id. */
  opened: Map<string, boolean>;
  chosen: { node: string; device: string } | null;
}

export function drawCluster(link: Link, state: ClusterViewState): Element {
  const { cluster } = link.view as ClusterView;
  const isSmall = cluster.nodes.reduce((count, node) => count + node.cards.length, 0) <= OPEN_CARDS;
  const first = cluster.nodes.find((node) => node.cards.length > 0);
  const nodes = cluster.nodes.map((node) => {
    const isOpen = state.opened.get(node.id) ?? (isSmall || node === first);
    return drawNode(node, isOpen, state.chosen?.node === node.id ? state.chosen.device : null, link);
  });
  return h(
    "section",
    // Without the last two classes, MathJax would typeset an actor named $x$.
    {
      class: "accel tex2jax_ignore mathjax_ignore",
      role: "group",
      "aria-label": "Cluster",
      "data-liveness": link.liveness,
    },
    h(
      "div",
      { class: "accel-body" },
      drawHeader(cluster, link),
      nodes.length > 0 && drawTallies(cluster.tallies),
      nodes.length > 0 && h("div", { class: "accel-nodes", tabindex: 0, "data-key": "nodes" }, ...nodes),
      link.liveness === "disconnected" && drawNotice("warning", AFTER_THE_END),
      ...cluster.problem.map((paragraph) => drawParagraph("warning", paragraph)),
      ...(cluster.more ? [drawNotice("info", cluster.more)] : []),
    ),
  );
}

function drawHeader(cluster: Cluster, link: Link): Element {
  const [label, explanation] = liveness(link);
  return h(
    "header",
    {},
    h("b", {}, "Cluster"),
    cluster.simulated && h("b", { class: "accel-simulated", "data-key": "simulated" }, "Simulated"),
    h("span", { class: "accel-summary" }, explanation || cluster.summary),
    h("span", { class: "accel-muted" }, !explanation && `every ${Math.max(cluster.every, 1)} s`),
    h("span", { class: "accel-liveness", role: "status" }, label),
  );
}

function drawTallies(tallies: Tallies): Element {
  const tally = ([name, count]: [string, number]) =>
    h(
      "span",
      { class: name !== "devices" && `accel-${(count > 0 && COLOURS[name]) || "muted"}`, "data-key": name },
      h("b", {}, String(count)),
      name === "devices" && count === 1 ? " device" : ` ${name}`,
    );
  return h("span", { class: "accel-tallies" }, ...Object.entries(tallies).map(tally));
}

function drawNode(node: ClusterNode, isOpen: boolean, chosen: string | null, link: Link): Element {
  const cards = node.cards.map((card) => asCard(card, node));
  const colour = ["", "accel-mismatch", "accel-unavailable"][node.trouble] || false;
  const name = h(
    "span",
    { title: `${node.name} ${node.address}` },
    h("b", { class: node.trouble === 2 && colour }, node.name),
    node.name !== node.address && h("span", { class: "accel-muted" }, ` ${node.address}`),
  );
  const attributes = {
    class: "accel-node",
    role: "group",
    "aria-label": `Node ${node.address}`,
    "data-key": node.id,
  };
  if (node.reason || (cards.length === 0 && node.findings.length === 0)) {
    const text = h("span", { class: colour || "accel-muted" }, node.reason ?? node.summary);
    return h("div", attributes, h("div", { class: "accel-node-line" }, h("span", {}), name, text));
  }
  const { devices: _, ...tallies } = node.tallies;
  // With no card to show it, a closed node would hide its fault.
  const fault = node.findings.find((finding) => !finding.device && finding.severity !== "info")?.message;
  const about = (!isOpen && fault) || node.summary;
  return h(
    "div",
    attributes,
    h(
      "button",
      { type: "button", class: "accel-node-line", "aria-expanded": String(isOpen) },
      h("span", { class: "accel-muted", "aria-hidden": "true" }, isOpen ? "▾" : "▸"),
      name,
      h("span", { class: "accel-bars", "aria-hidden": "true" }, ...cards.map((card) => drawBar(card, node))),
      h("span", { class: about === fault ? colour : "accel-muted", title: about }, about),
      drawTallies(tallies),
    ),
    isOpen && drawBody(node, cards, chosen, link),
  );
}

function asCard(card: RemoteCard, { late }: ClusterNode): Card {
  return { ...card, ...NOT_OURS, late, tooltip: card.name };
}

function drawBar(card: Card, node: ClusterNode): Element {
  const { used, total } = card.gauge;
  const [label, colour] = stateOf(card);
  const fill = card.state === "unavailable" ? 1 : (used ?? 0) / (total ?? 1);
  const isFaulty = node.findings.some((finding) => finding.severity === "error" && isAbout(finding, card));
  const plain = card.outside || colour === "busy" ? "muted" : colour;
  return h("i", {
    class: `accel-${isFaulty && !card.outside ? "unavailable" : plain}`,
    style: `--accel-fill:${percent(fill)}`,
    title: `${card.id}: ${label}, ${card.gauge.text}`,
  });
}

function drawBody(node: ClusterNode, cards: Card[], chosen: string | null, link: Link): Element {
  const selected = cards.find((card) => card.id === chosen);
  // A card's state tells of a mismatch already.
  const faults = node.findings.filter((finding) => !finding.code.startsWith("cluster."));
  const grid = h(
    "div",
    { class: "accel-grid", "data-key": "grid" },
    ...cards.map((card) => drawCard(card, faultOf(card, faults), card === selected, link, remark(card))),
  );
  if (!selected) grid.querySelector(".accel-select")?.setAttribute("tabindex", "0");
  return h(
    "div",
    { class: "accel-node-body" },
    cards.length > 0 && grid,
    selected && drawPanel(selected, node, link),
    ...node.findings.filter((finding) => !cards.some((card) => isAbout(finding, card))).map(drawFinding),
  );
}

/** Whose it is. In a container the holder may have no name, and the engine's word is all there is. */
function remark(card: Card): Child[] {
  const holder = card.shares.find((share) => share.kind === "other" && share.pid !== null)?.title;
  const text = card.outside || card.state === "assigned, idle" ? card.note : (holder ?? card.note);
  return [h("span", { class: "accel-holder", title: text }, text)];
}

function drawPanel(card: Card, node: ClusterNode, link: Link): Element {
  const isPlain = card.outside || card.state === "split" || card.note === "Assignment unknown";
  return h(
    "div",
    { class: "accel-panel", role: "group", "aria-label": `Details of ${card.id}`, "data-key": "panel" },
    h(
      "div",
      { class: "accel-facts", tabindex: 0 },
      h("p", { class: "accel-title" }, h("b", {}, card.id), ` ${card.name}`),
      h("p", { class: "accel-small" }, card.metrics.join(" · ")),
      drawHolders(card, link),
    ),
    h(
      "div",
      { class: "accel-notes" },
      !isMismatch(card) &&
        h(
          "p",
          {},
          isPlain ? `${card.note}.` : card.note ? `Assigned to ${card.note}.` : "Assigned to nobody.",
        ),
      ...node.findings.filter((finding) => isAbout(finding, card)).map(drawFinding),
    ),
  );
}
