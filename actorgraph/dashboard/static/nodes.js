// The table of nodes, and the drawer that shows one.

import { control } from "./api.js";
import { byId, choosable, clock, count, duration, html, pill, plural, showList } from "./dom.js";

const number = (value, tone) =>
  html("td", { class: `number ${!value ? "muted" : tone ? `toned ${tone}` : ""}` }, count(value));

export function showNodes(nodes, choose) {
  const wanted = byId("node-filter").value.toLowerCase();
  showList(byId("nodes"), nodes.filter((node) => node.name.toLowerCase().includes(wanted)), (node) =>
    html(
      "tr",
      choosable(() => choose(node.name)),
      html("td", { class: "strong", title: node.name }, node.name),
      html("td", { title: node.why }, pill(node.tone, node.condition)),
      number(node.running),
      number(node.queued, "warn"),
      number(node.succeeded),
      number(node.failed, "bad"),
      number(node.retries),
      number(node.restarts),
      html("td", { class: "number" }, duration(node.mean)),
      html("td", { class: "rest mono muted", title: node.last_error }, node.last_error),
    ),
  );
}

function actionsFor(node) {
  const circuit = node.circuit === "closed" ? ["open_circuit", "Open circuit"] : ["reset_circuit", "Reset circuit"];
  const flow = node.paused ? ["resume_node", "Resume"] : ["pause_node", "Pause"];
  return [flow, ...(node.circuit ? [circuit] : []), ["restart_node", "Restart"]].map((each) => [node.name, ...each]);
}

function drawFacts(node) {
  const facts = {
    Running: count(node.running),
    Queued: count(node.queued),
    Done: count(node.succeeded),
    Failed: count(node.failed),
    Retries: count(node.retries),
    Timeouts: count(node.timeouts),
    Restarts: count(node.restarts),
    Circuit: node.circuit?.replace("_", "-") ?? "none",
  };
  const list = Object.entries(facts).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
  const error = node.last_error && [html("h3", {}, `Last error, at ${clock(node.last_error_at)}`), html("pre", {}, node.last_error)];
  return html("div", {}, pill(node.tone, node.condition), html("p", { class: "reason" }, node.why), html("dl", {}, list), error);
}

export function showDrawer(node, mayControl) {
  byId("drawer").hidden = !node;
  if (!node) return;
  byId("drawer-name").textContent = node.name;
  showList(byId("drawer-facts"), [node], drawFacts);
  showList(byId("drawer-controls"), mayControl ? actionsFor(node) : [], ([name, action, label]) =>
    html("button", { click: () => control({ action, node: name }, `${label}: done.`) }, label),
  );
}

export function showStacks(stacks) {
  const parts = stacks.flatMap(({ calls, seconds, lines }) => [
    ["h3", `Live stack of ${plural(calls, "call")}, the oldest running for ${duration(seconds)}`],
    ["pre", lines.join("\n")],
  ]);
  showList(byId("stacks"), parts.length ? parts : [["h3", "No call is running."]], ([tag, text]) => html(tag, {}, text));
}
