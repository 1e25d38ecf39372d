// What a search finds among the cells, tests and artifacts.

function searchView({ q = "" }) {
  const terms = parseQuery(q);
  if (!terms.length) return [el("h2", {}, "Search"), searchHelp()];
  const foundCells = searchCells(terms);
  const foundTests = searchTests(terms);
  const artifacts = searchArtifacts(terms);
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
    artifacts.length > 0 && section(counted(artifacts.length, "artifact"), artifactTable(artifacts)),
    !testResults && !cellResults && !artifacts.length && [el("p", {}, "Nothing matches."), searchHelp()],
  ];
}

function wordInLogs(terms, cell) {
  const logs = cell.tasks.flatMap((task) => task.logs);
  return terms.find(({ word }) => word && logs.some((log) => mentions(texts[log.end], word)))?.word;
}

function searchArtifacts(terms) {
  const words = terms.filter((term) => term.word);
  if (!words.length) return [];
  const members = searchCells(terms.filter((term) => !term.word)).flatMap((cell) => cell.tasks);
  return artifactGroups(members).filter(({ name }) => words.every(({ word }) => mentions(name, word)));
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
