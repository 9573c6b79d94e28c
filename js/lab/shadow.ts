// The plugin draws in shadow roots, since the page can also have a widget's style sheet from another release.

import { h } from "../dom";

/** lab/plugin.css, which build.js puts here. */
declare const STYLES: string;

const THEME = "data-jp-theme-light";

/** Returns the element to draw in. It has the theme's mark, since no selector reaches the body from there. */
export function isolate(host: HTMLElement): HTMLElement {
  const inside = h("div", { class: "accel-root" }) as HTMLElement;
  host.attachShadow({ mode: "open" }).append(h("style", {}, STYLES), inside);
  const followTheme = () => inside.setAttribute(THEME, document.body.getAttribute(THEME) ?? "true");
  new MutationObserver(followTheme).observe(document.body, { attributeFilter: [THEME] });
  followTheme();
  return inside;
}
