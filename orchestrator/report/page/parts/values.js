// Compared values in words and in tables.

function numberText(number, digits = 7) {
  if (number === null) return "";
  const rounded = Number(number.toPrecision(digits));
  const size = Math.abs(rounded);
  return size && (size < 1e-4 || size >= 1e7) ? rounded.toExponential() : String(rounded);
}

function stateText(state) {
  return { within: "within tolerance", "no-reference": "no reference" }[state] ?? state;
}

/** Of an array it gives the worst element, after its index. */
function pointValue({ series, value, expected, element, problem }) {
  if (value === null) return problem || (series.isArray ? "an array" : "not finite");
  return `${element && `${element} `}${numberText(value, digitsToTell(value, expected))}`;
}

/** Returns how many digits it takes to show that two numbers differ. */
function digitsToTell(value, expected) {
  const isToldBy = (digits) => value === expected || numberText(value, digits) !== numberText(expected, digits);
  return [7, 9, 12, 15].find(isToldBy) ?? 17;
}

function pointBadge(point) {
  return badge(point.status, stateText(point.state), valueAddress(point.series, point.cell));
}

function seriesLink(series, cell) {
  return el("a", { class: "name", href: valueAddress(series, cell) }, series.name);
}

/** `nameOf` gives each row's heading. */
function pointTable(key, heading, points, nameOf) {
  const drawRow = (point) => {
    const isCompared = point.state !== "reference";
    const numbers = [point.expected, differenceOf(point), point.allowed];
    const [expected, ...gaps] = numbers.map((number) => (isCompared ? number : null));
    return [
      nameOf(point),
      pointBadge(point),
      pointValue(point),
      numberText(expected, digitsToTell(point.value, expected)),
      ...gaps.map((gap) => numberText(gap, 3)),
    ];
  };
  const headings = [heading, "Result", "Value", "Reference", "Difference", "Allowed"];
  return table(key, headings, points, drawRow, { pageSize: 20, style: "matrix numbers" });
}

function seriesTable(members) {
  const drawRow = (series) => {
    const groups = [...groupBy(series.points.toSorted(byStatus), (point) => point.state)];
    const drawGroup = ([state, points]) =>
      badge(points[0].status, `${stateText(state)} in ${counted(points.length, "cell")}`);
    const origin = suites.length > 1 ? `${series.testId} in suite ${series.suite}` : series.testId;
    return [[seriesLink(series), summaryLine(origin)], badges(groups.map(drawGroup))];
  };
  return table("series", ["Value", "Results"], members, drawRow);
}
