// The entry point that anywidget loads.

import { mount } from "./cards/mount";
import { mountCluster } from "./cluster/cluster";
import { h } from "./dom";
import { Link, type Model } from "./link/link";

const SAVED = "These cards are from a kernel that has ended. For live cards, run the cell again.";

function render(link: Link, el: HTMLElement): () => void {
  // ipywidgets gives this class to the view of a model with no kernel, such as one from saved widget state.
  if (el.classList.contains("jupyter-widgets-disconnected") && link.liveness !== "disconnected") {
    el.append(h("p", {}, SAVED)); // The snapshot hides this, where there is one.
    return () => el.replaceChildren();
  }
  // The static snapshot is the output before this one. Where :has is unknown, its own rule still holds.
  const snapshot = `.${CSS.escape(link.frame.snapshotClass)}`;
  const hiding = `${snapshot}{display:none}.jp-OutputArea-child:has(${snapshot}):not(:has(.accel)){display:none}`;
  el.append(h("style", {}, hiding));
  const unmount = "cluster" in link.view ? mountCluster(link, el) : mount(link, el);
  return () => {
    unmount();
    el.replaceChildren();
  };
}

export default () => {
  let link: Link;
  return {
    initialize({ model }: { model: Model }) {
      link = new Link(model);
    },
    render: ({ el }: { el: HTMLElement }) => render(link, el),
  };
};
