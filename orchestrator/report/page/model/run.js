// The run as objects that refer to each other. report/page_data/ writes the JSON that they are made from.

const data = JSON.parse(document.getElementById("data").textContent);
const { texts, notes } = data;
const cells = data.cells.map(readCell);
const axes = data.axes.map(({ name, values }) => ({ name, values }));
const tests = data.tests.map(readTest);
const cellsById = new Map(cells.map((cell) => [cell.id, cell]));
const testsByName = new Map(tests.map((test) => [`${test.suite}\n${test.id}`, test]));
const tasks = cells.flatMap((cell) => cell.tasks);
const suites = [...new Set(tasks.map((task) => task.suite))];
const causes = data.causes.map(readCause);
const variedAxes = axes.filter((axis) => axis.values.length > 1);

function readCell(stored, number) {
  const values = data.axes.map(({ name, cells: byCell }) => [name, byCell[number]]);
  const cell = {
    ...stored,
    number,
    bit: 1n << BigInt(number),
    axes: new Map(values.map(([name, [value, resolved]]) => [name, { value, resolved }])),
  };
  cell.tasks = stored.tasks.map((task) => ({ ...task, cell }));
  return cell;
}

function readTest(stored) {
  const withCells = (entries, read) =>
    (entries ?? []).map((entry) => ({ ...read(entry), cells: readSet(entry.at(-1)) }));
  const [seconds, slowestCell] = stored.slowest ?? [0, 0];
  const failed = readSet(stored.failed);
  const flaky = readSet(stored.flaky) & ~failed;
  const passed = readSet(stored.passed) & ~failed & ~flaky;
  return {
    suite: stored.suite,
    id: stored.id,
    kind: stored.isModule ? "module" : "test",
    isNeverRun: Boolean(stored.isNeverRun),
    outcomes: { failed, flaky, passed, skipped: readSet(stored.skipped) & ~failed & ~flaky & ~passed },
    seconds,
    slowestCell: cells[slowestCell],
    firstSkipReason: texts[stored.firstSkipReason ?? 0],
    failures: withCells(stored.failures, ([attempts, command]) => ({ attempts: attempts.map(readAttempt), command })),
    skips: withCells(stored.skips, ([reason]) => ({ reason: texts[reason] })),
    properties: withCells(stored.properties, ([name, value]) => ({ name: texts[name], value: texts[value] })),
  };
}

function readAttempt([outcome, message, traceback, output, isWhole]) {
  return { outcome, message: texts[message], traceback: texts[traceback], output: texts[output], isWhole };
}

function readCause(stored) {
  const found = stored.tests.map((id) => findTest(stored.suite, id));
  return { ...stored, cells: stored.cells.map((number) => cells[number]), tests: found.filter(Boolean) };
}

function readSet(number) {
  return number ? BigInt(`0x${texts[number]}`) : 0n;
}

function findTest(suite, id) {
  return testsByName.get(`${suite}\n${id}`);
}

function findTask(cell, suite) {
  return cell.tasks.find((task) => task.suite === suite);
}

function valueOn(axis, cell) {
  return cell.axes.get(axis.name).value;
}

/** Returns failed, flaky, passed or skipped, or nothing if the cell has no result for the test. */
function outcomeIn(test, cell) {
  return Object.keys(test.outcomes).find((outcome) => test.outcomes[outcome] & cell.bit);
}

/** Returns how a test failed in a cell: once, unless the suite ran it several times. */
function failuresIn(test, cell) {
  return test.failures.filter((failure) => failure.cells & cell.bit);
}

function skipReasonIn(test, cell) {
  const skip = test.skips.find((candidate) => candidate.cells & cell.bit);
  if (skip) return skip.reason;
  const isFirst = firstCellIn(test.outcomes.skipped) === cell;
  return isFirst ? test.firstSkipReason : `In the first cell that skipped it: ${test.firstSkipReason}`;
}

function commandIn(cell, commandNumber) {
  return texts[commandNumber].replace(data.anyCell, () => cell.quotedId);
}

function lastMessage(failure) {
  return failure.attempts.at(-1).message;
}
