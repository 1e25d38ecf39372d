// One suite across the cells, and one suite in one cell.

function suiteView(parameters) {
  const { suite, from } = parameters;
  if (!suites.includes(suite)) return notFound(`suite ${suite}`);
  if (!parameters.cell) return suiteAcrossCells(suite, parameters);
  const cell = cellsById.get(parameters.cell);
  const whole = cell && findTask(cell, suite);
  const task = from ? narrowedTo(whole, from) : whole;
  if (!task) return notFound(`suite ${suite} in cell ${parameters.cell}${from ? ` with the input of ${from}` : ""}`);
  const hasOwnPackages = task.packages > 0 && task.packages !== cell.packages;
  return [
    el("h2", {}, "Suite ", suiteLink(suite), " in ", cellLink(cell), " ", badge(task.status, task.label)),
    from && facts([["Saved in", producerLink(task)]]),
    commandBox("Run the suite again", commandIn(cell, task.command)),
    section("Result", taskDetails(task, parameters)),
    hasOwnPackages && folded("packages", "The suite's packages", () => textBox(texts[task.packages])),
    testsOfCell(testsOfTask(task), cell),
  ];
}

function suiteAcrossCells(suite, parameters) {
  const members = testsOfTask({ suite });
  const results = tasks
    .filter((task) => task.suite === suite)
    .map(({ cell, status, label }) => ({ cell, status, label, href: suiteAddress(suite, cell) }));
  return [
    el("h2", {}, `Suite ${suite}`),
    grid(results, parameters),
    inputTables(data.inputTables.filter((candidate) => candidate.suite === suite)),
    section(countedTests(members), testTable("tests", inAllCells(members))),
  ];
}
