// A worker, since laying out a large graph takes long enough to freeze a page.

importScripts("vendor/dagre.min.js");

function layOut({ boxes, edges }, rankdir) {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ rankdir, nodesep: 26, ranksep: 44, edgesep: 14 });
  // Positions stand for names, which could be anything, "__proto__" included.
  boxes.forEach((box, index) => graph.setNode(`n${index}`, { ...box }));
  edges.forEach((edge, index) => graph.setEdge(`n${edge.from}`, `n${edge.to}`, { ...edge, labelpos: "c" }, `e${index}`));
  dagre.layout(graph);
  const { width, height } = graph.graph();
  return { width, height, boxes: graph.nodes().map((n) => graph.node(n)), edges: graph.edges().map((e) => graph.edge(e)) };
}

onmessage = ({ data }) => {
  const scale = (layout) => Math.min(1, data.width / layout.width, data.height / layout.height);
  const across = layOut(data, "LR");
  const down = scale(across) < 0.8 ? layOut(data, "TB") : across;
  postMessage(scale(down) > scale(across) ? down : across);
};
