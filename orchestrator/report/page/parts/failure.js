// How one test failed in one cell: each attempt, the command that runs it again, and what differs where it passed.

function failureDetails(test, cell) {
  const failures = failuresIn(test, cell);
  const isFlaky = outcomeIn(test, cell) === "flaky";
  const task = findTask(cell, test.suite);
  const drawn = failures.map((failure, number) =>
    attemptList(`${test.suite} ${test.id} ${number}`, failure, isFlaky, task),
  );
  return [
    commandBox("Run it again", commandIn(cell, failures[0]?.command ?? task.command)),
    el("div", { class: outcomeIn(test, cell) }, drawn),
    !isFlaky && testDifference(test, cell),
  ];
}

function attemptList(key, { attempts }, isFlaky, task) {
  if (attempts.length === 1 && !isFlaky) return attemptDetails(key, attempts[0], task);
  const total = attempts.length + (isFlaky ? 1 : 0);
  const drawAttempt = (attempt, number) => {
    const summary = `Attempt ${number + 1} of ${total} ${attempt.outcome}`;
    const draw = () => attemptDetails(`${key} ${number}`, attempt, task);
    return folded(`attempt ${key} ${number}`, summary, draw, number === attempts.length - 1);
  };
  return [attempts.map(drawAttempt), isFlaky && el("p", {}, `Attempt ${total} of ${total} passed.`)];
}

function attemptDetails(key, { message, traceback, output, isWhole }, task) {
  const stored = el("a", { href: `${task.folder}tests.json` }, "tests.json");
  return [
    errorBox(message),
    traceback && traceback !== message && tracebackBox(traceback),
    output && folded(`output ${key}`, "Captured output", () => logBox(output.trimEnd()), true),
    !isWhole && remark("The page has no room for the rest of this failure. It is in ", stored, "."),
  ];
}

/** One line on a test's result in a cell. */
function resultSummary(test, cell) {
  if (outcomeIn(test, cell) === "skipped") return skipReasonIn(test, cell);
  const [failure] = failuresIn(test, cell);
  return failure ? firstLine(lastMessage(failure)) : "";
}
