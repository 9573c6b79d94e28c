// Time that passes only when a test says so. Node 18 has no mock of Date.

export class Clock {
  private now = Date.UTC(2026, 0, 1);
  private lastId = 0;
  private readonly timers = new Map<number, { at: number; run: () => void }>();

  /** Takes over from the real clock, or from the last test's along with its timers. */
  constructor() {
    Date.now = () => this.now;
    Object.assign(globalThis, {
      setTimeout: (run: () => void, ms: number) => {
        this.timers.set(++this.lastId, { at: this.now + ms, run });
        return this.lastId;
      },
      clearTimeout: (id: number) => this.timers.delete(id),
    });
  }

  pass(ms: number): void {
    const end = this.now + ms;
    for (;;) {
      const [next] = [...this.timers].sort(([, a], [, b]) => a.at - b.at);
      if (!next || next[1].at > end) break;
      const [id, timer] = next;
      this.timers.delete(id);
      this.now = timer.at;
      timer.run();
    }
    this.now = end;
  }
}
