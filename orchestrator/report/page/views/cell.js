// All cells, and one cell with its environment and each of its suites.

function cellsView(parameters) {
  return [
    el("h2", {}, counted(cells.length, "cell")),
    gridOfCells(parameters),
    section("List", cellTable("cells", cells)),
  ];
}

function gridOfCells(parameters) {
  const results = cells.map((cell) => ({ cell, status: cell.status, label: cell.label, href: cellAddress(cell) }));
  return grid(results, parameters);
}

function cellView(parameters) {
  const cell = cellsById.get(parameters.cell);
  if (!cell) return notFound(`cell ${parameters.cell}`);
  const packages = packagesOf(cell);
  const suiteCard = (task) => {
    const heading = el("h3", {}, "Suite ", suiteLink(task.suite, cell), " ", badge(task.status, task.label));
    return el("section", { class: `card cause ${task.status}` }, heading, taskDetails(task, parameters));
  };
  return [
    el("h2", {}, el("span", { class: "name" }, cell.id), " ", badge(cell.status, cell.label)),
    facts([
      ["Axes", axisLinks(cell)],
      ["Optional", cell.isOptional && "Its result does not decide the verdict."],
      ...Object.entries(cell.facts),
    ]),
    errorBox(texts[cell.detail]),
    cell.warnings.map((warning) => el("p", { class: "note" }, "Warning: ", texts[warning])),
    commandBox("Run the cell again", commandIn(cell, cell.command)),
    packages.size > 0 && folded("packages", counted(packages.size, "package"), () => textBox(texts[cell.packages])),
    cell.tasks.toSorted(byStatus).map(suiteCard),
    testsOfCell(tests, cell),
  ];
}

function axisLinks(cell) {
  const link = (axis) => {
    const href = searchAddress(axisTerm(axis, valueOn(axis, cell)));
    return el("a", { class: "tag", href }, `${axis.name}=${valueText(axis, [cell])}`);
  };
  return badges(axes.filter((axis) => valueOn(axis, cell)).map(link));
}

function testsOfCell(members, cell) {
  const matches = inOneCell(members, cell);
  return matches.length > 0 && section(countedTests(matches.map(({ test }) => test)), testTable("tests", matches, 20));
}
