// The parts of JupyterLab's public interface that the plugin uses. Its own packages are not installed here.

export interface Signal<Value> {
  connect(slot: (sender: unknown, value: Value) => void): unknown;
}

export interface Widget {
  id: string;
  readonly node: HTMLElement;
}

export interface KernelMessage {
  header: { msg_type: string; session: string };
  content: { comm_id?: string; data?: unknown };
}

export interface SessionContext {
  readonly iopubMessage: Signal<KernelMessage>;
  readonly statusChanged: Signal<string>;
  readonly kernelChanged: Signal<unknown>;
}

export interface NotebookPanel extends Widget {
  readonly sessionContext: SessionContext;
  readonly title: { label: string };
  readonly disposed: Signal<void>;
}

export interface NotebookTracker {
  readonly currentWidget: NotebookPanel | null;
  readonly currentChanged: Signal<unknown>;
  readonly widgetAdded: Signal<NotebookPanel>;
  forEach(visit: (panel: NotebookPanel) => void): void;
}

export interface StatusBar {
  registerStatusItem(id: string, options: { item: Widget; align: "left"; rank: number }): unknown;
}

export interface Application {
  readonly name: string;
  readonly shell: { add(widget: Widget, area: string, options: { rank: number }): void };
}
