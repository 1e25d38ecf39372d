// One test across the cells, and one test in one cell.

function testView(parameters) {
  const test = findTest(parameters.suite, parameters.test ?? "");
  if (!test) return notFound(`test ${parameters.test} in suite ${parameters.suite}`);
  if (!parameters.cell) return testAcrossCells(test, parameters);
  const cell = cellsById.get(parameters.cell);
  return cell && outcomeIn(test, cell)
    ? testInCell(test, cell)
    : notFound(`result of ${test.id} in ${parameters.cell}`);
}

function testHeading(test) {
  return el("h2", { class: "name" }, breakable(test.id));
}

function testAcrossCells(test, parameters) {
  const results = cells
    .map((cell) => ({ cell, status: outcomeIn(test, cell) }))
    .filter((result) => result.status)
    .map((result) => ({ ...result, label: outcomeText(test, result.status), href: testAddress(test, result.cell) }));
  const longest = [duration(test.seconds), " in ", cellLink(test.slowestCell, testAddress(test, test.slowestCell))];
  const compared = allSeries.filter((series) => series.test === test);
  const without = cells.filter((cell) => findTask(cell, test.suite) && !outcomeIn(test, cell)).length;
  return [
    testHeading(test),
    facts([
      ["Suite", suiteLink(test.suite)],
      ["Results", badges(outcomeBadges(test))],
      ["No result", test.kind === "test" && without > 0 && `in ${counted(without, "cell")}`],
      ["Longest", test.seconds > 0 && longest],
    ]),
    errorsOf(test),
    skipsOf(test),
    section("Grid", grid(results, parameters)),
    compared.length > 0 && section("Compared values", seriesTable(compared)),
    propertiesAcrossCells(test),
  ];
}

function outcomeBadges(test) {
  const present = Object.entries(test.outcomes).filter(([, set]) => set);
  return present.map(([status, set]) =>
    badge(status, `${outcomeText(test, status)} in ${counted(sizeOf(set), "cell")}`),
  );
}

/** A card for each different message, with the cells that had it. */
function errorsOf(test) {
  const groups = [...groupBy(test.failures, (failure) => firstLine(lastMessage(failure)))];
  const drawGroup = ([line, failures], number) => {
    const members = cellsIn(unionOf(failures.map((failure) => failure.cells)));
    const drawCell = (cell) => badge(outcomeIn(test, cell), cell.id, testAddress(test, cell));
    const example = firstCellIn(failures[0].cells);
    const { traceback } = failures[0].attempts.at(-1);
    return el(
      "div",
      { class: `card cause ${outcomeIn(test, example)}` },
      errorBox(lastMessage(failures[0])),
      list(`cells ${line}`, members, drawCell, { pageSize: 8, style: "badges" }),
      traceback &&
        folded(`traceback ${line}`, `Traceback in ${example.id}`, () => tracebackBox(traceback), number === 0),
    );
  };
  return groups.length > 0 && section("Errors", list("errors", groups, drawGroup, { pageSize: 5 }));
}

function skipsOf(test) {
  if (!test.outcomes.skipped) return false;
  const reasons = new Set([test.firstSkipReason, ...test.skips.map((skip) => skip.reason)]);
  const drawReason = (reason) => el("p", { class: "note" }, reason || "No reason was given.");
  return section("Why it was skipped", list("skips", [...reasons], drawReason, { pageSize: 5 }));
}

function propertiesAcrossCells(test) {
  const names = [...new Set(test.properties.map((property) => property.name))];
  const drawRow = (cell) => {
    const own = groupBy(propertiesIn(test, cell), (property) => property.name);
    const textOf = (name) => (own.get(name) ?? []).map((property) => property.value).join(", ");
    return [cellLink(cell, testAddress(test, cell)), ...names.map(textOf)];
  };
  const members = cellsIn(unionOf(test.properties.map((property) => property.cells)));
  const options = { pageSize: 20, style: "matrix" };
  const caveat = !data.hasAllProperties && remark("In a run of this size some are left out. See each tests.json.");
  const drawn = table("properties", ["Cell", ...names], members, drawRow, options);
  return names.length > 0 && section("Properties", caveat, drawn);
}

function propertiesIn(test, cell) {
  return test.properties.filter((property) => property.cells & cell.bit);
}

function testInCell(test, cell) {
  const outcome = outcomeIn(test, cell);
  const task = taskThatRan(test, cell);
  const points = pointsIn(
    allSeries.filter((series) => series.test === test),
    cell,
  );
  const nameOf = ({ series }) => seriesLink(series, cell);
  const hasFailure = outcome === "failed" || outcome === "flaky";
  const properties = facts(propertiesIn(test, cell).map(({ name, value }) => [name, value || "(empty)"]));
  const files = filesOfTask(task, { test });
  const siblings = tests.filter((other) => other !== test && other.outcomes.failed & cell.bit);
  return [
    testHeading(test),
    facts([
      ["Result", badge(outcome, outcomeText(test, outcome))],
      ["Cell", cellLink(cell)],
      ["Suite", suiteLink(test.suite, cell)],
      ["Saved in", task.source && producerLink(task)],
      ["All cells", cells.length > 1 && el("a", { class: "badges", href: testAddress(test) }, outcomeBadges(test))],
      ["Reason", outcome === "skipped" && skipReasonIn(test, cell)],
    ]),
    hasFailure && failureDetails(test, cell),
    points.length > 0 && section("Compared values", pointTable("points", "Name", points, nameOf)),
    properties && section("Properties", properties),
    files.some(Boolean) && section(`Files of suite ${test.suite}`, files),
    hasFailure &&
      siblings.length > 0 &&
      section("Other failures in this cell", testTable("siblings", inOneCell(siblings, cell))),
  ];
}
