// How a cell with a failure differs from the nearest one without it.

function testDifference(test, cell) {
  const verb = test.kind === "test" ? "passed" : "was collected";
  const good = nearestCell(cell, cellsThatPassed(test), test.suite);
  if (!good) return remark(`There is no cell in which this ${test.kind} ${verb}, to compare with.`);
  const link = cellLink(good, outcomeIn(test, good) ? testAddress(test, good) : cellAddress(good));
  return difference(
    test.id,
    ["The nearest cell in which this ", test.kind, " ", verb, " is ", link, "."],
    good,
    cell,
    test.suite,
  );
}

function suiteDifference({ cell, suite }) {
  const good = nearestCell(cell, cellsWhereSuitePassed(suite), suite);
  if (!good || !packagesOf(cell, suite).size) return false;
  const link = cellLink(good, suiteAddress(suite, good));
  return difference("", ["The nearest cell in which this suite passed is ", link, "."], good, cell, suite);
}

function difference(key, sentence, good, bad, suite) {
  const isKnown = [good, bad].every((cell) => packagesOf(cell, suite).size); // with --changed, one may have had no task
  const packages = isKnown ? packageDifferences(good, bad, suite) : [];
  const otherAxes = axisDifferences(good, bad).filter((axis) => !packages.some((change) => change.name === axis.name));
  const changes = [...otherAxes, ...packages];
  const drawRow = ({ name, before, after }) => [name, before || "(none)", after || "(none)"];
  const options = { pageSize: 12, style: "matrix difference" };
  return [
    el("p", {}, sentence, isKnown && !packages.length && " No package differs."),
    changes.length > 0 && table(`difference ${suite} ${key}`, ["Differs", "There", "Here"], changes, drawRow, options),
  ];
}
