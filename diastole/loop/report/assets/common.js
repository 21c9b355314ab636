"use strict";

// Names come from users' files. They reach the document only as text nodes, and charts only
// through `plain`, because Plotly reads markup in its labels.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const plain = (text) => String(text).replace(/[&<>%]/g, (mark) => `&#${mark.charCodeAt(0)};`);

const ACCENT = "#b3264a";
const BLUE = "#2f6db5";
const GREY = "#9aa5b4";
const GREEN = "#009e73";
const INK = "#1c2430";
// Work is blue, and waiting is any other colour.
const CAUSE_COLOURS = {
  array: BLUE,
  vector: "#7fc0ea",
  weights: "#e69f00",
  loads: GREEN,
  stores: "#cc79a7",
  bank: "#d55e00",
  fetch: "#7a6bb5",
};

const whole = (value) => Math.round(value).toLocaleString("en-US");
const figure = (value) =>
  value >= 1000 ? whole(value) : value.toLocaleString("en-US", { maximumSignificantDigits: 4 });
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const change = (share) =>
  share.toLocaleString("en-US", { style: "percent", minimumFractionDigits: 1, signDisplay: "exceptZero" });
const spoken = (value) => (value === true ? "on" : value === false ? "off" : String(value));
const tone = (share) => (share < -0.0005 ? "good" : share > 0.0005 ? "bad" : "");

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function showFigures(id, figures) {
  const items = figures.map(([name, text]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, text)),
  );
  byId(id).replaceChildren(...items);
}

function resourceFigures(resources) {
  const names = { luts: "LUTs", flip_flops: "flip-flops", dsps: "DSPs", block_rams: "block RAMs" };
  return Object.entries(resources).map(([key, count]) => [names[key], whole(count)]);
}

// Where the host runs a part, every figure needs the share that it covers beside it.
function hostFigures(run) {
  return run.timed_share < 1 ? [["share of MACs timed", percent(run.timed_share)]] : [];
}

function showKnobs(id, knobs) {
  const items = Object.entries(knobs).map(([name, value]) =>
    value === true
      ? element("li", { className: "feature" }, element("b", {}, name))
      : element("li", {}, `${name} `, element("b", {}, spoken(value))),
  );
  byId(id).replaceChildren(...items);
}

for (const button of document.querySelectorAll(".command button")) {
  button.onclick = async () => {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command);
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}

// A table that sorts when a heading is clicked. A column is {title, value, format, tone, words,
// fullBar}: it sorts by `value(row)` and shows `format(value, row)`, words stand to the left, and a
// bar behind a number is full at `fullBar`.
// Only the first `limit` rows in the chosen order are drawn, which keeps large studies quick.
function showTable(id, columns, rows, { onPick, isSelected, limit = 1000 } = {}) {
  const body = element("tbody");
  const headings = columns.map((column) => {
    const heading = element("th", { className: column.words ? "words" : "" }, element("button", {}, column.title));
    heading.onclick = () => sortBy(column, heading);
    return heading;
  });
  let ordered = rows;

  function sortBy(column, heading) {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const key = (row) => column.value(row) ?? sign * Infinity;
    const order = (a, b) =>
      typeof a === "string" || typeof b === "string"
        ? String(a).localeCompare(String(b), "en", { numeric: true })
        : Math.sign(a - b) || 0;
    ordered = [...rows].sort((a, b) => sign * order(key(a), key(b)));
    draw();
  }

  function cell(column, row) {
    const value = column.value(row);
    if (value === null) return element("td");
    const text = (column.format ?? spoken)(value, row);
    const className = column.words ? "words" : (column.tone?.(value) ?? "");
    const node = element("td", { className, title: text }, text);
    if (column.fullBar) node.style.setProperty("--bar", percent(Math.abs(value) / column.fullBar));
    return node;
  }

  function line(row) {
    const node = element("tr", {}, ...columns.map((column) => cell(column, row)));
    node.classList.toggle("selected", Boolean(isSelected?.(row)));
    if (onPick) {
      node.tabIndex = 0;
      node.onclick = () => onPick(row);
      node.onkeydown = (event) => event.key === "Enter" && onPick(row);
    }
    return node;
  }

  function draw() {
    body.replaceChildren(...ordered.slice(0, limit).map(line));
  }

  draw();
  const head = element("thead", {}, element("tr", {}, ...headings));
  byId(id).replaceChildren(element("table", {}, head, body));
  if (rows.length > limit) {
    const note = `The first ${whole(limit)} of ${whole(rows.length)} rows. Sort to see others.`;
    byId(id).append(element("p", { className: "muted" }, note));
  }
  return draw;
}

function axis(title, more = {}) {
  return { title: { text: title }, automargin: true, gridcolor: "#eceff3", zeroline: false, ...more };
}

// An axis that spans `values` with a margin. Plotly's own ticks crowd a short logarithmic axis.
function logAxis(title, values) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const [low, high] = logs.length ? [Math.min(...logs), Math.max(...logs)] : [0, 0];
  const margin = Math.max(0.07 * (high - low), 0.01);
  const [from, to] = [low - margin, high + margin];
  const rough = (10 ** to - 10 ** from) / 6;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 5, 10].find((factor) => decade * factor >= rough);
  return axis(title, {
    type: "log",
    range: [from, to],
    tick0: 0,
    dtick: to - from > 2.5 ? 1 : to - from > 0.8 ? "D2" : `L${step}`,
    tickformat: high >= 4 && low >= 0 ? "~s" : ",~r",
  });
}

// A double-click returns to the ranges that a chart was first drawn with. So only a chart whose
// axes stay the same is `updated`, and any other is drawn anew, which also drops its listeners.
function plot(target, traces, layout, { updated = false } = {}) {
  const common = {
    margin: { l: 10, r: 10, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: INK },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    colorway: [BLUE],
    hovermode: "closest",
    // A swipe has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  const config = { responsive: true, displayModeBar: false, showTips: false, doubleClick: "reset" };
  return Plotly[updated ? "react" : "newPlot"](target, traces, { ...common, ...layout }, config);
}

function plotBlocks(id, title, blocks) {
  const entries = Object.entries(blocks).sort((a, b) => a[1] - b[1]);
  const values = entries.map(([, value]) => value);
  const total = values.reduce((sum, value) => sum + value, 0);
  const bars = {
    type: "bar",
    orientation: "h",
    y: entries.map(([name]) => plain(name.replaceAll("_", " "))),
    x: values,
    text: values.map((value) => `${Math.round((100 * value) / (total || 1))}%`),
    textposition: "outside",
    constraintext: "none",
    cliponaxis: false,
    hovertemplate: "%{y}: %{x:.4~r}<extra></extra>",
  };
  plot(id, [bars], {
    margin: { l: 10, r: 32, t: 4, b: 10 },
    xaxis: axis(title),
    yaxis: axis("", { type: "category", dtick: 1, ticksuffix: " " }),
  });
}

const brief = (name, length) => plain(name.length > length ? `…${name.slice(1 - length)}` : name);

// The positions of as many layers as have room for a label, the slowest first.
function labelled(cycles, pixelsEach) {
  const apart = Math.ceil(15 / pixelsEach);
  const chosen = [];
  for (const position of [...cycles.keys()].sort((a, b) => cycles[b] - cycles[a])) {
    if (chosen.every((other) => Math.abs(other - position) >= apart)) chosen.push(position);
  }
  return chosen.sort((a, b) => a - b);
}

// A layer is {name, causes, bound_by, bound_cycles}, with its causes in the order of `data.causes`.
// Layers stand at their positions, since names may repeat.
function plotLayers(id, layers) {
  const sum = (values) => values.reduce((total, each) => total + each, 0);
  const positions = [...layers.keys()];
  const totals = layers.map((layer) => sum(layer.causes));
  const traces = Object.entries(CAUSE_COLOURS).map(([cause, color]) => {
    const cycles = layers.map((layer) => layer.causes[data.causes.indexOf(cause)]);
    return {
      type: "bar",
      name: `${cause} ${percent(sum(cycles) / (sum(totals) || 1))}`,
      marker: { color },
      x: positions,
      y: cycles,
      hovertext: layers.map((layer) => plain(layer.name)),
      hovertemplate: `%{hovertext}<br>%{y:,} cycles: ${data.cause_meanings[cause]}<extra></extra>`,
    };
  });
  const pixelsEach = (byId(id).clientWidth - 80) / layers.length;
  const marks = (name, marker, where, height) => ({
    name,
    mode: "markers",
    marker,
    x: where,
    y: where.map(height),
    hoverinfo: "skip",
    cliponaxis: false,
  });
  const size = Math.min(Math.max(pixelsEach / 2, 2), 24);
  const top = Math.max(...totals);
  traces.push(
    marks("lower bound", { color: INK, symbol: "line-ew-open", size }, positions, (at) => layers[at].bound_cycles),
    marks(
      "bound by memory",
      { color: ACCENT, symbol: "triangle-down", size: Math.min(Math.max(size, 5), 10) },
      positions.filter((at) => layers[at].bound_by === "memory"),
      (at) => Math.max(totals[at], layers[at].bound_cycles) + 0.04 * top,
    ),
  );
  const named = labelled(totals, pixelsEach);
  return plot(id, traces, {
    barmode: "stack",
    xaxis: axis("", {
      showgrid: false,
      range: [-0.6, layers.length - 0.4],
      tickvals: named,
      ticktext: named.map((at) => brief(layers[at].name, 18)),
      tickangle: pixelsEach > 130 ? 0 : -90,
      ticklabeloverflow: "allow",
    }),
    yaxis: axis("cycles", { rangemode: "tozero" }),
  });
}

// `memories` are the system's, and `traffic` has the figures of each under its name.
function showMemories(memories, traffic) {
  const count = (title, key) => ({ title, value: (memory) => traffic[memory.name][key], format: whole });
  const columns = [
    { title: "memory", value: (memory) => memory.name, words: true },
    { title: "holds", value: (memory) => memory.holds.join(", "), words: true },
    { title: "latency (cycles)", value: (memory) => memory.latency_cycles, format: whole },
    { title: "bytes a cycle", value: (memory) => memory.bytes_per_cycle, format: figure },
    count("bytes read", "bytes_read"),
    count("bytes written", "bytes_written"),
    { title: "energy (µJ)", value: (memory) => traffic[memory.name].energy_uj, format: figure },
  ];
  showTable("memories", columns, memories.filter((memory) => memory.name in traffic));
}

function showAdvice() {
  if (!data.advice) return;
  const { steps, features } = data.advice;
  const objectives = [...new Set([...data.advice.objectives, "energy"])];
  const changes = (rows) => {
    const fullBar = Math.max(...rows.flatMap((step) => objectives.map((name) => Math.abs(step[`${name}_change`]))));
    const columns = objectives.map((name) => ({
      title: `change in ${name}`,
      value: (step) => step[`${name}_change`],
      format: change,
      tone,
      fullBar,
    }));
    const over = { title: "over the limit on", value: (step) => step.breaks.join(", "), words: true };
    return [
      ...columns,
      { title: "cycles", value: (step) => step.cycles, format: whole },
      { title: "area (mm²)", value: (step) => step.area_mm2, format: figure },
      ...(data.efforts?.length > 1 ? [{ title: "both at effort", value: (step) => step.effort }] : []),
      ...(rows.some((step) => step.breaks.length) ? [over] : []),
    ];
  };
  const words = (title, value) => ({ title, value, words: true });
  if (steps.length) {
    showTable("steps", [words("knob", (step) => step.knob), words("step", (step) => step.move), ...changes(steps)], steps);
  }
  if (features.length) {
    const meaning = words("what it is", (step) => data.knob_meanings[step.knob]);
    showTable("features", [words("without", (step) => step.knob), ...changes(features), meaning], features);
  }
}
