// A device's memory as a bar, with a tick at this notebook's peak.

import { h, percent } from "../dom";
import { type Card, type Highlights, HOST } from "../link/frame";

export const MIB = 2 ** 20;

export function drawGauge({ id, gauge, shares }: Card, peak: Highlights["peak"] | undefined): Element {
  const name = id === HOST ? "RAM" : `${id} memory`;
  if (gauge.used === null || gauge.total === null) {
    return h("div", {
      class: "accel-gauge accel-blank",
      role: "img",
      "aria-label": `${name} use unknown`,
    });
  }
  // A GPU that is split has a figure, but its holders are on its slices.
  const parts = shares.length > 0 ? shares : [{ kind: "other", fraction: gauge.used / gauge.total }];
  const text = `${gauge.text} used${peak ? `, your peak ${peak.text}` : ""}`;
  return h(
    "div",
    {
      class: "accel-gauge",
      role: "meter",
      title: text,
      "aria-label": name,
      "aria-valuemin": 0,
      "aria-valuemax": gauge.total,
      "aria-valuenow": gauge.used,
      "aria-valuetext": text,
    },
    ...parts
      .filter((part) => part.fraction > 0)
      .map((part) => h("i", { class: `accel-${part.kind}`, style: `width:${percent(part.fraction)}` })),
    peak &&
      h("b", {
        class: "accel-tick",
        style: `left:${percent(Math.min((peak.mib * MIB) / gauge.total, 0.98))}`,
      }),
  );
}
