// What a search finds among the cells, tests, compared values and artifacts.

function searchView({ q = "" }) {
  const terms = parseQuery(q);
  if (!terms.length) return [el("h2", {}, "Search"), searchHelp()];
  const foundCells = searchCells(terms);
  const foundTests = searchTests(terms);
  const artifacts = searchArtifacts(terms);
  const foundSeries = searchSeries(terms);
  const testCount = countedTests(foundTests.map(({ test }) => test));
  announce(`Found ${testCount} and ${counted(foundCells.length, "cell")}`);
  const hrefOf = (cell) => address("cell", { cell: cell.id, find: wordInLogs(terms, cell) });
  const testResults = foundTests.length > 0 && section(testCount, testTable("tests", foundTests));
  const cellResults =
    foundCells.length > 0 && section(counted(foundCells.length, "cell"), cellTable("cells", foundCells, hrefOf));
  const hasWords = terms.some((term) => term.word && !term.named);
  return [
    el("h2", {}, `Search: ${q}`),
    hasWords ? [testResults, cellResults] : [cellResults, testResults],
    foundSeries.length > 0 && section(counted(foundSeries.length, "value"), seriesTable(foundSeries)),
    artifacts.length > 0 && section(counted(artifacts.length, "artifact"), artifactTable(artifacts)),
    [foundTests, foundCells, foundSeries, artifacts].every((found) => !found.length) && [
      el("p", {}, "Nothing matches."),
      searchHelp(),
    ],
  ];
}

function wordInLogs(terms, cell) {
  const logs = cell.tasks.flatMap((task) => task.logs);
  return terms.find(({ word }) => word && logs.some((log) => mentions(texts[log.end], word)))?.word;
}

function searchHelp() {
  const [axis] = [...variedAxes, ...axes];
  const examples = [
    ["failed", "A status: passed, failed, flaky, skipped, error, not-run or infeasible."],
    ["reason=oom", "The cells that ended for a reason."],
    ...(axis ? [[axisTerm(axis, axis.values.at(-1)), "An axis or a package, also with !=, <, <=, > and >=."]] : []),
    ['"no attribute"', "Words or a phrase in a name, an error, a reason for skipping or the end of a log."],
  ];
  return [
    remark("A result matches every term."),
    facts(examples.map(([query, meaning]) => [el("a", { class: "name", href: searchAddress(query) }, query), meaning])),
  ];
}
