// The runs of a suite on the artifacts of other cells.

/** Returns a task as far as it ran on one cell's artifacts, or nothing if it did not. */
function narrowedTo(task, source) {
  const input = task?.inputs.find((candidate) => candidate.source === source);
  if (!input) return undefined;
  const isOwn = (path) => `${path}/`.startsWith(`from-${source}/`);
  return {
    ...task,
    ...input,
    inputs: [],
    seconds: 0,
    logs: task.logs.filter((log) => isOwn(log.name)),
    files: task.files.filter((file) => isOwn(file.part)),
    faults: task.faults.filter((fault) => fault.from === source),
  };
}

/** Returns the task that ran a test in a cell, narrowed to that test's input if it had one. */
function taskThatRan(test, cell) {
  const task = findTask(cell, test.suite);
  const input = task.inputs.find((candidate) => test.id.endsWith(candidate.testSuffix));
  return input ? narrowedTo(task, input.source) : task;
}

function testsOfTask({ suite, testSuffix = "" }) {
  return tests.filter((test) => test.suite === suite && test.id.endsWith(testSuffix));
}

function seriesOfTask({ suite, testSuffix = "" }) {
  return allSeries.filter((series) => series.suite === suite && series.testId.endsWith(testSuffix));
}
