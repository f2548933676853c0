// Runs: those that wait, the list of recent ones, one run's timeline, and the event log.

import { control } from "./api.js";
import { TONES, byId, choosable, clock, duration, html, pill, plural, showList } from "./dom.js";

const titleOf = (run) => (run.thread == null ? `Run ${run.id}` : `Thread ${run.thread}`);
const spacer = () => html("span", { class: "spacer" });

export function showWaiting(runs, mayControl, choose) {
  showList(byId("waiting"), runs, (run) => {
    const cancel = () => control({ action: "cancel", run: run.id }, "The run was cancelled.");
    const head = html(
      "div",
      { class: "head" },
      pill(run.tone, duration(run.seconds)),
      html("button", { class: "link cut", click: () => choose(run.id) }, titleOf(run)),
      spacer(),
      mayControl && html("button", { click: cancel }, "Cancel"),
    );
    return html("li", {}, head, html("p", { class: "muted" }, run.why));
  });
}

/** JSON where it is JSON, so that `true` and `{"a": 1}` can be given; otherwise the text itself. */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function answerForm({ thread, question, checkpoint }) {
  const field = question && html("input", { placeholder: "Answer, as text or JSON", "aria-label": "Answer", required: "" });
  const submit = (event) => {
    event.preventDefault();
    if (field) control({ action: "answer", thread, question, value: parsed(field.value) }, "The answer was given.");
    else control({ action: "continue", thread, checkpoint }, "The thread continues.");
  };
  return html("form", { submit }, field, html("button", { class: "primary" }, field ? "Answer" : "Continue"));
}

export function showApprovals(approvals, mayControl) {
  showList(byId("approvals"), approvals, (approval) =>
    html(
      "li",
      {},
      html(
        "div",
        { class: "head" },
        pill("warn", approval.question ? "approval" : "gate"),
        html("b", { class: "cut" }, titleOf(approval)),
        spacer(),
        html("span", { class: "muted cut" }, `${approval.node} · ${clock(approval.since)}`),
      ),
      approval.question && html("pre", {}, approval.text),
      mayControl && answerForm(approval),
    ),
  );
}

export function showRuns(runs, chosen, choose) {
  const wanted = byId("run-filter").value.toLowerCase();
  const shown = runs.filter((run) => `${titleOf(run)} ${run.status}`.toLowerCase().includes(wanted));
  showList(byId("runs"), shown.map((run) => ({ ...run, isChosen: run.id === chosen })), (run) =>
    html(
      "tr",
      { class: run.isChosen ? "chosen" : null, ...choosable(() => choose(run.id)) },
      html("td", {}, pill(TONES[run.status], run.status)),
      html("td", { class: "rest strong", title: titleOf(run) }, run.thread ?? run.id),
      html("td", { class: "number" }, run.seconds == null ? "" : duration(run.seconds)),
      html("td", { class: "number muted" }, clock(run.began)),
    ),
  );
}

function drawSpan({ span, total }) {
  const share = (seconds) => `${(100 * seconds) / total}%`;
  const bar = (tone, from, to) => html("i", { class: tone, style: { left: share(from), width: share(to - from) } });
  const queued = span.start - span.ready;
  const wasQueued = queued >= 0.001;
  const change = ([key, text]) => html("div", { class: "change" }, html("b", {}, key), text);
  return html(
    "div",
    { class: "span" },
    html("span", { class: "muted", title: "Step" }, span.step),
    html("span", { class: "cut", title: span.node }, html("b", {}, span.node), span.attempt > 1 && html("span", { class: "muted" }, ` attempt ${span.attempt}`)),
    html("div", { class: "track", title: span.status }, wasQueued && bar("queued", span.ready, span.start), span.status !== "queued" && bar(TONES[span.status], span.start, span.end)),
    html("span", { class: "number cut" }, wasQueued && html("span", { class: "muted" }, `${duration(queued)} + `), span.status === "queued" ? "queued" : duration(span.end - span.start)),
    span.error && html("div", { class: "change toned bad" }, span.error),
    span.writes.map(change),
  );
}

export function showTimeline(run, absence) {
  const spans = run?.spans ?? [];
  const total = Math.max(1e-6, ...spans.map((span) => span.end));
  const notes = run ? [["", run.why], ["toned bad", run.error], ["", run.note]] : [["", absence]];
  byId("timeline-title").textContent = run ? `${titleOf(run)} · ${run.status} · ${plural(run.steps, "step")}` : "";
  showList(byId("timeline-notes"), notes, ([tone, text]) => html("p", { class: `note ${tone}` }, text));
  showList(byId("timeline"), spans.map((span) => ({ span, total })), drawSpan);
}

export function showEvents(events, choose) {
  showList(byId("events"), events.toReversed(), (event) =>
    html(
      "tr",
      event.run ? choosable(() => choose(event.run)) : {},
      html("td", { class: "muted" }, clock(event.at)),
      html("td", {}, pill(event.tone, event.kind)),
      html("td", { class: "muted" }, event.thread ?? event.run),
      html("td", { class: "rest" }, event.text),
    ),
  );
}
