// One suite across the cells, and one suite in one cell.

function suiteView(parameters) {
  const { suite } = parameters;
  if (!suites.includes(suite)) return notFound(`suite ${suite}`);
  const members = tests.filter((test) => test.suite === suite);
  if (!parameters.cell) return suiteAcrossCells(suite, members, parameters);
  const task = tasks.find((candidate) => candidate.suite === suite && candidate.cell.id === parameters.cell);
  if (!task) return notFound(`suite ${suite} in cell ${parameters.cell}`);
  const { cell } = task;
  const hasOwnPackages = task.packages > 0 && task.packages !== cell.packages;
  return [
    el("h2", {}, "Suite ", suiteLink(suite), " in ", cellLink(cell), " ", badge(task.status, task.label)),
    taskDetails(task, parameters),
    commandBox("Run the suite again", commandIn(cell, task.command)),
    hasOwnPackages && folded("packages", "The suite's packages", () => textBox(texts[task.packages])),
    testsOfCell(members, cell),
  ];
}

function suiteAcrossCells(suite, members, parameters) {
  const results = tasks
    .filter((task) => task.suite === suite)
    .map(({ cell, status, label }) => ({ cell, status, label, href: suiteAddress(suite, cell) }));
  return [
    el("h2", {}, `Suite ${suite}`),
    grid(results, parameters, [`suite=${suite}`]),
    section(countedTests(members), testTable("tests", inAllCells(members))),
  ];
}

/** `find` is a word of a search, at which the log opens. */
function taskDetails(task, { find }) {
  const { cell, suite } = task;
  const own = tests.filter((test) => test.suite === suite);
  const failed = own.filter((test) => test.outcomes.failed & cell.bit);
  const flaky = own.filter((test) => test.outcomes.flaky & cell.bit);
  const isToldByTests = task.reason === "tests" && failed.length > 0;
  const drawFailure = (test, number) => {
    const outcome = outcomeIn(test, cell);
    const heading = el("p", {}, badge(outcome, outcomeText(test, outcome)), " ", testLink(test, cell));
    const summary = el("span", { class: "summary-line" }, resultSummary(test, cell) || "Details");
    const details = folded(
      `failure ${suite} ${test.id}`,
      summary,
      () => failureDetails(test, cell),
      !number && isToldByTests,
    );
    return el("div", { class: "failure" }, heading, details);
  };
  return [
    remark(taskCounts(task, own)),
    task.reason && !isToldByTests && errorBox(texts[task.detail]),
    task.hints.map((hint) => el("p", { class: "note" }, "Hint: ", texts[hint])),
    task.status === "failed" && !isToldByTests && suiteDifference(task),
    list(`failures ${suite}`, [...failed, ...flaky], drawFailure, { pageSize: 10 }),
    task.faults.length > 0 && [el("h4", {}, "Earlier attempts"), task.faults.map(faultDetails)],
    filesOfTask(task, { isOpen: Boolean(find) || (Boolean(task.reason) && !isToldByTests), wanted: find }),
  ];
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

function faultDetails({ attempt, shard, reason, detail }) {
  const subject = shard ? `Shard ${shard}, attempt ${attempt}` : `Attempt ${attempt}`;
  return [el("p", {}, `${subject}: `, badge("error", reason)), textBox(texts[detail])];
}
