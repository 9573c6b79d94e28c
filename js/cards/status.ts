// What the cards amount to: each one's state and faults, which are this notebook's, and how many are free.

import type { Card, Finding, View } from "../link/frame";
import type { Link } from "../link/link";

export const LIVENESS: Record<Link["liveness"], [label: string, explanation: string]> = {
  live: ["● Live", ""],
  paused: ["○ Paused", "Paused while the notebook is idle. Move the pointer or run a cell to resume."],
  stale: ["○ Stale", "The kernel has stopped answering, so these figures are old."],
  disconnected: ["○ Disconnected", "The kernel has restarted or ended."],
};

const STATES: Record<Card["state"], string> = {
  free: "Free",
  busy: "Busy",
  unavailable: "Unavailable",
  unknown: "State unknown",
  split: "Split",
  host: "",
  assigned: "Assigned",
  "assigned, idle": "Assigned, idle",
  "not assigned": "Not assigned",
};
const WITHOUT_KERNEL = {
  holders: [],
  pinned: false,
  code: null,
  note: "",
  remarks: [],
  other: "",
  buttons: [],
  after_restart: null,
  shortage: undefined,
};

/** The link's view, less all that ended with its kernel. */
export function currentView(link: Link): View {
  const view = link.view as View;
  if (link.liveness !== "disconnected") return view;
  const cards = view.cards.map((card) => ({ ...card, ...WITHOUT_KERNEL }));
  const host = { ...view.host, code: null, shortage: undefined };
  return {
    ...view,
    cards,
    host,
    shortages: [],
    findings: [],
    joined: null,
    changes: [],
    to_copy: [],
    buttons: [],
  };
}

export const titleOf = (card: Card) => (card.state === "host" ? "RAM" : card.id);

const usableCards = ({ cards }: View) => cards.filter((card) => !card.outside && card.state !== "split");

/** The device, if this notebook may use exactly one. There is then nothing to choose by pinning. */
export function onlyDevice(view: View): Card | undefined {
  const usable = usableCards(view);
  return usable.length === 1 ? usable[0] : undefined;
}

const isHeldHere = (card: Card) => card.own || card.shares.some((share) => share.kind === "own");
const hasPeak = (card: Card, link: Link) => Boolean(link.history.highlights[card.id]?.peak);

/** Those pinned or held, or else those used before. */
export function ourCards({ cards }: View, link: Link): Card[] {
  const ours = cards.filter((card) => card.pinned || isHeldHere(card));
  return ours.length > 0 ? ours : cards.filter((card) => hasPeak(card, link));
}

/** As a TPU that no runtime has opened. */
export const hasOnlyItsSize = ({ gauge }: Card) => gauge.used === null && gauge.total !== null;

export const isMismatch = ({ state }: Pick<Card, "state">) =>
  state === "assigned, idle" || state === "not assigned";

export function stateOf(card: Card): [label: string, colour: string] {
  if (card.late) return [card.starting ? "Starting" : "Waiting", "muted"];
  if (card.shortage) return [card.shortage.growth === null ? "Nearly full" : "Filling up", "unavailable"];
  if (card.state === "free" && card.remarks.length > 0) return ["Claimed", "busy"];
  if (card.state === "busy" && card.own) return ["Yours", "accent"];
  if (card.state === "busy" && card.shared) return ["Shared", "busy"];
  if (isMismatch(card)) return [STATES[card.state], "mismatch"];
  return [STATES[card.state], card.state === "assigned" ? "busy" : card.state];
}

/** A choice of whichever card is pinned, or will be after a restart. */
export const THE_PINNED = "pinned";
const isWanted = (card: Card) => (card.after_restart ? card.after_restart.state === "pinned" : card.pinned);

/** The one that the user chose, or else this notebook's, or else the first that its code would use. */
export function selectedCard(view: View, link: Link, chosen: string | null): Card {
  const { cards, host } = view;
  if (chosen === host.id) return host;
  const ours = ourCards(view, link);
  return (
    cards.find((card) => (chosen === THE_PINNED ? isWanted(card) : card.id === chosen)) ??
    ours.find(isHeldHere) ??
    ours.find((card) => hasPeak(card, link)) ??
    ours[0] ??
    cards.find((card) => card.code) ??
    cards.find((card) => !card.outside) ??
    cards[0] ??
    host
  );
}

/** A finding about a device is also about its slices. */
export const isAbout = ({ device }: Finding, card: Card) => `${card.id}.`.startsWith(`${device}.`);

// For each link: the findings that stand, in the order in which they came.
const arrivals = new WeakMap<Link, string[]>();

/** Faults before the rest, and the newest first. */
export function inOrderOfNotice(findings: Finding[], link: Link): Finding[] {
  const name = ({ code, device }: Finding) => `${code} ${device}`;
  const names = findings.map(name);
  const earlier = (arrivals.get(link) ?? []).filter((each) => names.includes(each));
  const order = [...names.filter((each) => !earlier.includes(each)), ...earlier];
  arrivals.set(link, order);
  const rank = (finding: Finding) =>
    order.indexOf(name(finding)) + (finding.severity === "info" ? order.length : 0);
  return [...findings].sort((first, second) => rank(first) - rank(second));
}

/** The worst that is wrong with a device. One that is down for no cause of its own has its driver's. */
export function faultOf(card: Card, findings: Finding[]): Finding | undefined {
  const own = findings.filter((finding) => isAbout(finding, card) && finding.severity !== "info");
  const isDown = card.state === "unavailable" || (card.state === "unknown" && card.gauge.used === null);
  const isDrivers = ({ device, code, severity }: Finding) =>
    isDown && !device && severity === "error" && code.split(".")[0] === card.id.split(":")[0];
  return own.find((finding) => finding.severity === "error") ?? own[0] ?? findings.find(isDrivers);
}

/** Of the devices that this notebook may use. A pinned one is not free, whoever has pinned it. */
export function countFree(view: View): { free: number; text: string } | null {
  const usable = usableCards(view);
  const free = usable.filter((card) => card.state === "free" && !card.pinned && !card.remarks.length).length;
  const unknown = usable.filter((card) => card.state === "unknown").length;
  if (unknown === usable.length || usable.length === 1) return null;
  // Among many cards, one that has failed can be out of sight.
  const down = usable.filter((card) => card.state === "unavailable").length;
  const parts = [`${free} of ${usable.length} free`];
  if (down) parts.push(`${down} unavailable`);
  if (unknown) parts.push(`${unknown} unknown`);
  return { free, text: parts.join(", ") };
}
