// The entry point that JupyterLab and Notebook 7 load: a module federation container, with one module.
//
// The application calls `init` with the packages that it shares, and then `get`. The plugin must use those very
// packages, since a token is matched by identity. What throws here is logged, and costs only this plugin.

import { followNotebooks } from "./follow";
import type { Application, NotebookTracker, StatusBar, Widget } from "./jupyter";

interface Offer {
  loaded?: unknown;
  get(): Promise<() => unknown>;
}
/** By package, and then by version. */
type ShareScope = Record<string, Record<string, Offer>>;

const ID = "accel-widget:status";
// After the kernel's status in JupyterLab, and before it in Notebook 7.
const STATUS_BAR_RANK = 2;
const MENU_BAR_RANK = 10_000;

let scope: ShareScope = {};

/** The version that is in use, or else the newest, as the application chooses it. */
async function shared<Exports>(name: string): Promise<Exports | undefined> {
  const offers = Object.entries(scope[name] ?? {})
    .sort(([first], [second]) => second.localeCompare(first, "en", { numeric: true }))
    .map(([, offer]) => offer);
  const factory = await (offers.find((offer) => offer.loaded) ?? offers[0])?.get();
  return factory?.() as Exports | undefined;
}

async function plugins(): Promise<object[]> {
  const [lumino, notebook, statusbar] = await Promise.all([
    shared<{ Widget: new () => Widget }>("@lumino/widgets"),
    shared<{ INotebookTracker: unknown }>("@jupyterlab/notebook"),
    shared<{ IStatusBar: unknown }>("@jupyterlab/statusbar"),
  ]);
  // Other applications, such as Voilà, load the same extensions.
  if (!lumino || !notebook || !statusbar) return [];
  const activate = (app: Application, notebooks: NotebookTracker | null, statusBar: StatusBar | null) => {
    if (!notebooks) return;
    const item = new lumino.Widget();
    item.id = "accel-widget-status";
    if (statusBar) {
      statusBar.registerStatusItem(ID, { item, align: "left", rank: STATUS_BAR_RANK });
    } else if (app.name === "Jupyter Notebook") {
      app.shell.add(item, "menu", { rank: MENU_BAR_RANK });
    } else {
      return;
    }
    followNotebooks(notebooks, item.node);
  };
  return [
    {
      id: ID,
      description: "Shows this notebook's accelerators and RAM.",
      autoStart: true,
      optional: [notebook.INotebookTracker, statusbar.IStatusBar],
      activate,
    },
  ];
}

const page = globalThis as { _JUPYTERLAB?: Record<string, object> };
page._JUPYTERLAB ??= {};
page._JUPYTERLAB["accel-widget"] = {
  init(given: ShareScope) {
    scope = given;
  },
  async get() {
    const exports = { __esModule: true, default: await plugins() };
    return () => exports;
  },
};
