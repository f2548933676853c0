// The drawing of the graph: laid out when its shape changes, painted every second.

import { byId, choosable, count, duration, plural, svg } from "./dom.js";

const TERMINALS = new Map([["__start__", "START"], ["__end__", "END"]]);
const [MIN_WIDTH, MAX_TEXT, HEIGHT, MARGIN] = [156, 210, 54, 22];
const canvas = byId("graph");
const scene = byId("scene");
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;

let worker, size, painted;
let figures = new Map();
let view = { x: 0, y: 0, scale: 1, isFitted: true };

function shorten(text, width) {
  const letters = [...text].slice(0, 80);
  if (ruler.measureText(text).width <= width) return text;
  while (letters.length && ruler.measureText(`${letters.join("")}…`).width > width) letters.pop();
  return `${letters.join("")}…`;
}

function boxOf({ name, origin }) {
  if (TERMINALS.has(name)) return { name, width: 54, height: 24 };
  const text = shorten(name, MAX_TEXT);
  return { name, origin, text, width: Math.max(MIN_WIDTH, ruler.measureText(text).width + 44), height: HEIGHT };
}

export function drawGraph({ nodes, edges }, choose) {
  const boxes = nodes.map(boxOf);
  const at = new Map(boxes.map((box, index) => [box.name, index]));
  const arrows = edges.map(({ source, target, kind, label }) => {
    const text = shorten(label ?? (kind === "fallback" ? kind : ""), 110);
    return { from: at.get(source), to: at.get(target), kind, text, width: ruler.measureText(text).width * 0.8, height: text ? 14 : 0 };
  });
  const caption = `${plural(boxes.filter((box) => !TERMINALS.has(box.name)).length, "node")}, ${plural(edges.length, "edge")}`;
  worker?.terminate();
  worker = new Worker("static/layout.js");
  worker.onerror = () => (byId("graph-size").textContent = `${caption}: too large to draw`);
  worker.onmessage = ({ data }) => {
    size = data;
    figures = new Map();
    scene.replaceChildren(...data.edges.flatMap(drawEdge), ...data.boxes.map((box) => drawBox(box, choose)));
    byId("graph-size").textContent = caption;
    if (painted) paintGraph(...painted);
    if (view.isFitted) fit();
  };
  worker.postMessage({ boxes, edges: arrows, width: canvas.clientWidth, height: canvas.clientHeight });
}

function drawEdge({ points, kind, text, x, y }) {
  const bends = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2];
    const end = index === points.length - 3 ? next : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    return `Q${point.x} ${point.y} ${end.x} ${end.y}`;
  });
  const path = svg("path", { class: `edge ${kind}`, d: `M${points[0].x} ${points[0].y}${bends.join("")}` });
  return text ? [path, svg("text", { class: "edge-label", x, y: y + 4 }, text)] : [path];
}

function drawBox({ name, origin, text, x, y, width, height }, choose) {
  const transform = `translate(${x - width / 2} ${y - height / 2})`;
  if (TERMINALS.has(name)) {
    const label = svg("text", { x: width / 2, y: 16 }, TERMINALS.get(name));
    return svg("g", { class: "terminal", transform }, svg("rect", { width, height, rx: 12 }), label);
  }
  const load = svg("text", { class: "load", x: 13, y: 40 }, origin);
  const meter = svg("rect", { class: "meter", x: 13, y: height - 8, height: 2.5, rx: 1 });
  const group = svg(
    "g",
    { class: "node", transform, role: "button", "data-origin": origin, ...choosable(() => choose(name)) },
    svg("title", {}, origin === "compiled" ? name : `${name} (${origin})`),
    svg("rect", { class: "box", width, height, rx: 9 }),
    svg("circle", { cx: 17, cy: 18.5, r: 4 }),
    svg("text", { class: "name", x: 28, y: 23 }, text),
    load,
    meter,
  );
  figures.set(name, { group, load, meter, width });
  return group;
}

function loadOf(node) {
  const queued = node.queued ? ` · ${count(node.queued)} queued` : "";
  if (node.tone === "bad" || node.tone === "warn") return node.condition + queued;
  if (node.running || node.queued) return `${count(node.running)} running${queued}`;
  return node.succeeded ? `${count(node.succeeded)} done · ${duration(node.mean)}` : "idle";
}

export function paintGraph(nodes, chosen) {
  painted = [nodes, chosen];
  const most = Math.max(4, ...nodes.map((node) => node.running + node.queued));
  for (const node of nodes) {
    const figure = figures.get(node.name);
    if (!figure) continue;
    figure.group.setAttribute("class", `node ${node.tone}${node.name === chosen ? " chosen" : ""}`);
    figure.load.textContent = loadOf(node);
    figure.meter.setAttribute("width", ((figure.width - 26) * (node.running + node.queued)) / most);
  }
}

function look(changes) {
  view = { ...view, isFitted: false, ...changes };
  scene.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
  scene.classList.toggle("far", view.scale < 0.35);
}

function fit() {
  const { clientWidth: width, clientHeight: height } = canvas;
  if (!size || !width) return;
  const scale = Math.min(1.15, (width - 2 * MARGIN) / size.width, (height - 2 * MARGIN) / size.height);
  look({ scale, x: (width - size.width * scale) / 2, y: (height - size.height * scale) / 2, isFitted: true });
}

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const by = Math.min(3, Math.max(0.01, view.scale * factor)) / view.scale;
  look({ scale: view.scale * by, x: x - (x - view.x) * by, y: y - (y - view.y) * by });
}

/** Bring a node into sight, unless it can be read already. */
export function reveal(name) {
  const box = size?.boxes.find((each) => each.name === name);
  if (!box || (view.isFitted && view.scale > 0.6)) return;
  look({ scale: 1, x: canvas.clientWidth / 2 - box.x, y: canvas.clientHeight / 2 - box.y });
}

byId("zoom-in").onclick = () => zoom(1.5);
byId("zoom-out").onclick = () => zoom(1 / 1.5);
byId("zoom-fit").onclick = fit;
new ResizeObserver(() => view.isFitted && fit()).observe(canvas);
canvas.onpointermove = ({ buttons, movementX, movementY }) =>
  buttons === 1 && look({ x: view.x + movementX, y: view.y + movementY });
canvas.onwheel = (event) => {
  if (!event.ctrlKey && !event.metaKey) return; // A plain wheel scrolls the page.
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
};
