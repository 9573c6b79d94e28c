// What the kernel sends, as JSON text. It mirrors ui/view.py, pinning/buttons.py and ui/widget.py.

export type Tone = "error" | "warning" | "info";

export interface Share {
  kind: "own" | "cache" | "runtime" | "other" | "unattributed" | "driver";
  title: string;
  detail: string;
  size: string;
  fraction: number;
}

export interface Gauge {
  used: number | null;
  total: number | null;
  figure: string;
  caption: string;
  text: string;
}

export interface Button {
  kind: "pin" | "switch" | "add" | "unpin" | "auto" | "free" | "unpin-all" | "cancel";
  label: string;
  name: string;
}

export interface Card {
  id: string;
  name: string;
  tooltip: string;
  state: "free" | "busy" | "unavailable" | "unknown" | "split" | "host";
  gauge: Gauge;
  metrics: string[];
  shares: Share[];
  pinned: boolean;
  own: boolean;
  outside: boolean;
  late: boolean;
  starting: boolean;
  buttons: Button[];
  after_restart: { state: "pinned" | "hidden" | "not pinned"; code: string | null } | null;
  remarks: string[];
  code: string | null;
  note: string;
}

export interface View {
  summary: string;
  ram: string;
  simulated: boolean;
  calm: string | null;
  cards: Card[];
  findings: { severity: Tone; message: string; fix: string }[];
  magics: string[];
  to_copy: string[];
  changes: string[];
  buttons: Button[];
}

export interface Answer {
  id: string;
  tone: Tone;
  text: string;
}

export interface Frame {
  time: number;
  interval: number;
  pauseAfter: number;
  busy: boolean;
  paused: boolean;
  // Sent unasked, by the kernel's reader thread.
  pushed: boolean;
  snapshotClass: string;
  answer: Answer | null;
  history: Record<string, (number | null)[]>;
  view: View;
}
