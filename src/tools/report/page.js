// Draws the curves of the report. Names from the runs reach the document only as text nodes.

const TITLES = {
  lr: "Learning rate",
  grad_l2: "Gradient norm",
  tokens_per_second: "Tokens a second",
  seconds_per_step: "Seconds a step",
  weights_l2: "Norm of the weights",
};
const MARGIN = { leastLeft: 52, right: 22, top: 12, bottom: 24 };
const MOST_DOTS = 80;

// The data

// A row of tools/report/curve.h. `extremes` are the points that really occurred, in the order of their steps.
function spanOf(row) {
  if (row.length === 2) return { first: row[0], last: row[0], step: row[0], mean: row[1], extremes: [row] };
  const [first, last, mean] = row;
  const extremes = [row.slice(3, 5), row.slice(5, 7)].sort((a, b) => a[0] - b[0]);
  return { first, last, step: (first + last) / 2, mean, extremes };
}

const curvesOf = (figures) => new Map(Object.entries(figures).map(([name, rows]) => [name, rows.map(spanOf)]));
const labels = document.querySelectorAll("#overview .run");
const runs = JSON.parse(document.getElementById("runs").textContent)
  .map((run, i) => ({
    train: curvesOf(run.train),
    eval: curvesOf(run.eval),
    bases: new Map(Object.entries(run.bases)),
    skipped: run.skipped.map(spanOf),
    restarts: run.restarts,
    modelStep: run.model_step,
    label: labels[i],
    colour: getComputedStyle(labels[i]).getPropertyValue("--colour"),
    shown: true,
  }))
  .filter((run) => run.train.size + run.eval.size > 0);

const view = { zoom: null, smoothing: 0.4, pointedStep: null, dragStart: null };
const shownRuns = () => runs.filter((run) => run.shown);

// The least and the greatest. Spreading so many into Math.min() could overflow the stack.
function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

function stepRange() {
  if (view.zoom) return view.zoom;
  const curves = shownRuns().flatMap((run) => [...run.train.values(), ...run.eval.values()]);
  const [first, last] = extent(curves.flatMap((spans) => [spans[0].first, spans.at(-1).last]));
  return curves.length ? [Math.max(first - 1, 0), Math.max(last, 1)] : [0, 1];
}

// Those in the range, and one beyond each end, so that a line reaches the edges.
function spansWithin(spans, [from, to]) {
  return spans.filter((_, i) => (spans[i + 1] ?? spans[i]).last >= from && (spans[i - 1] ?? spans[i]).first <= to);
}

// A centred mean, over as many steps in every run. Its window opens gradually, or it would flatten a loss's steep start.
function smoothed(spans, [from, to]) {
  const stepsInSpan = (spans.at(-1).last - spans[0].first + 1) / spans.length;
  const radius = Math.round((view.smoothing ** 2 * (to - from) * 0.06) / stepsInSpan);
  return spans.map((span, i) => {
    const reach = Math.min(radius, i >> 1);
    const around = spans.slice(i - reach, i + reach + 1);
    return [span.step, around.reduce((sum, other) => sum + other.mean, 0) / around.length];
  });
}

// Numbers and axes

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 6 });
const whole = new Intl.NumberFormat("en");

function numberText(value) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e15)) return Number(value.toPrecision(4)).toExponential();
  return size >= 1e4 ? compact.format(value).replace("K", "k") : String(Number(value.toPrecision(7)));
}

function evenTicks(low, high, count, leastGap = 0) {
  const rough = Math.max((high - low) / count, leastGap);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap + 0);
}

function logTicks(low, high, count) {
  const [from, to] = [Math.log10(low), Math.log10(high)];
  if (to - from < 1) return evenTicks(low, high, count);
  const factors = (to - from) * 3 <= count + 1 ? [1, 2, 5] : (to - from) * 2 <= count + 1 ? [1, 3] : [1];
  return evenTicks(Math.floor(from), to, count, 1)
    .flatMap((power) => factors.map((factor) => factor * 10 ** power))
    .filter((tick) => tick >= low && tick <= high);
}

// Takes in every value, spikes too.
function valueAxis(values, { log, fromZero }, top, bottom) {
  const [warp, unwarp] = log ? [Math.log10, (power) => 10 ** power] : [Number, Number];
  let [low, high] = extent(values.map(warp).filter(Number.isFinite));
  if (low > high) [low, high] = [0, 1];
  const pad = (high - low) * 0.05 || Math.abs(high) * 0.1 || 1;
  [low, high] = [!log && low >= 0 && (fromZero || low < pad) ? 0 : low - pad, high + pad];
  return {
    place: (value) => (log && value <= 0 ? bottom : bottom - ((warp(value) - low) / (high - low)) * (bottom - top)),
    ticks: (log ? logTicks : evenTicks)(unwarp(low), unwarp(high), (bottom - top) / 32),
  };
}

// A chart

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function toggle(content, isOn, onChange) {
  const button = element("button", { ariaPressed: isOn }, content);
  button.onclick = () => {
    button.ariaPressed = isOn = !isOn;
    onChange(isOn);
  };
  return button;
}

class Chart {
  // `train` and `eval` name the figures that it shows, of either split.
  constructor(title, options) {
    Object.assign(this, options);
    this.canvas = element("canvas", { role: "img", ariaLabel: `${title}, against the step` });
    const scale = toggle("log", Boolean(this.log), (log) => {
      this.log = log;
      this.draw();
    });
    const caption = element("figcaption", {}, title, element("small", {}, this.note ?? ""), scale);
    this.figure = element("figure", { className: "card" }, caption, this.canvas);
    this.canvas.onpointerdown = (event) => {
      view.dragStart = this.stepAt(event);
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => pointAt(this, event);
    this.canvas.onpointerup = (event) => endDrag(this.stepAt(event));
    this.canvas.onpointerleave = this.canvas.onpointercancel = stopPointing;
    this.canvas.ondblclick = () => zoomTo(null);
  }

  series() {
    return shownRuns()
      .flatMap((run) => ["train", "eval"].map((split) => ({ run, split, spans: run[split].get(this[split]) })))
      .filter(({ spans }) => spans);
  }

  x(step) {
    const [from, to] = this.steps;
    return this.left + ((step - from) / (to - from)) * (this.right - this.left);
  }

  stepAt(event) {
    const [from, to] = this.steps;
    const share = (event.clientX - this.canvas.getBoundingClientRect().left - this.left) / (this.right - this.left);
    return from + Math.min(Math.max(share, 0), 1) * (to - from);
  }

  // Into a picture of its own, so that following the pointer costs only a copy.
  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (width <= MARGIN.leastLeft + MARGIN.right) return;
    const size = { width: width * devicePixelRatio, height: height * devicePixelRatio };
    this.picture = element("canvas", size);
    Object.assign(this.canvas, size);
    Object.assign(this, { steps: stepRange(), right: width - MARGIN.right, bottom: height - MARGIN.bottom });
    const pen = this.picture.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);

    const series = this.series()
      .map((one) => ({ ...one, spans: spansWithin(one.spans, this.steps) }))
      .filter(({ spans }) => spans.length);
    const values = series.flatMap(({ spans }) => spans.flatMap((span) => span.extremes.map((point) => point[1])));
    this.axis = valueAxis(values, this, MARGIN.top, this.bottom);
    pen.font = `11px ${getComputedStyle(this.canvas).fontFamily}`;
    const labelWidths = this.axis.ticks.map((tick) => pen.measureText(numberText(tick)).width);
    this.left = Math.ceil(Math.max(MARGIN.leastLeft, ...labelWidths.map((label) => label + 10)));
    this.drawGrid(pen);
    pen.beginPath();
    pen.rect(this.left - 5, 0, this.right - this.left + 10, this.bottom + 5);
    pen.clip();
    for (const run of shownRuns()) this.drawMarks(pen, run);
    const noisy = series.filter(({ split }) => split === "train" && !this.exact);
    for (const { run, spans } of noisy) this.drawNoise(pen, run, spans);
    for (const one of series) this.drawSeries(pen, one, noisy.includes(one));
    this.show();
  }

  drawGrid(pen) {
    Object.assign(pen, { textBaseline: "middle", textAlign: "right" });
    for (const tick of this.axis.ticks) {
      const y = Math.round(this.axis.place(tick));
      pen.fillStyle = themeColour("line");
      pen.fillRect(this.left, y, this.right - this.left, 1);
      pen.fillStyle = themeColour("faint");
      pen.fillText(numberText(tick), this.left - 8, y);
    }
    Object.assign(pen, { textAlign: "center", fillStyle: themeColour("faint") });
    for (const tick of evenTicks(...this.steps, this.right / 75, 1))
      pen.fillText(numberText(tick), this.x(tick), this.bottom + 14);
  }

  drawMarks(pen, run) {
    Object.assign(pen, { strokeStyle: run.colour, fillStyle: run.colour, lineWidth: 1 });
    for (const x of run.restarts.map((step) => Math.round(this.x(step)) + 0.5)) {
      pen.setLineDash([3, 4]);
      pen.stroke(new Path2D(`M${x} ${MARGIN.top}V${this.bottom}`));
      pen.setLineDash([]);
      pen.fill(new Path2D(`M${x - 4} ${MARGIN.top - 7}h8l-4 7z`));
    }
    if (run.modelStep) {
      const x = Math.round(this.x(run.modelStep)) + 0.5;
      pen.stroke(new Path2D(`M${x} ${MARGIN.top}V${this.bottom}`));
      pen.fill(new Path2D(`M${x} ${MARGIN.top - 9}l4.5 5l-4.5 5l-4.5 -5z`));
    }
    Object.assign(pen, { strokeStyle: themeColour("alarm"), lineWidth: 1.5 });
    for (const { step } of run.skipped) pen.stroke(new Path2D(`M${this.x(step) - 3} ${this.bottom - 3}l6 6m0 -6l-6 6`));
  }

  // Through a layer of its own, or it would darken wherever it crosses itself. A dot tops each tall spike.
  drawNoise(pen, run, spans) {
    const layer = element("canvas", { width: this.picture.width, height: this.picture.height });
    const layerPen = layer.getContext("2d");
    layerPen.scale(devicePixelRatio, devicePixelRatio);
    this.line(layerPen, spans.flatMap((span) => span.extremes), run.colour, 1);
    pen.globalAlpha = 0.3;
    pen.drawImage(layer, 0, 0, layer.width / devicePixelRatio, layer.height / devicePixelRatio);
    Object.assign(pen, { globalAlpha: 1, fillStyle: run.colour });
    for (const { mean, extremes } of spans)
      for (const [step, value] of extremes)
        if (this.axis.place(mean) - this.axis.place(value) > this.bottom / 3) pen.fill(this.dot(step, value, 2));
  }

  drawSeries(pen, { run, split, spans }, isNoisy) {
    const points = isNoisy ? smoothed(spans, this.steps) : spans.flatMap((span) => span.extremes);
    const besideTraining = split === "eval" && this.train;
    const dotted = points.length === 1 || (split === "eval" && points.length <= MOST_DOTS);
    pen.setLineDash(besideTraining ? [2, 3] : []);
    if (!(besideTraining && dotted)) this.line(pen, points, run.colour, 1.75);
    pen.setLineDash([]);
    Object.assign(pen, { strokeStyle: run.colour, fillStyle: themeColour("card"), lineWidth: 1.75 });
    for (const [step, value] of dotted ? points : []) {
      pen.fill(this.dot(step, value, 3.5));
      pen.stroke(this.dot(step, value, 3.5));
    }
  }

  dot(step, value, radius) {
    const circle = new Path2D();
    circle.arc(this.x(step), this.axis.place(value), radius, 0, 2 * Math.PI);
    return circle;
  }

  line(pen, points, colour, width) {
    Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineJoin: "round" });
    pen.beginPath();
    for (const [step, value] of points) pen.lineTo(this.x(step), this.axis.place(value));
    pen.stroke();
  }

  // The picture, under the pointer's line or the range that is being dragged out.
  show() {
    if (!this.picture) return;
    const pen = this.canvas.getContext("2d");
    pen.reset();
    pen.drawImage(this.picture, 0, 0);
    if (view.pointedStep === null) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    const [from, to] = [this.x(view.dragStart ?? view.pointedStep), this.x(view.pointedStep)];
    Object.assign(pen, { fillStyle: themeColour("faint"), globalAlpha: from === to ? 0.7 : 0.2 });
    pen.fillRect(from, MARGIN.top, to - from || 1, this.bottom - MARGIN.top);
  }
}

const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// Pointing and zooming

const readout = element("div", { className: "card readout", hidden: true });
const wholeRun = element("button", { hidden: true, onclick: () => zoomTo(null) }, "Zoom out");

function readoutRow({ run, split, spans }, step) {
  const span = spans.reduce((best, other) => (Math.abs(other.step - step) < Math.abs(best.step - step) ? other : best));
  const text = (value) => numberText(Number(value.toPrecision(4)));
  const [lowest, highest] = span.extremes.toSorted((a, b) => a[1] - b[1]);
  const detail = highest
    ? `mean of steps ${whole.format(span.first)}–${whole.format(span.last)}; ` +
      `from ${text(lowest[1])} to ${text(highest[1])}, which was at ${whole.format(highest[0])}`
    : `step ${whole.format(span.step)}`;
  const cells = [run.label.cloneNode(true), text(span.mean), element("small", {}, split === "eval" ? "validation, " : "", detail)];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

function pointAt(chart, event) {
  view.pointedStep = chart.stepAt(event);
  const rows = chart.series().map((one) => readoutRow(one, view.pointedStep));
  readout.replaceChildren(element("table", {}, ...rows));
  readout.hidden = rows.length === 0;
  const left = Math.min(event.clientX + 16, document.documentElement.clientWidth - readout.offsetWidth - 8);
  const below = event.clientY + 20 + readout.offsetHeight < innerHeight;
  readout.style.left = `${Math.max(left, 0)}px`;
  readout.style.top = `${below ? event.clientY + 20 : event.clientY - readout.offsetHeight - 12}px`;
  for (const other of charts) other.show();
}

function stopPointing() {
  view.pointedStep = view.dragStart = null;
  readout.hidden = true;
  for (const chart of charts) chart.show();
}

function endDrag(step) {
  const [from, to] = extent([view.dragStart ?? step, step]);
  const [first, last] = stepRange();
  stopPointing();
  if (to - from > Math.max((last - first) / 100, 2)) zoomTo([from, to]);
}

function zoomTo(range) {
  view.zoom = range;
  wholeRun.hidden = !range;
  drawAll();
}

// The page

function chooseCharts() {
  const names = (split) => [...new Set(runs.flatMap((run) => [...run[split].keys()]))];
  const basesOf = (name) => [...new Set(runs.flatMap((run) => run.bases.get(name) ?? []))];
  const looks = {
    lr: { exact: true, fromZero: true },
    grad_l2: { log: true },
    tokens_per_second: { fromZero: true },
    seconds_per_step: { fromZero: true },
    weights_l2: { exact: true },
  };
  const evaluations = runs.map((run) => run.eval.get("loss")?.length ?? 0);
  const key = [
    evaluations.some((count) => count > 0 && count <= MOST_DOTS) && "○ validation",
    evaluations.some((count) => count > MOST_DOTS) && "┈ validation",
    runs.some((run) => run.restarts.length) && "▼ restart",
    runs.some((run) => run.modelStep) && "◆ final model",
    runs.some((run) => run.skipped.length) && "× update skipped",
    "drag to zoom",
  ];
  return [
    new Chart("Loss", { train: "loss", eval: "loss", note: key.filter(Boolean).join("\u2003") }),
    ...Object.keys(TITLES)
      .filter((name) => names("train").includes(name))
      .map((name) => new Chart(TITLES[name], { train: name, ...looks[name] })),
    ...names("eval")
      .filter((name) => name !== "loss")
      .map((name) => new Chart(`Validation ${name}`, { eval: name, note: `on ${basesOf(name).join("; ")}` })),
  ];
}

function controls() {
  const switches = runs.map((run) =>
    toggle(run.label.cloneNode(true), true, (shown) => {
      run.shown = shown;
      drawAll();
    }),
  );
  const slider = element("input", { type: "range", min: 0, max: 1, step: 0.05, value: view.smoothing });
  slider.oninput = () => {
    view.smoothing = slider.valueAsNumber;
    drawAll();
  };
  const smoothing = element("label", { className: "note" }, "Smoothing", slider);
  return element("div", { className: "controls" }, ...switches, wholeRun, smoothing);
}

function drawAll() {
  for (const chart of charts) chart.draw();
}

const charts = runs.length ? chooseCharts() : [];
if (charts.length) {
  const grid = element("div", { className: "charts" }, ...charts.map((chart) => chart.figure));
  document.getElementById("curves").append(controls(), grid, readout);
  new ResizeObserver(drawAll).observe(grid);
  matchMedia("(prefers-color-scheme: dark)").onchange = drawAll;
}
