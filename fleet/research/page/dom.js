// Builds the page from elements and text nodes. Nothing here parses markup, so text can only ever be text.

const SVG = "http://www.w3.org/2000/svg";
const ICONS = {
  check: "M3 8.5l3.2 3.2L13 4.5",
  chevron: "M6 3.5L10.5 8 6 12.5",
  close: "M4 4l8 8M12 4l-8 8",
  external: "M6.5 3.5h-3v9h9v-3M9.5 3h3.5v3.5M13 3L7.5 8.5",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  grid: "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 3v10",
  pen: "M3 13l.7-3L11 2.7 13.3 5 6 12.3z",
  spend: "M3 13.5V9M8 13.5v-11M13 13.5V6",
  tree: "M2.5 2.5h5v3h-5zM8.5 10.5h5v3h-5zM5 5.5V12h3.5M5 8h6",
  upload: "M8 10.5V3M5 6l3-3 3 3M3 10.5V13h10v-2.5",
};
const handlers = new WeakMap();

const nodesOf = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `el("a.quiet", {href}, "text")`. The attributes may be left out, and so is any that is false or missing. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === undefined || value === null) continue;
    if (name.startsWith("on")) {
      node[name] = (event) => void value(event); // returning false would cancel the event
      handlers.set(node, [...(handlers.get(node) ?? []), name]);
    } else if (name === "style") {
      for (const [property, setting] of Object.entries(value)) node.style.setProperty(property, setting);
    } else node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of nodesOf(children)) node.append(child);
  return node;
}

export function fill(parent, ...children) {
  parent.replaceChildren(...nodesOf(children));
}

/** Like `fill`, but changes only what differs, so that focus and selected text outlast a refresh. */
export function refill(parent, ...children) {
  const wanted = nodesOf(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => (present[index] ? morph(present[index], node) : parent.append(node)));
  for (const extra of present.slice(wanted.length)) extra.remove();
}

/** Make `old` like `fresh`. Elements with different `data-key`s are different things, and are replaced. */
export function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.dataset?.key !== fresh.dataset?.key) return old.replaceWith(fresh);
  if (old instanceof Text) return old.data === fresh.data || (old.data = fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  for (const name of [...(handlers.get(old) ?? []), ...(handlers.get(fresh) ?? [])]) old[name] = fresh[name];
  handlers.set(old, handlers.get(fresh));
  return refill(old, ...fresh.childNodes);
}

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.setAttribute("class", `icon ${name}-icon`);
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export const badge = (status, text = status) => el("span.badge", { "data-status": status }, text);

export const notice = (status, ...children) => el("div.notice", { "data-status": status }, children);

export const empty = (title, ...children) => el("div.empty", el("h2", title), children);

/** A link to another site, or only its text if the address is not a web page's. */
export function outLink(href, ...children) {
  if (!/^https?:\/\//i.test(href ?? "")) return el("span", children);
  return el("a.out", { href, rel: "noreferrer", target: "_blank" }, children, icon("external"));
}

/** A bar of `[status, amount]` parts, out of `whole`. The figures must stand beside it. */
export function meter(parts, whole) {
  const part = ([status, amount]) =>
    amount > 0 && el("span", { "data-status": status, style: { width: `${(100 * amount) / (whole || 1)}%` } });
  return el("div.meter", { "aria-hidden": "true" }, parts.map(part));
}

export const figure = (name, value, ...more) =>
  el("div.figure", el("dt", name), el("dd.amount", value), more.some(Boolean) && el("dd.more", more));

export const options = (choices, chosen) =>
  choices.map(([value, label]) => el("option", { value, selected: value === chosen }, label));

export const isTyping = (event) => Boolean(event.target.closest("input, textarea, select, dialog"));
