// Builds and updates elements. A string only ever becomes a text node, so names stay text.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = [
  "onblur", "onclick", "onfocus", "oninput", "onkeydown", "onpointerleave", "onpointermove",
];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value === null || value === undefined) continue;
    if (HANDLERS.includes(name)) element[name] = value;
    // The Content-Security-Policy allows styles through the object model only.
    else if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child !== null && child !== undefined) element.append(child);
  }
  return element;
}

/** `h("p.note.wide", {title}, ...children)`; children that are null or false are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = fill(document.createElement(tag), attributes, children);
  if (classes.length) element.classList.add(...classes);
  return element;
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

export const byId = (id) => document.getElementById(id);

/** Gives `parent` these children by changing what differs, so focus and selection survive. */
export function update(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const target = focused?.getAttribute("href");
  const label = focused?.textContent;
  patchChildren(parent, h("div", null, children));
  if (target && (!focused.isConnected || focused.textContent !== label)) {
    const links = [...parent.querySelectorAll("a")];
    links.find((link) => link.getAttribute("href") === target)?.focus({ preventScroll: true });
  }
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  const present = [...old.childNodes];
  wanted.forEach((child, index) => {
    if (!present[index]) old.append(child);
    else if (present[index].nodeName !== child.nodeName) present[index].replaceWith(child);
    else patch(present[index], child);
  });
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    // The reader opens a `details`, and its painter sizes a canvas.
    const kept = name === "open" || old.nodeName === "CANVAS";
    if (!kept && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) if (old[name] !== fresh[name]) old[name] = fresh[name];
  if (old.nodeName === "INPUT" && old !== document.activeElement) old.value = fresh.value;
  patchChildren(old, fresh);
}

export function showTip(x, y, ...children) {
  const tip = byId("tip");
  tip.replaceChildren(h("div", null, children));
  tip.hidden = false;
  const left = x + 14 + tip.offsetWidth < innerWidth - 16 ? x + 14 : x - 14 - tip.offsetWidth;
  const top = y + 14 + tip.offsetHeight < innerHeight ? y + 14 : y - 14 - tip.offsetHeight;
  tip.style.cssText = `left:${Math.max(0, left)}px;top:${Math.max(0, top)}px`;
}

export function hideTip() {
  byId("tip").hidden = true;
}
