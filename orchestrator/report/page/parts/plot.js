// A series across an axis. Each cell has a slot of its own, with its mark and the band that the tolerance allows.
// Horizontal positions are percentages, so the plot fits any width and its text keeps its size.

const PLOT_HEIGHT = 220;
const PLOT_MARGIN = 28; // above the scale, where a value that has no size is marked
const WIDEST_SLOT = 7; // in percent
const MAX_PLOT_LINES = 12;
const STATE_MARKS = { reference: "◆", within: "●", drift: "✗", "no-reference": "○" };

/** The worst element of an array differs from cell to cell, so for an array only the difference means anything. */
function plotSettings(series, parameters = {}) {
  const named = (name) => axes.find((axis) => axis.name === name);
  const ofRule = series.points[0].rule.axes.map(named).find((axis) => variedAxes.includes(axis));
  return {
    axis: named(parameters.across) ?? ofRule ?? variedAxes[0] ?? axes[0],
    showsDifference: series.isArray || parameters.show === "difference",
    chosen: cellsById.get(parameters.cell),
  };
}

function plot(series, { axis, showsDifference, chosen }) {
  const byValue = groupBy(series.points, (point) => valueOn(axis, point.cell));
  const columns = axis.values.filter((value) => byValue.has(value)).map((value) => byValue.get(value));
  const slots = plotSlots(columns).map((slot) => ({ ...slot, ...heights(slot.point, showsDifference) }));
  const numbers = slots.flatMap(({ height, low, high }) => [height, low, high]).filter(Number.isFinite);
  const scale = plotScale(numbers);
  const drawing = svg(
    "svg",
    { height: PLOT_HEIGHT + PLOT_MARGIN, "aria-hidden": "true" },
    slots.map((slot) => toleranceBand(slot, scale)),
    scale.ticks.map((tick) => gridLine(tick, scale)),
    trendLines(slots, axis, scale),
    slots.map((slot) => plotMark(slot, scale, slot.point.cell === chosen)),
  );
  const labels = columns.map((points) =>
    valueText(
      axis,
      points.map((point) => point.cell),
    ),
  );
  const longestTick = Math.max(...scale.ticks.map((tick) => tickText(tick).length));
  const style = `min-width: ${3 * columns.length}rem; margin-left: ${longestTick + 1}ch`;
  const body = el(
    "div",
    { style },
    drawing,
    el(
      "div",
      { class: "labels" },
      labels.map((text) => el("span", {}, text)),
    ),
  );
  return el(
    "figure",
    { class: "plot" },
    el("div", { class: "scroll" }, body),
    plotCaption(series, axis, showsDifference),
  );
}

/** Where each column has one cell, their bands join. Otherwise a column's cells stand together in its middle. */
function plotSlots(columns) {
  const columnWidth = 100 / columns.length;
  const most = Math.max(...columns.map((points) => points.length));
  const step = most === 1 ? columnWidth : Math.min((0.8 * columnWidth) / most, WIDEST_SLOT);
  const width = most === 1 ? step : 0.85 * step;
  return columns.flatMap((points, column) =>
    points.map((point, number) => {
      const middle = (column + 0.5) * columnWidth + (number - (points.length - 1) / 2) * step;
      return { point, middle, width, left: middle - width / 2 };
    }),
  );
}

function tickText(tick) {
  return numberText(tick, 14);
}

/** Returns where a point and the ends of its band lie on the scale. What is not known is null. */
function heights(point, showsDifference) {
  const centre = showsDifference ? 0 : point.expected;
  const hasBand = centre !== null && point.allowed !== null;
  return {
    height: showsDifference ? differenceOf(point) : point.value,
    low: hasBand ? centre - point.allowed : null,
    high: hasBand ? centre + point.allowed : null,
  };
}

/** Returns round ticks that cover the numbers, and the function from a number to its distance from the top. */
function plotScale(numbers) {
  const [least, most] = numbers.length ? [Math.min(...numbers), Math.max(...numbers)] : [0, 1];
  const magnitude = Math.max(Math.abs(least), Math.abs(most));
  const range = Math.max(most - least, magnitude * 1e-12) || 1;
  const [bottom, top] = [least - range / 10, most + range / 10];
  const power = 10 ** Math.floor(Math.log10(range / 4));
  const step = power * [1, 2, 5, 10].find((factor) => range / (factor * power) <= 5);
  const ticks = [0, 1, 2, 3, 4, 5, 6].map((number) => (Math.ceil(bottom / step) + number) * step);
  return {
    ticks: ticks.filter((tick) => tick <= top),
    offsetOf: (number) => PLOT_MARGIN + (PLOT_HEIGHT * (top - number)) / (top - bottom),
  };
}

function gridLine(tick, { offsetOf }) {
  const y = offsetOf(tick);
  return [
    svg("line", { class: "rule", x2: "100%", y1: y, y2: y }),
    svg("text", { class: "tick", x: -8, y }, tickText(tick)),
  ];
}

function toleranceBand({ left, width, low, high }, { offsetOf }) {
  if (low === null) return false;
  const height = Math.max(offsetOf(low) - offsetOf(high), 2);
  const y = offsetOf((low + high) / 2) - height / 2;
  return svg("rect", { class: "band", x: `${left}%`, width: `${width}%`, y, height });
}

/** Joins the cells that differ only on the plot's axis, unless there would be too many lines to follow. */
function trendLines(slots, axis, { offsetOf }) {
  const rest = ({ point }) => axes.map((other) => other !== axis && valueOn(other, point.cell)).join("\n");
  const lines = [
    ...groupBy(
      slots.filter((slot) => slot.height !== null),
      rest,
    ).values(),
  ];
  const segment = (from, to) =>
    svg("line", {
      class: "trend",
      x1: `${from.middle}%`,
      y1: offsetOf(from.height),
      x2: `${to.middle}%`,
      y2: offsetOf(to.height),
    });
  return (
    lines.length <= MAX_PLOT_LINES && lines.map((line) => line.slice(1).map((to, number) => segment(line[number], to)))
  );
}

/** The table beside the plot has the same links, so the keyboard passes over these. */
function plotMark({ point, middle, height }, { offsetOf }, isChosen) {
  const [x, y] = [`${middle}%`, height === null ? PLOT_MARGIN / 2 : offsetOf(height)];
  return svg(
    "a",
    { class: point.status, href: valueAddress(point.series, point.cell), tabindex: -1 },
    svg("title", {}, `${point.cell.id}: ${point.detail || pointValue(point)}`),
    isChosen && svg("circle", { class: "chosen", cx: x, cy: y, r: 12 }),
    svg("text", { class: "point", x, y }, STATE_MARKS[point.state]),
  );
}

function plotCaption(series, axis, showsDifference) {
  const states = Object.keys(STATE_MARKS).filter((state) => series.points.some((point) => point.state === state));
  const mark = (state) => el("span", { class: `mark ${STATUS_OF_STATE[state]}` }, STATE_MARKS[state]);
  const subject = series.isArray ? `The worst element of ${series.name}` : series.name;
  const { rtol, atol } = series.points[0].rule;
  const hasUnplotted = series.points.some((point) => heights(point, showsDifference).height === null);
  return el(
    "figcaption",
    { class: "key" },
    el("b", {}, `${subject}${showsDifference ? " minus the reference" : ""}, by ${axis.name}`),
    states.map((state) => el("span", {}, mark(state), ` ${stateText(state)}`)),
    el("span", {}, el("span", { class: "band" }), `tolerance: rtol ${rtol}, atol ${atol}`),
    hasUnplotted && el("span", { class: "quiet" }, "A mark above the scale has no number to plot."),
  );
}
