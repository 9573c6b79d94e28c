// The cards as they are drawn: those that were sent last, with the figures that come in every frame.

import { type Activity, type Card, HOST, type SentView, type View } from "./frame";

/** The fields of a card that this notebook can neither pin nor hold. */
export const NOT_OURS = {
  holders: [],
  pinned: false,
  own: false,
  shared: false,
  starting: false,
  buttons: [],
  after_restart: null,
  remarks: [],
  other: "",
  code: null,
};

export function withActivity(view: SentView, activity: Activity): View {
  const { shortages } = activity;
  const shortageOf = (id: string) => shortages.find((shortage) => shortage.device === id);
  const cards = view.cards.map((card) => ({
    ...card,
    metrics: activity.metrics[card.id] ?? [],
    shortage: shortageOf(card.id),
  }));
  const host: Card = {
    ...NOT_OURS,
    ...activity.host,
    id: HOST,
    tooltip: activity.host.name,
    state: "host",
    metrics: activity.cpu ? [activity.cpu] : [],
    outside: false,
    late: false,
    code: cards.length === 0 ? "cpu" : null,
    shortage: shortageOf(HOST),
  };
  return { ...view, cards, host, shortages, ram: `RAM ${host.gauge.text}` };
}
