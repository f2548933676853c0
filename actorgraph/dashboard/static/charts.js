// The three charts. A canvas cannot read the style sheet, so they are made again when the theme changes.

import { byId, clock, count, duration, html } from "./dom.js";

const CHARTS = [
  { id: "throughput", format: count, lines: [["steps", "steps/s", "busy"], ["runs", "runs/s", "ok"], ["failures", "failed/s", "bad"]] },
  { id: "latency", format: duration, lines: [["p95", "p95", "warn"], ["p50", "p50", "busy"]] },
  { id: "load", format: count, lines: [["running", "running", "busy"], ["queued", "queued", "warn"]] },
];
const MIN_SECONDS = 30;
const plots = new Map();

function colour(name) {
  const probe = document.body.appendChild(html("i", { style: { color: `var(--${name})` } }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

function lineOf([, label, tone], format) {
  const stroke = colour(tone);
  const value = (plot, pointed, line, index) => format(index == null ? plot.data[line]?.at(-1) : pointed);
  return { label, stroke, value, width: 1.6, fill: stroke.replace(")", ", 0.08)"), spanGaps: true, points: { show: false } };
}

function plotOf({ id, format, lines }) {
  const [muted, grid] = [colour("muted"), colour("line")];
  const axis = { stroke: () => muted, font: `11px ${getComputedStyle(document.body).fontFamily}`, ticks: { show: false } };
  const options = {
    width: byId(id).clientWidth,
    height: byId(id).clientHeight,
    cursor: { y: false, drag: { x: false } },
    legend: { markers: { width: 0, fill: (plot, line) => plot.series[line].stroke() } },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - MIN_SECONDS), last] },
      y: { range: (_, least, most) => [0, most * 1.15 || 1] },
    },
    axes: [
      { ...axis, size: 26, space: 90, grid: { show: false }, values: (_, ticks) => ticks.map(clock) },
      { ...axis, size: 58, space: 28, grid: { stroke: grid, width: 1 }, values: (_, ticks) => ticks.map(format) },
    ],
    series: [{}, ...lines.map((line) => lineOf(line, format))],
  };
  return new uPlot(options, [[], ...lines.map(() => [])], byId(id));
}

export function showCharts(samples) {
  for (const chart of CHARTS) {
    if (!plots.has(chart)) plots.set(chart, plotOf(chart));
    plots.get(chart).setData(["at", ...chart.lines.map(([key]) => key)].map((key) => samples.map((each) => each[key])));
  }
}

export function discardCharts() {
  for (const plot of plots.values()) plot.destroy();
  plots.clear();
}
