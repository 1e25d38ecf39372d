// What became of one suite in one cell.

/** `find` is a word of a search, at which the log opens. */
function taskDetails(task, { find }) {
  const { cell, suite } = task;
  const own = testsOfTask(task);
  const [failed, flaky] = ["failed", "flaky"].map((outcome) => own.filter((test) => test.outcomes[outcome] & cell.bit));
  const points = pointsIn(seriesOfTask(task), cell).filter((point) => point.status !== "passed");
  const isToldBelow = task.reason === "tests" ? failed.length > 0 : task.reason === "drift" && points.length > 0;
  const endedEarly = Boolean(task.reason) && !isToldBelow;
  const drawFailure = (test, number) => foldedFailure(test, cell, number === 0 && task.reason === "tests");
  const nameOf = ({ series }) => [seriesLink(series, cell), summaryLine(series.testId)];
  return el(
    "div",
    { class: task.status },
    remark(taskCounts(task, own)),
    endedEarly && errorBox(texts[task.detail]),
    task.hints.map((hint) => el("p", { class: "note" }, "Hint: ", texts[hint])),
    endedEarly && task.status === "failed" && suiteDifference(task),
    task.inputs.length > 0 && inputList(task),
    list(`failures ${suite}`, [...failed, ...flaky], drawFailure, { pageSize: 10 }),
    points.length > 0 && [el("h4", {}, "Compared values"), pointTable(`points ${suite}`, "Name", points, nameOf)],
    task.faults.length > 0 && [el("h4", {}, "Earlier attempts"), task.faults.map(faultDetails)],
    filesOfTask(task, { isOpen: Boolean(find) || endedEarly, wanted: find }),
  );
}

function foldedFailure(test, cell, isOpen) {
  const outcome = outcomeIn(test, cell);
  const summary = el("span", { class: "summary-line" }, resultSummary(test, cell) || "Details");
  return el(
    "div",
    { class: "failure" },
    el("p", {}, badge(outcome, outcomeText(test, outcome)), " ", testLink(test, cell)),
    folded(`failure ${test.suite} ${test.id}`, summary, () => failureDetails(test, cell), isOpen),
  );
}

/** The stored counts take a module that is broken or skipped for a test, so those are taken out and named. */
function taskCounts({ cell, counts, seconds, reusedFrom }, own) {
  const modules = own.filter((test) => test.kind === "module");
  const [broken, skipped] = ["failed", "skipped"].map(
    (key) => modules.filter((test) => test.outcomes[key] & cell.bit).length,
  );
  const amounts = [
    [counts.failed + counts.errored - broken, "failed"],
    [counts.passed, counts.flaky ? `passed (${counts.flaky} of them flaky)` : "passed"],
    [counts.skipped - skipped, "skipped"],
    [counts.unreached, "not reached"],
    [counts.unaffected, "unaffected"],
  ];
  const parts = [
    ...amounts.filter(([number]) => number > 0).map(([number, word]) => `${number.toLocaleString("en")} ${word}`),
    broken > 0 && `${counted(broken, "module")} not collected`,
    skipped > 0 && `${counted(skipped, "module")} skipped`,
  ];
  const when = reusedFrom ? ` Reused from run ${reusedFrom}.` : seconds > 0 && ` It took ${duration(seconds)}.`;
  return [parts.filter(Boolean).join(", ") || "No test has a result", ".", when];
}

function faultDetails({ attempt, shard, from, reason, detail, log }) {
  const subject = `Attempt ${attempt}${shard ? ` of shard ${shard}` : ""}${from ? ` with the input of ${from}` : ""}`;
  const output = log
    ? el("a", { href: `./${log}` }, "Its output")
    : el("span", { class: "quiet" }, "No output came back.");
  return [el("p", {}, `${subject}: `, badge("error", reason), " ", output), textBox(texts[detail])];
}
