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
    data.inputTables.length > 0 && [el("h2", {}, "Artifacts across cells"), inputTables(data.inputTables)],
    notes.length > 0 && [el("h2", {}, "Notes"), list("notes", notes, drawNote, { pageSize: NOTES_SHOWN })],
  ];
}

function totals() {
  const cellStatuses = cells.map((cell) => cell.status);
  const testOutcomes = tests.filter((test) => test.kind === "test").map(overallOutcome);
  const valueStatuses = allSeries.map((series) => series.status);
  const uncollected = tests.filter((test) => test.kind === "module" && test.outcomes.failed).length;
  const testsWith = (show) => address("tests", { show });
  const modules = badge("failed", `${counted(uncollected, "module")} not collected`, testsWith("failed"));
  return el(
    "div",
    { class: "totals" },
    totalCard("cell", cellStatuses, (status) => searchAddress(`status=${status}`)),
    tests.length > 0 && totalCard("test", testOutcomes, testsWith, uncollected > 0 && modules),
    allSeries.length > 0 && totalCard("value", valueStatuses, () => address("values")),
  );
}

/** A bar with the share of each status, and the counts in words. */
function totalCard(noun, statuses, hrefOf, extra) {
  const groups = groupBy(statuses, (status) => status);
  const counts = WORST_FIRST.filter((status) => groups.has(status)).map((status) => [
    status,
    groups.get(status).length,
  ]);
  const drawShare = ([status, count]) => el("span", { class: status, style: `flex-grow: ${count}` });
  const drawCount = ([status, count]) => badge(status, `${count.toLocaleString("en")} ${status}`, hrefOf(status));
  return el(
    "div",
    { class: "card" },
    el("p", { class: "total" }, counted(statuses.length, noun)),
    el("div", { class: "shares" }, counts.map(drawShare)),
    badges(counts.map(drawCount), extra),
  );
}

function causeCard(cause) {
  const key = `${cause.suite} ${cause.tests[0]?.id} ${cause.cells[0].id} ${cause.heading}`;
  const [test] = cause.tests;
  const series = cause.value && seriesNamed(cause.value).find(({ rule }) => rule === cause.value.rule);
  const hrefIn = (cell) => {
    if (series && pointIn(series, cell)) return valueAddress(series, cell);
    return test && outcomeIn(test, cell) ? testAddress(test, cell) : resultAddress(cause.suite, cell);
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
    series?.points.some((point) => point.status === "failed" && !point.problem) && plot(series, plotSettings(series)),
    cause.remarks.map((line) => el("p", {}, withLinks(line, hrefIn))),
    list(`cells ${key}`, cause.cells, drawCell, { pageSize: 8, style: "badges" }),
    cause.command && commandBox("Run it again", cause.command),
    cause.commands.map(([label, command]) => commandBox(label, command)),
  );
}
