// Draws the rounds that softcount computed. There is no EM here.
const byId = id => document.getElementById(id);
const lesson = JSON.parse(byId("data").textContent);
const dials = [...document.querySelectorAll(".dial")];
const slider = byId("slider");
const landings = new Set();
const [INK, BLUE] = ["#1d2329", "#0072b2"];
const plain = (value, digits = 4) => String(Number(value.toPrecision(digits))).replace("-", "−");
const fixed = value => value.toFixed(4).replace("-", "−");

function add(parent, name, attributes, text = "") {
  const node = document.createElementNS(parent.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// Clears a drawing, and returns ways to draw in it in the data's own units.
function chart(id, [left, right], [low, high], margin = 58) {
  const svg = byId(id), bottom = svg.viewBox.baseVal.height - 36;
  const x = value => margin + (340 - margin) * (value - left) / (right - left || 1);
  const y = value => Math.max(-1e4, Math.min(1e4, bottom - (bottom - 8) * (value - low) / (high - low || 1)));
  const path = points => points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ");
  svg.replaceChildren();
  add(svg, "polyline", { points: `${margin},4 ${margin},${bottom} 340,${bottom}`, fill: "none", stroke: "#888" });
  add(add(svg, "clipPath", { id: `${id}-frame` }), "rect", { width: 350, height: bottom + 1 });
  const framed = { "clip-path": `url(#${id}-frame)` };
  return {
    line: (points, style) => add(svg, "polyline", { points: path(points), fill: "none", stroke: INK, "stroke-width": 2, ...framed, ...style }),
    area: (points, style) => add(svg, "polygon", { points: path(points), ...framed, ...style }),
    dot: (a, b, style) => add(svg, "circle", { cx: x(a), cy: y(b), r: 5, ...style }),
    note: (a, b, text, style) => add(svg, "text", { x: x(a), y: y(b), "text-anchor": "middle", ...style }, text),
    below: (a, text) => add(svg, "text", { x: x(a), y: bottom + 15, "text-anchor": "middle" }, text),
    beside: (b, text) => add(svg, "text", { x: margin - 4, y: y(b) + 4, "text-anchor": "end" }, text),
    title: text => add(svg, "text", { x: (margin + 340) / 2, y: bottom + 32, "text-anchor": "middle" }, text),
  };
}

function drawBars(round) {
  const bars = byId("bars");
  bars.replaceChildren();
  lesson.bars.forEach((name, i) => {
    const toss = add(bars, "div", { class: "toss" }), bar = add(toss, "div", { class: "bar" });
    round.bars[lesson.kinds[i]].forEach((part, k) => {
      const style = `height: ${100 * part}%`;
      add(bar, "span", { class: `class-${k + 1}`, style, title: fixed(part) }, part > 0.17 ? part.toFixed(2) : "");
    });
    toss.append(name);
  });
}

function drawClimb(run, number) {
  const heights = [run[0].logliks[0], ...run.map(round => round.logliks[1])];
  const [low, high] = [heights[0], heights.at(-1)];
  const plot = chart("climb", [0, run.length], [low, high]);
  plot.line(heights.map((height, i) => [i, height]));
  plot.dot(number, heights[number], { fill: BLUE });
  for (const height of new Set([low, high].map(value => plain(value, 6)))) plot.beside(Number(height.replace("−", "-")), height);
  for (const i of new Set([0, Math.round(run.length / 2), run.length])) plot.below(i, i);
  plot.title("round");
}

function drawBound({ places, gains, bounds, logliks }) {
  const curve = values => values.map((value, i) => [places[i], value]);
  const at = places.indexOf(1), [gain, sure] = [gains[at], bounds[at]];
  byId("bound").style.display = gain > 1e-10 ? "" : "none";
  if (!(gain > 1e-10)) {
    byId("gap").textContent = "The lower bound touches the log-likelihood at its own top, so there is nowhere to climb.";
    return;
  }
  const plot = chart("bound", [places[0], places.at(-1)], [-1.2 * gain, Math.max(...gains) + 0.15 * gain]);
  plot.area([...curve(gains), ...curve(bounds).reverse()], { fill: "#e69f00", opacity: 0.35 });
  plot.line(curve(gains));
  plot.line(curve(bounds), { stroke: BLUE, "stroke-dasharray": "5 3" });
  plot.line([[1, sure], [1, gain]], { stroke: "#b34700", "stroke-width": 3 });
  plot.dot(0, 0, { fill: "#fff", stroke: BLUE, "stroke-width": 2 });
  plot.dot(1, sure, { fill: BLUE, r: 3.5 });
  plot.beside(0, plain(logliks[0], 6));
  plot.beside(gain, `+${plain(gain, 2)}`);
  plot.below(0, "old");
  plot.below(1, "new");
  plot.title("a path through the old and new numbers");
  byId("gap").textContent = `The E step builds a lower bound (dashed) that touches the log-likelihood (solid) at the old numbers. `
    + `The M step climbs to the bound's top, which gains ${plain(sure)}. `
    + "The shaded gap between them is never negative, so the log-likelihood gains at least as much: "
    + (gain > sure ? `here ${plain(gain)}.` : "here just the same.");
}

function drawRidge(run, round) {
  const { heads, known } = lesson.ridge, plot = chart("ridge", [0, 1], [0, 1], 40), cells = 12;
  const letters = ([red, green]) => [red[0], red[1], green[1]];
  const spelled = ([share, p, q]) => `π=${fixed(share)}, p=${fixed(p)}, q=${fixed(q)}`;
  for (const [p0, p1, q0, q1] of [[heads, 1, 0, heads], [0, heads, heads, 1]]) {
    const [wide, tall] = [(p1 - p0) / cells, (q1 - q0) / cells];
    for (let i = 0; i < cells * cells; i++) {
      const [p, q] = [p0 + wide * (i % cells), q0 + tall * Math.floor(i / cells)];
      const share = (heads - q - tall / 2) / (p + wide / 2 - q - tall / 2);
      const corners = [[p, q], [p + wide, q], [p + wide, q + tall], [p, q + tall]];
      plot.area(corners, { fill: BLUE, opacity: 0.1 + 0.5 * share, "shape-rendering": "crispEdges" });
    }
  }
  for (const middle of [heads / 2, (1 + heads) / 2]) plot.note(middle, middle, "no π fits", { fill: "#6b747c" });
  for (const tick of [0, 0.5, 1]) {
    plot.below(tick, tick);
    plot.beside(tick, tick);
  }
  plot.beside(0.8, "q");
  plot.title("p");
  const [start, end] = [letters(run[0].before), letters(run.at(-1).after)];
  for (const other of landings) plot.dot(...letters(other.at(-1).after).slice(1), { fill: "#fff", stroke: "#d55e00", r: 3.5 });
  landings.add(run);
  plot.line([start, ...run.map(each => letters(each.after))].map(point => point.slice(1)), { "stroke-width": 1.2 });
  plot.dot(...letters(round.after).slice(1), { fill: "#d55e00", r: 7 });
  plot.note(start[1], start[2], "×", { "font-size": 20, dy: 6 });
  if (known) plot.note(known[1], known[2], "◆", { "font-size": 15, dy: 5 });
  byId("landing").innerText = `× The guess: ${spelled(start)}\n● EM's answer: ${spelled(end)}`
    + (known ? `\n◆ Known colours: ${spelled(known)}` : "");
}

function drawCurves(round) {
  const { heights, edges, column } = lesson.histogram, pad = (edges.at(-1) - edges[0]) / 10;
  const [left, right] = [edges[0] - pad, edges.at(-1) + pad];
  const plot = chart("curves", [left, right], [0, 1.25 * Math.max(...heights)], 10);
  heights.forEach((height, i) => {
    plot.area([[edges[i], 0], [edges[i], height], [edges[i + 1], height], [edges[i + 1], 0]], { fill: "#ddd", stroke: "#fff" });
  });
  const bell = ([share, mean, variance]) => Array.from({ length: 201 }, (_, i) => {
    const x = left + (right - left) * i / 200;
    return [x, share * Math.exp(-((x - mean) ** 2) / variance / 2) / Math.sqrt(2 * Math.PI * variance)];
  });
  round.after.forEach((after, k) => {
    plot.line(bell(round.before[k]), { stroke: lesson.shades[k], "stroke-width": 1, "stroke-dasharray": "4 3" });
    plot.line(bell(after), { stroke: lesson.shades[k], class: "bell" });
  });
  for (const tick of [edges[0], (left + right) / 2, edges.at(-1)]) plot.below(tick, plain(tick));
  plot.title(column);
}

function show(wanted) {
  const run = lesson.runs[dials.reduce((place, dial, i) => place * lesson.dials[i].length + dial.valueAsNumber, 0)];
  const number = Math.max(1, Math.min(wanted, run.length)), round = run[number - 1], isLast = number === run.length;
  dials.forEach((dial, i) => { dial.nextElementSibling.value = dial.ariaValueText = plain(lesson.dials[i][dial.value]); });
  [slider.max, slider.value] = [run.length, number];
  byId("position").textContent = `Round ${number} of ${run.length}`;
  // A button that was really disabled would lose the keyboard's focus.
  byId("previous").ariaDisabled = number === 1;
  byId("next").ariaDisabled = isLast;
  for (const step of ["e", "m"]) {
    byId(step).replaceChildren();
    for (const line of round[step]) add(byId(step), "li", {}, line);
  }
  const endings = {
    fixed: "This round changed nothing: EM is at a fixed point.",
    settled: "The gain is now too small to see, so this run stops here.",
    "": isLast ? "EM is still moving; --rounds shows more." : "",
  };
  byId("remark").textContent = `The log-likelihood goes from ${round.logliks.map(fixed).join(" to ")}. ${endings[round.end]}`;
  drawBars(round);
  drawClimb(run, number);
  drawBound(round);
  if (lesson.ridge) drawRidge(run, round);
  if (lesson.histogram) drawCurves(round);
}

byId("previous").onclick = () => show(slider.valueAsNumber - 1);
byId("next").onclick = () => show(slider.valueAsNumber + 1);
slider.oninput = () => show(slider.valueAsNumber);
for (const dial of dials) dial.oninput = () => show(1);
show(1);
