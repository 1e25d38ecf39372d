// What `compare` has found. A series is one value of one test under one rule, and has a point for each cell.

const STATUS_OF_STATE = { drift: "failed", "no-reference": "not-run", within: "passed", reference: "passed" };
const allSeries = data.series.map(readSeries);

function readSeries(stored) {
  const series = { ...stored, test: findTest(stored.suite, stored.testId) };
  series.points = stored.points.map((point) => readPoint(series, point));
  series.status = series.points.toSorted(byStatus)[0].status;
  return series;
}

function readPoint(series, [number, value, expected, allowed, ...words]) {
  const [state, detail, problem, element] = words.map((text) => texts[text]);
  const rule = data.rules[number][series.rule];
  const point = { series, cell: cells[number], status: STATUS_OF_STATE[state], state, detail, problem, element, rule };
  if (state !== "reference" || value === null) return { ...point, value, expected, allowed };
  return { ...point, value, expected: value, allowed: rule.atol + rule.rtol * Math.abs(value) };
}

function pointIn(series, cell) {
  return series.points.find((point) => point.cell === cell);
}

/** Returns the points of these series in one cell, the worst first. */
function pointsIn(members, cell) {
  return members.flatMap((series) => pointIn(series, cell) ?? []).sort(byStatus);
}

function seriesNamed({ suite, testId, name }) {
  return allSeries.filter((series) => series.suite === suite && series.testId === testId && series.name === name);
}

/** Returns how far a point is from its reference, or null if that is not known. */
function differenceOf({ state, value, expected }) {
  if (state === "reference") return 0;
  if (value === null || expected === null) return null;
  return state === "drift" && value === expected ? null : value - expected; // integers beyond 2^53 were rounded
}
