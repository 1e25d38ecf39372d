// The first view: the totals, what went wrong, the grid and the notes.

const NOTES_SHOWN = 5;

function overview(parameters) {
  const failures = causes.filter((cause) => cause.status === "failed");
  const others = causes.filter((cause) => cause.status !== "failed");
  const drawNote = (note) => el("p", { class: "note" }, withLinks(note));
  return [
    totals(),
    failures.length > 0 && [el("h2", {}, "What went wrong"), list("failures", failures, causeCard, { pageSize: 5 })],
    others.length > 0 && [el("h2", {}, "Cells without a verdict"), list("others", others, causeCard, { pageSize: 3 })],
    el("h2", {}, "Grid"),
    gridOfCells(parameters),
    notes.length > 0 && [el("h2", {}, "Notes"), list("notes", notes, drawNote, { pageSize: NOTES_SHOWN })],
  ];
}

function totals() {
  const card = (heading, ...children) => el("div", { class: "card" }, el("p", { class: "total" }, heading), children);
  const cellCounts = countsOf(cells.map((cell) => cell.status));
  const testCounts = countsOf(tests.filter((test) => test.kind === "test").map(overallOutcome));
  const uncollected = tests.filter((test) => test.kind === "module" && test.outcomes.failed).length;
  const modules = badge(
    "failed",
    `${counted(uncollected, "module")} not collected`,
    address("tests", { show: "failed" }),
  );
  const testTotal = sumOf(Object.values(testCounts));
  return el(
    "div",
    { class: "totals" },
    card(
      counted(cells.length, "cell"),
      tally(cellCounts, (status) => searchAddress(`status=${status}`)),
    ),
    tests.length > 0 &&
      card(
        counted(testTotal, "test"),
        tally(testCounts, (show) => address("tests", { show })),
        uncollected > 0 && modules,
      ),
  );
}

function causeCard(cause) {
  const key = `${cause.suite} ${cause.tests[0]?.id} ${cause.cells[0].id} ${cause.heading}`;
  const [test] = cause.tests;
  const hrefIn = (cell) => {
    if (test && outcomeIn(test, cell)) return testAddress(test, cell);
    return findTask(cell, cause.suite) ? suiteAddress(cause.suite, cell) : cellAddress(cell);
  };
  const drawCell = (cell) => badge(cause.status, cell.id, hrefIn(cell));
  const inSuite = () => el("span", { class: "quiet" }, " in suite ", suiteLink(cause.suite));
  const drawTest = (member) => el("p", {}, testLink(member), suites.length > 1 && inSuite());
  return el(
    "section",
    { class: `card cause ${cause.status}` },
    el("h3", {}, cause.heading),
    list(`tests ${key}`, cause.tests, drawTest, { pageSize: 3 }),
    errorBox(cause.error),
    cause.remarks.map((line) => el("p", {}, withLinks(line, hrefIn))),
    list(`cells ${key}`, cause.cells, drawCell, { pageSize: 8, style: "badges" }),
    cause.command && commandBox("Run it again", cause.command),
    cause.commands.map(([label, command]) => commandBox(label, command)),
  );
}
