// The packages of a cell, and the passing cell that is most like a failing one.

const packagesByText = new Map();

/** Returns a Map of the versions that a cell had, or that one of its suites had. */
function packagesOf(cell, suite) {
  const number = findTask(cell, suite)?.packages || cell.packages;
  if (!packagesByText.has(number)) {
    const lines = texts[number].split("\n").filter(Boolean);
    packagesByText.set(number, new Map(lines.map((line) => line.split("=="))));
  }
  return packagesByText.get(number);
}

function packageDifferences(good, bad, suite) {
  const [before, after] = [packagesOf(good, suite), packagesOf(bad, suite)];
  const names = [...new Set([...before.keys(), ...after.keys()])].sort();
  return names
    .map((name) => ({ name, before: before.get(name), after: after.get(name) }))
    .filter((change) => change.before !== change.after);
}

function axisDifferences(good, bad) {
  return variedAxes
    .map((axis) => ({ name: axis.name, before: valueOn(axis, good), after: valueOn(axis, bad) }))
    .filter((change) => change.before !== change.after);
}

/** Prefers the fewest axes that differ, then the fewest steps along them, then the fewest packages. */
function nearestCell(cell, candidates, suite) {
  const rank = (axis, member) => axis.values.indexOf(valueOn(axis, member));
  const steps = (other) => variedAxes.map((axis) => Math.abs(rank(axis, cell) - rank(axis, other)));
  const measures = [
    (other) => steps(other).filter(Boolean).length,
    (other) => sumOf(steps(other)),
    (other) => packageDifferences(other, cell, suite).length,
  ];
  return measures.reduce(withLeast, candidates)[0];
}

function withLeast(items, measure) {
  const sizes = items.map(measure);
  const least = Math.min(...sizes);
  return items.filter((_, place) => sizes[place] === least);
}

/** A module has no result of its own where it imports, so the cells in which its tests ran stand in for it. */
function cellsThatPassed(test) {
  const { failed, passed, flaky } = test.outcomes;
  if (test.kind === "test") return cellsIn(passed || flaky);
  const inside = tests.filter((other) => other.suite === test.suite && other.id.startsWith(`${test.id}::`));
  const collected = unionOf(inside.flatMap((other) => Object.values(other.outcomes)));
  return cellsIn((collected || setOf(cellsWhereSuitePassed(test.suite))) & ~failed);
}

function cellsWhereSuitePassed(suite) {
  return cells.filter((cell) => findTask(cell, suite)?.status === "passed");
}
