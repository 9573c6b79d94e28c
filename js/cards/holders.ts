// The panel's list: whose a device's memory is, what each process runs, and a button to stop one.

import { h } from "../dom";
import type { Card, PanelHolder, Share } from "../link/frame";
import type { Link } from "../link/link";
import { drawButton } from "./button";

const SUSPECT = "It has the device open, and may hold the memory that no listed process explains";

export function drawHolders(card: Card, link: Link): Element {
  const listed = card.holders.filter((holder) => !holder.suspect);
  const about = (share: Share) => listed.find((holder) => holder.pid === share.pid);
  const suspects = card.holders.flatMap((holder) => {
    if (!holder.suspect) return [];
    const [title, detail] = holder.suspect;
    return drawLine({ kind: "unattributed", title, detail, size: "suspect" }, holder, link);
  });
  return h(
    "ul",
    { class: "accel-shares" },
    ...card.shares.map((share) => drawLine(share, about(share), link)),
    ...suspects,
  );
}

function drawLine(
  { kind, title, detail, size }: Omit<Share, "fraction" | "pid">,
  holder: PanelHolder | undefined,
  link: Link,
): Element {
  const facts = [holder?.status, detail].filter(Boolean).join(" · ");
  const folder = holder?.folder && `in ${holder.folder}`;
  const stop = holder?.stop;
  return h(
    "li",
    // So that a button under the pointer or with the focus never comes to mean another process.
    { "data-key": stop ?? false },
    h("i", { class: `accel-${kind}` }),
    h("span", { title }, title),
    h("span", { title: holder?.suspect ? SUSPECT : false }, size),
    facts &&
      h(
        "small",
        { title: facts, class: stop ? "accel-beside-stop" : false },
        holder?.status && h("b", { class: "accel-busy" }, holder.status),
        holder?.status && detail && " · ",
        detail,
      ),
    stop && drawStopButton(stop, `Stop ${title}, PID ${holder.pid}…`, link),
    holder?.command && h("small", { title: holder.command }, h("code", {}, holder.command)),
    folder && h("small", { title: folder }, folder),
  );
}

function drawStopButton(process: string, name: string, link: Link): Element {
  if (link.isStopping(process)) return h("b", { class: "accel-stopping accel-accent" }, "Stopping…");
  const pending = link.pending(process);
  return drawButton({ kind: "stop", label: pending ? "Stop" : "Stop…", name }, process, "stop", pending);
}
