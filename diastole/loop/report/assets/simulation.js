const peak = data.hardware.rows * data.hardware.cols;
const usefulMacs = (layer) => layer.macs - layer.skipped_macs;

function plotRoofline() {
  const intensity = (layer) => usefulMacs(layer) / Math.max(layer.bytes_loaded, layer.bytes_stored, 1);
  const rate = (layer) => usefulMacs(layer) / layer.cycles;
  const layers = data.layers.filter((layer) => usefulMacs(layer) && layer.cycles);
  const lanes = data.hardware.vector_lanes;
  const ridge = peak / data.bandwidth;
  const left = Math.min(ridge / 4, lanes / data.bandwidth / 2, ...layers.map(intensity));
  const right = Math.max(ridge * 4, ...layers.map(intensity));
  const roof = (name, height, line, bandwidth = data.bandwidth) => ({
    name,
    mode: "lines",
    line,
    x: [left / 100, height / bandwidth, Math.max(right, height / bandwidth) * 100],
    y: [(left / 100) * bandwidth, height, height],
    hoverinfo: "skip",
  });
  const dots = (engine, color) => {
    const own = layers.filter((layer) => layer.engine === engine);
    const size = own.map((layer) => 7 + 24 * Math.sqrt(layer.cycles / data.model_cycles));
    return {
      mode: "markers",
      showlegend: false,
      marker: { color, size, line: { color: "white", width: 1 } },
      x: own.map(intensity),
      y: own.map(rate),
      hovertext: own.map((layer) => plain(layer.name)),
      hovertemplate: "%{hovertext}<br>%{x:,.3~r} MACs a byte, %{y:,.3~r} a cycle<extra></extra>",
    };
  };
  const { array, vector } = CAUSE_COLOURS;
  const slower = data.memories.filter((memory) => memory.bytes_per_cycle < data.bandwidth);
  const traces = [
    ...slower.map((memory) => roof(`from ${plain(memory.name)}`, peak, { color: GREEN, dash: "dot" }, memory.bytes_per_cycle)),
    roof(`lanes: ${lanes} a cycle`, lanes, { color: vector }),
    roof(`array: ${peak} a cycle`, peak, { color: array }),
  ];
  plot("roofline", [...traces, dots("vector", vector), dots("matrix", array)], {
    xaxis: logAxis(`MACs per external byte, at ${figure(data.bandwidth)} bytes a cycle`, [left, right]),
    yaxis: logAxis("MACs per cycle", [left * data.bandwidth, peak, lanes, ...layers.map(rate)]),
  });
}

// The share of each of `count` bins, `width` cycles wide from cycle `from`, in which an engine
// works. `lengths` holds its idle and busy stretches in turn.
function busyShares(lengths, from, width, count) {
  const shares = new Array(count).fill(0);
  for (let index = 0, now = 0; index < lengths.length; index += 2) {
    const start = (now + lengths[index] - from) / width;
    now += lengths[index] + lengths[index + 1];
    const end = (now - from) / width;
    for (let bin = Math.max(Math.floor(start), 0); bin < Math.min(end, count); bin++) {
      shares[bin] += Math.min(end, bin + 1) - Math.max(start, bin);
    }
  }
  return shares;
}

// A run has far more instructions than the chart has pixels, so each zoom sorts them into bins anew.
function plotTimeline(range = [0, data.model_cycles]) {
  const from = Math.min(Math.max(Math.floor(range[0]), 0), data.model_cycles - 1);
  const cycles = Math.max(Math.min(Math.ceil(range[1]), data.model_cycles) - from, 1);
  const count = Math.min(cycles, Math.max(byId("timeline").clientWidth, 200));
  const width = cycles / count;
  const { engines, layers } = data.timeline;
  const layerAt = Array.from({ length: count }, (_, bin) => layerNumberAt(from + (bin + 0.5) * width));
  const names = layerAt.map((number) => plain(layers[number].name));
  const pixelsEach = (byId("timeline").clientWidth - 80) / cycles;
  const annotations = layers.flatMap(({ name, start, end }) => {
    const [left, right] = [Math.max(start, from), Math.min(end, from + cycles)];
    const letters = Math.floor(((right - left) * pixelsEach) / 7);
    return letters < 4 ? [] : [{ x: (left + right) / 2, y: 0, text: brief(name, letters), showarrow: false, font: { size: 11 } }];
  });
  const row = (position, values, colours, detail) => ({
    type: "heatmap",
    x0: from + width / 2,
    dx: width,
    y: [position - 0.4, position + 0.4],
    z: [values],
    text: [names],
    zmin: 0,
    zmax: 1,
    colorscale: colours.map((colour, stop) => [stop, colour]),
    showscale: false,
    hovertemplate: `%{text}<br>cycle %{x:,.0f}${detail}<extra></extra>`,
  });
  const colours = { load: "loads", matrix: "array", vector: "vector", store: "stores" };
  const traces = Object.entries(engines).map(([engine, lengths], position) =>
    row(position + 1, busyShares(lengths, from, width, count), ["#f5f6f8", CAUSE_COLOURS[colours[engine]]], ", %{z:.0%} busy"),
  );
  const bands = row(0, layerAt.map((number) => number % 2), ["#e4e8ee", "#c2cad5"], "");
  const rows = { tickvals: [0, 1, 2, 3, 4], ticktext: ["layers", ...Object.keys(engines)], ticks: "" };
  const layout = {
    xaxis: axis("cycle", { range: [from, from + cycles], showgrid: false }),
    yaxis: axis("", { ...rows, range: [4.5, -0.5], fixedrange: true, showgrid: false }),
    annotations,
  };
  return plot("timeline", [bands, ...traces], layout, { updated: true });
}

function layerNumberAt(cycle) {
  return Math.max(data.timeline.layers.findLastIndex((layer) => layer.start <= cycle), 0);
}

// A layer's instructions may stand in several parts of the program.
function zoomToLayer({ name }) {
  const parts = data.timeline.layers.filter((layer) => layer.name === name);
  if (!parts.length) return;
  plotTimeline([parts[0].start, parts.at(-1).end]);
  byId("timeline").parentElement.scrollIntoView({ block: "nearest" });
}

async function showTimeline() {
  const chart = await plotTimeline();
  chart.on("plotly_relayout", (changed) => {
    if ("xaxis.range[0]" in changed) plotTimeline([...chart.layout.xaxis.range]);
  });
  chart.on("plotly_doubleclick", () => plotTimeline());
  chart.on("plotly_click", ({ points: [point] }) => {
    const { start, end } = data.timeline.layers[layerNumberAt(point.x)];
    if (point.curveNumber === 0) plotTimeline([start, end]);
  });
  byId("whole-run").onclick = () => plotTimeline();
}

function listLayers() {
  const count = (title, value) => ({ title, value, format: whole });
  const busy = (layer) => (layer.cycles ? usefulMacs(layer) / layer.cycles / peak : null);
  const columns = [
    { title: "layer", value: (layer) => layer.name },
    { title: "engine", value: (layer) => layer.engine, words: true },
    { title: "bound by", value: (layer) => layer.bound_by, words: true },
    count("cycles", (layer) => layer.cycles),
    count("lower bound", (layer) => layer.bound_cycles),
    count("MACs", (layer) => layer.macs),
    { title: "utilization", value: busy, format: percent },
    { title: "bus busy", value: (layer) => (layer.cycles ? layer.memory_cycles / layer.cycles : null), format: percent },
    count("bytes in", (layer) => layer.bytes_loaded),
    count("bytes out", (layer) => layer.bytes_stored),
    ...data.causes.map((cause) => count(cause, (layer) => layer.causes[cause])),
  ];
  showTable("table", columns, data.layers, { onPick: zoomToLayer });
}

showFigures("figures", [
  ["cycles", whole(data.cycles)],
  ...(data.setup_cycles ? [["set-up cycles, once", whole(data.setup_cycles)]] : []),
  ["latency (ms)", figure(data.latency_ms)],
  ["MACs", whole(data.macs)],
  ["utilization", percent(data.utilization)],
  ["area (mm²)", figure(data.area_mm2)],
  ["energy (µJ)", figure(data.energy_uj)],
  ["power (mW)", figure(data.power_mw)],
  ...hostFigures(data),
  ...resourceFigures(data.resources),
]);
showKnobs("knobs", data.knobs);
plotLayers(
  "layers",
  data.layers.map((layer) => ({ ...layer, causes: data.causes.map((cause) => layer.causes[cause]) })),
).then((chart) => chart.on("plotly_click", ({ points: [point] }) => zoomToLayer(data.layers[point.x])));
showMemories(data.memories, data.traffic);
plotRoofline();
plotBlocks("area", "area (mm²)", data.area_blocks);
plotBlocks("energy", "energy (µJ)", data.energy_blocks);
showAdvice();
listLayers();
showTimeline().then(() => (document.body.dataset.ready = "true"));
