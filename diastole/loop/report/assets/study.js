const SCORES = {
  cycles: { title: "cycles", format: whole },
  latency_ms: { title: "latency (ms)", format: figure },
  area_mm2: { title: "area (mm²)", format: figure },
  energy_uj: { title: "energy (µJ)", format: figure },
  power_mw: { title: "power (mW)", format: figure },
  utilization: { title: "utilization", format: percent },
};
const COSTS = Object.keys(SCORES).filter((key) => key !== "utilization");
const pointAt = new Map(data.points.map((point) => [point.index, point]));
const searchEffort = data.efforts[0];
const recommended = pointAt.get(data.recommended);
let selected = pointAt.get(data.first);
const redraws = {};
const picking = { onPick: pick, isSelected: (row) => row.index === selected.index };
const MOST_DOTS = 300;
const errorPercent = (error) => `${figure(100 * error)}%`;

// A design's scores at one effort, or undefined if it was not compiled at that one.
function scoresAt(point, effort) {
  return point.effort === effort ? point : point.other?.effort === effort ? { ...point, ...point.other } : undefined;
}

const everyDesignAt = (effort) => data.points.map((point) => scoresAt(point, effort)).filter(Boolean);
const withEffort = (text, effort) => (data.efforts.length > 1 ? `${text}, effort ${effort}` : text);

function status(point) {
  if (point.index === data.recommended) return "recommended";
  if (!point.feasible) return "over a limit";
  return point.front ? "on the front" : "beaten";
}

function differences(point, from) {
  return data.varied
    .filter((knob) => point.varied[knob] !== from.varied[knob])
    .map((knob) => `${knob}=${spoken(point.varied[knob])}`)
    .join(", ");
}

function label(point) {
  const { rows, cols, vector_lanes, scratchpad_kib } = point.knobs;
  return `point ${point.index}: ${rows}x${cols}, ${vector_lanes} lanes, ${scratchpad_kib} KiB`;
}

// Many designs share their main sizes, so a menu says how each differs from the first one shown.
function menuLabel(point) {
  const first = pointAt.get(data.first);
  return point === first ? label(point) : `point ${point.index}: as ${first.index}, but ${differences(point, first)}`;
}

function tooltip(point) {
  const scores = COSTS.map((key) => `${SCORES[key].title} ${SCORES[key].format(point[key])}`);
  const host = hostFigures(point).map((words) => words.join(" "));
  return [`<b>${withEffort(label(point), point.effort)}</b>`, ...scores, ...host].join("<br>");
}

function meter(use) {
  const bar = element("span", { className: `meter ${use.value > use.allowed ? "over" : ""}` });
  bar.style.setProperty("--bar", percent(use.value / use.allowed));
  return element("li", {}, bar, `${use.limit}: ${figure(use.value)} of ${figure(use.allowed)} ${use.unit}`);
}

function fillSelect(id, options, chosen, onChange) {
  byId(id).replaceChildren(...options.map(([value, text]) => element("option", { value }, text)));
  byId(id).value = chosen;
  byId(id).onchange = onChange;
}

function showDesign(prefix, point) {
  showFigures(`${prefix}-figures`, [
    ...Object.entries(SCORES).map(([key, { title, format }]) => [title, format(point[key])]),
    ["clock (MHz)", figure(point.clock_mhz)],
    ["cycles on RTL", point.rtl_cycles === null ? "not run" : whole(point.rtl_cycles)],
    ...(point.setup_cycles ? [["set-up cycles", whole(point.setup_cycles)]] : []),
    ...(point.error === null ? [] : [["error", errorPercent(point.error)]]),
    ...hostFigures(point),
    ...resourceFigures(point.resources),
  ]);
  showKnobs(`${prefix}-knobs`, point.knobs);
  byId(`${prefix}-limits`).replaceChildren(...point.usage.map(meter));
}

// The limit on a score, in the units of the chart. A latency limit holds for each workload, so it
// is a line among sums only if there is one workload, and among cycles only at one clock.
function limitOn(key) {
  if (key === "area_mm2" || key === "power_mw") return data.limits[`max_${key}`];
  if (!["cycles", "latency_ms"].includes(key) || data.workloads.length > 1) return null;
  const use = selected.usage.find((each) => each.limit.startsWith("latency"));
  const oneClock = data.points.every((point) => point.clock_mhz === selected.clock_mhz);
  if (!use || (key === "cycles" && !oneClock)) return null;
  return (use.allowed * selected[key]) / use.value;
}

// A dashed line at the limit on one axis, and a tint from there to the end of the axis.
function limitShapes(key, own, other, { range }) {
  const limit = limitOn(key);
  if (!limit) return [];
  const span = { [`${other}ref`]: "paper", [`${other}0`]: 0, [`${other}1`]: 1, [`${own}0`]: limit };
  const place = own === "x" ? { xanchor: "right", yanchor: "bottom" } : { yanchor: "top", xanchor: "right" };
  const caption = { text: `limit ${figure(limit)}`, font: { color: ACCENT }, textposition: "middle", ...place };
  return [
    { ...span, [`${own}1`]: limit, type: "line", line: { color: ACCENT, width: 1.5, dash: "dash" }, label: caption },
    { ...span, [`${own}1`]: 10 ** range[1], type: "rect", layer: "below", line: { width: 0 }, fillcolor: "#b3264a12" },
  ];
}

// The points of the front that no other beats on these two scores alone, from left to right.
function staircase(x, y) {
  const steps = [];
  for (const point of data.points.filter((p) => p.front).sort((a, b) => a[x] - b[x] || a[y] - b[y])) {
    if (!steps.length || point[y] < steps.at(-1)[y]) steps.push(point);
  }
  return steps;
}

async function plotFront({ updated = false } = {}) {
  const [x, y] = [byId("across").value, byId("up").value];
  const dots = (name, points, marker = {}) => ({
    name,
    mode: "markers",
    marker,
    x: points.map((point) => point[x]),
    y: points.map((point) => point[y]),
    customdata: points.map((point) => point.index),
    hovertext: points.map(tooltip),
    hovertemplate: "%{hovertext}<extra></extra>",
  });
  const where = (test) => data.points.filter(test);
  const line = { color: "#2f6db566", width: 1.5, shape: "hv" };
  const traces = [
    { ...dots("", staircase(x, y)), mode: "lines", line, showlegend: false, hovertemplate: null, hoverinfo: "skip" },
    dots("over a limit", where((p) => !p.feasible), { color: GREY, symbol: "x-thin-open" }),
    dots(withEffort("beaten", searchEffort), where((p) => p.feasible && !p.front), { color: GREY, size: 6 }),
    ...data.efforts.map((effort) =>
      dots(withEffort("front", effort), where((p) => p.front && p.effort === effort), {
        color: BLUE,
        size: 9,
        symbol: effort === data.efforts.at(-1) ? "circle" : "diamond",
      }),
    ),
    dots("ran on RTL", where((p) => p.rtl_cycles !== null), { color: GREEN, size: 16, symbol: "square-open" }),
    dots("recommended", where((p) => p === recommended), { color: ACCENT, size: 14, symbol: "star" }),
    dots("selected", [selected], { color: INK, size: 26, symbol: "circle-open" }),
  ];
  const span = (key) => logAxis(SCORES[key].title, [limitOn(key), ...data.points.map((point) => point[key])]);
  const [xaxis, yaxis] = [span(x), span(y)];
  const shapes = [...limitShapes(x, "x", "y", xaxis), ...limitShapes(y, "y", "x", yaxis)];
  const chart = await plot("front", traces, { xaxis, yaxis, shapes, uirevision: true }, { updated });
  if (!updated) chart.on("plotly_click", ({ points }) => select(pointAt.get(points[0].customdata)));
}

function plotErrors() {
  const byPrecision = Map.groupBy(everyDesignAt(searchEffort), (point) => point.precision);
  const colours = [BLUE, ACCENT, GREEN, CAUSE_COLOURS.weights];
  const limit = data.limits.max_error;
  const line = { type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, line: { color: ACCENT, dash: "dash" } };
  for (const key of ["cycles", "energy_uj"]) {
    const traces = [...byPrecision].map(([name, points], position) => ({
      name,
      mode: "markers",
      marker: { color: colours[position], size: 8 },
      x: points.map((point) => point[key]),
      y: points.map((point) => point.error),
      hovertext: points.map(tooltip),
      hovertemplate: "%{hovertext}<br>error %{y:.3~%}<extra></extra>",
    }));
    plot(`error-${key}`, traces, {
      xaxis: logAxis(SCORES[key].title, traces.flatMap((trace) => trace.x)),
      yaxis: axis("error", { tickformat: "~%", rangemode: "tozero" }),
      shapes: limit ? [line] : [],
    });
  }
}

function listAlternatives() {
  if (data.alternatives.length < 2) return;
  const roles = new Map(data.alternatives.map(([role, index]) => [pointAt.get(index), role]));
  const against = (key) => ({
    title: SCORES[key].title,
    value: (point) => point[key] / recommended[key] - 1 || 0,
    format: (share) => figure((1 + share) * recommended[key]) + (share ? ` (${change(share)})` : ""),
    tone,
  });
  const columns = [
    { title: "design", value: (point) => `${point.index}: ${roles.get(point)}`, words: true },
    ...["latency_ms", "area_mm2", "energy_uj", "power_mw"].map(against),
    { title: "differs in", value: (point) => differences(point, recommended), words: true },
  ];
  redraws.alternatives = showTable("alternatives", columns, [...roles.keys()], picking);
}

function plotSelectedLayers() {
  const { cycles, latency_ms, layers, traffic } = selected.workloads[byId("workload").value];
  const elsewhere = layers.length ? "" : " This design's layers are in the CSV files.";
  byId("layers-title").textContent = withEffort(`Where the cycles of point ${selected.index} go`, selected.effort);
  byId("workload-figures").textContent = `${whole(cycles)} cycles, ${figure(latency_ms)} ms.${elsewhere}`;
  byId("selected-command").textContent = `${data.simulate[byId("workload").value]} ${selected.options} --report run.html`;
  const unpacked = ([name, bound, bound_cycles, ...causes]) => ({
    name: data.words[name],
    bound_by: data.words[bound],
    bound_cycles,
    causes,
  });
  plotLayers("layers", layers.map(unpacked));
  showMemories(data.systems[selected.system], traffic);
}

function compare() {
  const chosen = ["left", "right"].map((id) => pointAt.get(Number(byId(id).value)));
  const effort = data.efforts.findLast((each) => chosen.every((point) => scoresAt(point, each)));
  const [a, b] = chosen.map((point) => scoresAt(point, effort));
  byId("comparison-effort").textContent = data.efforts.length > 1 ? `Both compiled at effort ${effort}.` : "";
  const row = (name, read, format) => ({ name, a: read(a), b: read(b), format });
  const rows = [
    ...Object.entries(SCORES).map(([key, score]) => row(score.title, (p) => p[key], score.format)),
    ...data.varied.map((knob) => row(knob, (p) => p.varied[knob], spoken)),
  ];
  if (data.workloads.length > 1) {
    for (const [position, name] of data.workloads.entries()) {
      rows.push(row(`cycles of ${name}`, (point) => point.workloads[position].cycles, whole));
    }
  }
  const ratio = (each) => (each.a !== each.b && typeof each.a === "number" && each.a > 0 ? each.b / each.a - 1 : null);
  const columns = [
    { title: "figure", value: (each) => each.name, words: true },
    { title: `point ${a.index}`, value: (each) => each.a, format: (value, each) => each.format(value) },
    { title: `point ${b.index}`, value: (each) => each.b, format: (value, each) => each.format(value) },
    { title: "B against A", value: ratio, format: change },
  ];
  showTable("comparison", columns, rows);
}

function plotEffects() {
  const key = byId("effect").value;
  const stride = Math.ceil(data.points.length / MOST_DOTS);
  const sample = everyDesignAt(searchEffort).filter((_, position) => position % stride === 0);
  const lines = Object.values(data.effects[key]).flat().map(([, score]) => score);
  const scores = [...lines, ...sample.map((point) => point[key])];
  data.varied.forEach((knob, position) => {
    const fitted = data.effects[key][knob];
    const values = fitted.map(([value]) => spoken(value));
    const dots = {
      mode: "markers",
      marker: { color: GREY, size: 4 },
      x: sample.map((point) => spoken(point.varied[knob])),
      y: sample.map((point) => point[key]),
      hoverinfo: "skip",
    };
    const trend = {
      mode: "lines+markers",
      line: { color: BLUE },
      x: values,
      y: fitted.map(([, score]) => score),
      hovertemplate: "%{x}: %{y:,.4~r}<extra></extra>",
    };
    plot(byId("effects").children[position], [dots, trend], {
      showlegend: false,
      xaxis: axis(knob, { type: "category", categoryarray: values }),
      yaxis: logAxis("", scores),
    });
  });
}

function plotProgress() {
  const curve = {
    mode: data.progress.length > 1 ? "lines" : "markers",
    line: { shape: "hv" },
    x: data.progress.map(([count]) => count),
    y: data.progress.map(([, share]) => share),
    hovertemplate: "%{y:.1%} after %{x}<extra></extra>",
  };
  plot("progress", [curve], {
    xaxis: axis("designs evaluated"),
    yaxis: axis("hypervolume", { tickformat: ".0%", range: [0, 1.03] }),
  });
}

function listDesigns() {
  const columns = [
    { title: "point", value: (point) => point.index },
    { title: "status", value: status, words: true },
    ...Object.entries(SCORES).map(([key, score]) => ({ ...score, value: (point) => point[key] })),
    { title: "RTL cycles", value: (point) => point.rtl_cycles, format: whole },
    ...(selected.timed_share < 1 ? [{ title: "MACs timed", value: (point) => point.timed_share, format: percent }] : []),
    ...(selected.error === null ? [] : [{ title: "error", value: (point) => point.error, format: errorPercent }]),
    ...data.varied.map((knob) => ({ title: knob, value: (point) => point.varied[knob] })),
  ];
  const rows = everyDesignAt(Number(byId("effort").value));
  rows.sort((a, b) => b.front - a.front || a.cycles - b.cycles);
  redraws.designs = showTable("designs", columns, rows, picking);
}

function showSelection() {
  byId("selected-title").textContent = withEffort(`Point ${selected.index}: ${status(selected)}`, selected.effort);
  showDesign("selected", selected);
  plotBlocks("area", "area (mm²)", selected.area_blocks);
  plotBlocks("energy", "energy (µJ)", selected.energy_blocks);
  plotSelectedLayers();
  compare();
}

function select(point) {
  selected = point;
  byId("right").value = point.index;
  for (const redraw of Object.values(redraws)) redraw();
  showSelection();
  plotFront({ updated: true });
}

function pick(row) {
  select(pointAt.get(row.index));
  byId("selection").scrollIntoView();
}

async function main() {
  if (recommended) showDesign("best", recommended);
  const costs = COSTS.map((key) => [key, SCORES[key].title]);
  const timed = selected.usage.some((use) => use.limit.startsWith("latency"));
  const first = data.objectives.find((key) => key !== "area_mm2" && key in SCORES) ?? "cycles";
  fillSelect("across", costs, "area_mm2", () => plotFront());
  fillSelect("up", costs, timed && first === "cycles" ? "latency_ms" : first, () => plotFront());
  fillSelect("effect", costs, first, plotEffects);
  fillSelect("workload", [...data.workloads.entries()], 0, plotSelectedLayers);
  const efforts = data.efforts.map((effort) => [effort, `effort ${effort}: ${everyDesignAt(effort).length} designs`]);
  fillSelect("effort", efforts, selected.effort, listDesigns);

  const designs = data.points.map((point) => [point.index, menuLabel(point)]);
  const other = data.points.find((point) => point !== selected) ?? selected;
  const rival = pointAt.get(data.alternatives[1]?.[1]) ?? other;
  fillSelect("left", designs, selected.index, compare);
  fillSelect("right", designs, rival.index, compare);

  byId("effects").append(...data.varied.map(() => element("div", { className: "chart short" })));
  listAlternatives();
  listDesigns();
  showAdvice();
  plotProgress();
  plotEffects();
  if (selected.error !== null) plotErrors();
  showSelection();
  await plotFront();
}

(selected ? main() : Promise.resolve()).then(() => (document.body.dataset.ready = "true"));
