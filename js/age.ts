// <accel-age time="…">: how old a snapshot is. It is a script of its own, for pages where the widget cannot load.

if (!customElements.get("accel-age")) {
  customElements.define(
    "accel-age",
    class extends HTMLElement {
      declare private timer: number;

      connectedCallback(): void {
        this.show();
        this.timer = setInterval(() => this.show(), 10_000);
      }

      disconnectedCallback(): void {
        clearInterval(this.timer);
      }

      private show(): void {
        const minutes = Math.floor((Date.now() / 1000 - Number(this.getAttribute("time"))) / 60);
        const hours = Math.floor(minutes / 60);
        const age = hours >= 48 ? `${Math.floor(hours / 24)} d` : hours > 0 ? `${hours} h` : `${minutes} min`;
        this.textContent = minutes > 0 ? `, ${age} ago` : "";
      }
    },
  );
}
