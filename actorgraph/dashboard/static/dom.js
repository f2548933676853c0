// The only place where elements are made. Strings become text nodes, so nothing shown can ever be markup.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);

/** Attributes that let the mouse and the keyboard choose an element. */
export const choosable = (choose) => ({
  tabindex: 0,
  click: choose,
  keydown: (event) => event.key === "Enter" && choose(),
});

const drawn = new WeakMap();

/** Show one element for each item. Unchanged items keep theirs, and with it focus, selection and typed text. */
export function showList(parent, items, draw) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const item of items) {
    let key = JSON.stringify(item);
    while (after.has(key)) key += "+";
    after.set(key, before.get(key) ?? draw(item));
  }
  const focused = [...parent.children].indexOf(document.activeElement);
  for (const [key, element] of before) if (!after.has(key)) element.remove();
  let next = parent.firstChild;
  for (const element of after.values()) {
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
  if (focused >= 0 && !parent.contains(document.activeElement)) parent.children[focused]?.focus({ preventScroll: true });
  drawn.set(parent, after);
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const short = (value) => Number(value.toPrecision(value >= 100 ? 3 : 2));

export const count = (value) => (value == null ? "–" : compact.format(value < 10 ? short(value) : value));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (at) => new Date(at * 1000).toLocaleTimeString("en-GB");

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds <= 0) return "0";
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]];
  const [size, unit] = units.find(([each]) => seconds >= each) ?? [1e-6, "µs"];
  return `${short(seconds / size)} ${unit}`;
}

export const TONES = { running: "busy", done: "ok", paused: "warn", failed: "bad", cancelled: "idle", cut: "idle" };
