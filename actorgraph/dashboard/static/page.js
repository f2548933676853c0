// Asks the server what is new every second, while the page can be seen, and shows it.

import { read, useToken } from "./api.js";
import { discardCharts, showCharts } from "./charts.js";
import { byId, count, duration, html, pill, plural, showList } from "./dom.js";
import { drawGraph, paintGraph, reveal } from "./graph.js";
import { showDrawer, showNodes, showStacks } from "./nodes.js";
import { showApprovals, showEvents, showRuns, showTimeline, showWaiting } from "./runs.js";

const [PERIOD_MS, MAX_SAMPLES, MAX_EVENTS, RECENT_SAMPLES] = [1000, 300, 200, 5];
const root = document.documentElement;
const chosen = { node: null, run: null };
let overview, shape, timeline, isFrozen, isPressed;
let [samples, events, approvals] = [[], [], { approvals: [], total: 0, note: "" }];

function recent(key) {
  const values = samples.slice(-RECENT_SAMPLES).map((each) => each[key]).filter((each) => each != null);
  return values.length ? values.reduce((sum, each) => sum + each) / values.length : null;
}

function figures() {
  if (overview.is_store) return Object.entries(overview.threads).map(([status, number]) => [`Threads ${status}`, count(number)]);
  return [
    ["Active runs", count(overview.active)],
    ["Steps a second", count(recent("steps"))],
    ["Runs a second", count(recent("runs"))],
    ["Node latency, p95", duration(recent("p95"))],
    ["Failed runs", count(overview.failed), overview.failed && "toned bad"],
    ["Waiting for a person", count(approvals.total), approvals.total && "toned warn"],
  ];
}

function verdict() {
  const troubled = overview.nodes.filter((node) => node.tone === "bad" || node.tone === "warn");
  if (overview.trouble) return ["bad", overview.trouble];
  if (overview.is_store) return ["idle", "stored threads"];
  if (!troubled.length) return overview.is_degraded ? ["bad", "runs are failing"] : ["ok", "healthy"];
  return [troubled[0].tone, `${plural(troubled.length, "node")} to look at`];
}

function waitingNote() {
  const hidden = approvals.total - new Set(approvals.approvals.map((each) => each.thread)).size;
  if (approvals.error) return `Approvals cannot be read: ${approvals.error}`;
  if (hidden > 0) return `And ${plural(hidden, "more paused thread")}.`;
  return overview.waiting.length || approvals.total || approvals.note ? "" : "No run is waiting, and nothing needs an answer.";
}

function show() {
  if (!overview || isPressed) return; // An element that is replaced under a pressed button gets no click.
  const { name, nodes, controls, is_store: isStore } = overview;
  document.title = `${name} · actorgraph`;
  byId("name").textContent = name;
  byId("mode").textContent = controls ? "Controls on" : "Read-only";
  byId("runs-title").textContent = isStore ? "Threads" : "Runs";
  byId("runs-note").textContent = overview.note;
  byId("waiting-note").textContent = `${waitingNote()} ${approvals.note}`.trim();
  showList(byId("verdict"), [verdict()], (each) => pill(...each));
  showList(byId("figures"), figures(), ([label, value, tone]) =>
    html("div", { class: "figure" }, html("span", { class: "muted" }, label), html("b", { class: tone || null }, value)),
  );
  paintGraph(nodes, chosen.node);
  showNodes(nodes, chooseNode);
  showDrawer(nodes.find((node) => node.name === chosen.node), controls);
  showWaiting(overview.waiting, controls, jumpToRun);
  showApprovals(approvals.approvals, controls);
  showRuns(overview.runs, chosen.run, chooseRun);
  showEvents(events, jumpToRun);
  if (!isStore) showCharts(samples);
}

function chooseNode(name) {
  chosen.node = name;
  reveal(name);
  showStacks([]);
  show();
  refreshStacks();
}

function chooseRun(id) {
  [chosen.run, timeline] = [id, null];
  show();
  refreshTimeline();
}

function jumpToRun(id) {
  chooseRun(id);
  byId("timeline-card").scrollIntoView({ block: "nearest" });
}

async function refreshStacks() {
  const { node } = chosen;
  if (node == null) return;
  const { stacks } = await read("stacks", { node }).catch(() => ({ stacks: [] }));
  if (node === chosen.node) showStacks(stacks);
}

async function refreshTimeline() {
  const id = chosen.run;
  if (id == null) return showTimeline(null, "No run has been recorded yet.");
  if (timeline && timeline.status !== "running" && !overview.is_store) return; // It cannot change.
  const answer = await read("run", { id }).catch((error) => error);
  if (id !== chosen.run) return;
  timeline = answer instanceof Error ? null : answer;
  showTimeline(timeline, answer.message);
}

async function refreshGraph() {
  const latest = overview.is_store ? timeline?.shape : overview.shape;
  if (latest == null || latest === shape) return;
  drawGraph(await read("graph", overview.is_store ? { run: timeline.id } : {}), chooseNode);
  shape = latest;
}

async function refreshApprovals() {
  if (overview) approvals = await read("approvals").catch((error) => ({ ...approvals, error: error.message }));
}

async function refresh() {
  const news = await read("overview", { event: events.at(-1)?.seq ?? 0, sample: samples.at(-1)?.seq ?? 0 });
  if (overview && news.instance !== overview.instance) return location.reload(); // The process was restarted.
  overview = news;
  samples = [...samples, ...news.samples].slice(-MAX_SAMPLES);
  events = [...events, ...news.events].slice(-MAX_EVENTS);
  chosen.run ??= news.runs[0]?.id;
  root.classList.toggle("stored", news.is_store);
  connected(null);
  show();
  await Promise.all([refreshTimeline().then(refreshGraph), refreshStacks()]);
}

function connected(error) {
  const isLocked = error?.status === 401;
  byId("login").hidden = !isLocked;
  byId("banner").hidden = !error || isLocked;
  byId("banner").textContent = error?.status ? error.message : "The dashboard's process does not answer. Trying again…";
  document.querySelector("main").hidden = isLocked || !overview;
  root.classList.toggle("disconnected", Boolean(error));
}

async function repeat(job) {
  if (!document.hidden && !isFrozen) await job().catch(connected);
  setTimeout(repeat, PERIOD_MS, job);
}

function redraw() {
  discardCharts();
  show();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
root.dataset.theme = localStorage.getItem("actorgraph theme") ?? "";
byId("theme").onclick = () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
  localStorage.setItem("actorgraph theme", (root.dataset.theme = isDark ? "light" : "dark"));
  redraw();
};
byId("freeze").onclick = () => byId("freeze").setAttribute("aria-pressed", (isFrozen = !isFrozen));
byId("login").onsubmit = (event) => {
  event.preventDefault();
  useToken(byId("token").value.trim());
};
byId("drawer-close").onclick = () => chooseNode(null);
byId("node-filter").oninput = byId("run-filter").oninput = show;
prefersDark.onchange = redraw;
addEventListener("resize", redraw);
addEventListener("keydown", (event) => event.key === "Escape" && chooseNode(null));
addEventListener("pointerdown", (event) => (isPressed = event.button === 0));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (isPressed = false));

// Apart, so that a slow store delays only the approvals.
repeat(refresh);
repeat(refreshApprovals);
