// Builds elements and updates them in place. Strings only ever become text nodes or attribute values.

export type Child = Node | string | false | null | undefined;
type Attributes = Record<string, string | number | false | null>;

const SVG_TAGS = ["svg", "g", "path"];

export function h(tag: string, attributes: Attributes, ...children: Child[]): Element {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== null) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}

/** A fraction as a CSS length. */
export const percent = (fraction: number) => `${(fraction * 100).toFixed(2)}%`;

function key(node: Node): string {
  return node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key")}` : "text";
}

/** Make `current` look like `next`, keeping its nodes so that focus and selections outlast a frame. */
export function patch(current: Node, next: Node): void {
  if (!(current instanceof Element && next instanceof Element)) {
    if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
    return;
  }
  for (const name of current.getAttributeNames()) {
    if (!next.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  const unused = new Set(current.childNodes);
  const children = [...next.childNodes].map((wanted) => {
    for (const child of unused) {
      if (key(child) !== key(wanted)) continue;
      unused.delete(child);
      patch(child, wanted);
      return child;
    }
    return wanted;
  });
  for (const child of unused) child.remove();
  children.forEach((child, position) => {
    const there = current.childNodes[position] ?? null;
    if (there !== child) current.insertBefore(child, there);
  });
}

export async function copy(element: Element): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(element.textContent ?? "");
    return true;
  } catch {
    // A server on plain HTTP has no clipboard API.
    getSelection()?.selectAllChildren(element);
    return document.execCommand("copy");
  }
}

/** With full windowing, JupyterLab leaves a distant active cell in the window, but makes it transparent. */
export function isPainted(widget: Element): boolean {
  return widget.checkVisibility?.({ checkOpacity: true }) ?? true;
}
