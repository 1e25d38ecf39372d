// All the values that `compare` holds against a reference, and one of them across the cells.

function valuesView() {
  const leftOut = `There is no room for ${counted(data.seriesLeftOut, "more value")}. See each suite's values.json.`;
  return [
    el("h2", {}, counted(allSeries.length, "value")),
    data.seriesLeftOut > 0 && remark(leftOut),
    seriesTable(allSeries),
  ];
}

function valueView(parameters) {
  const { suite, test: testId, name = "" } = parameters;
  const members = seriesNamed({ suite, testId, name });
  if (!members.length) return notFound(`value ${name} of ${testId}`);
  const [first] = members;
  const cell = cellsById.get(parameters.cell);
  const [point] = pointsIn(members, cell);
  if (parameters.cell && !point) return notFound(`value ${name} in ${parameters.cell}`);
  const hasResult = cell && first.test && outcomeIn(first.test, cell);
  return [
    el("h2", { class: "name" }, name),
    facts([
      ["Test", first.test ? testLink(first.test, hasResult ? cell : undefined) : testId],
      ["Suite", suiteLink(suite, cell)],
      ["Cell", point && [cellLink(cell), " ", badge(point.status, stateText(point.state))]],
    ]),
    point && pointDetails(point),
    plotChoices(first, parameters),
    members.map((series) => seriesDetails(series, parameters)),
  ];
}

function pointDetails({ series, cell, state, status, detail, rule }) {
  const reference = cellsById.get(rule.reference);
  const hasReference = state === "drift" && reference && reference !== cell;
  const sentence = () => ["Its reference is ", cellLink(reference), "."];
  return [
    el("div", { class: status }, errorBox(detail)),
    state === "drift" && commandBox("Run it again", commandIn(cell, series.command)),
    hasReference && difference(series.name, sentence(), reference, cell, series.suite),
  ];
}

function plotChoices(series, parameters) {
  const { axis } = plotSettings(series, parameters);
  return el(
    "p",
    { class: "choices" },
    axes.length > 1 &&
      choice(
        "Across",
        "across",
        axes.map(({ name }) => name),
        axis.name,
      ),
    !series.isArray && choice("Show", "show", ["value", "difference"], parameters.show),
  );
}

function seriesDetails(series, parameters) {
  const settings = plotSettings(series, parameters);
  const rank = (point) => settings.axis.values.indexOf(valueOn(settings.axis, point.cell));
  const points = series.points.toSorted((one, other) => byStatus(one, other) || rank(one) - rank(other));
  const nameOf = ({ cell }) => cellLink(cell, valueAddress(series, cell));
  return [plot(series, settings), pointTable(`points ${series.rule}`, "Cell", points, nameOf)];
}
