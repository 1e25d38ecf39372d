// The tables of saved-in by loaded-in, and a suite's list of inputs in one cell.

function inputTables(members) {
  return list("input tables", members, inputTable, { pageSize: 3 });
}

function inputTable({ title, suite, producer, savedIn, loadedIn, names }) {
  const entry = (saver, loader) => {
    const task = narrowedTo(findTask(cellsById.get(loader), suite), saver);
    return task && badge(task.status, task.label, suiteAddress(suite, task.cell, saver));
  };
  const name = (id, ofSuite) => el("a", { href: resultAddress(ofSuite, cellsById.get(id)) }, names[id]);
  const drawRow = (saver) => [name(saver, producer), ...loadedIn.map((loader) => entry(saver, loader))];
  const headings = ["saved in", ...loadedIn.map((loader) => ["loaded in ", name(loader, suite)])];
  return section(title, table(`inputs ${title}`, headings, savedIn, drawRow, { style: "matrix inputs" }));
}

function inputList(task) {
  const drawRow = ({ source, producer, status, label, detail }) => [
    ["Saved in ", producerLink({ source, producer }), summaryLine(firstLine(texts[detail]))],
    badge(status, label, suiteAddress(task.suite, task.cell, source)),
  ];
  return table(`inputs ${task.suite}`, ["Input", "Result"], task.inputs.toSorted(byStatus), drawRow, {
    pageSize: 10,
  });
}

/** The cell that saved may be missing from a part of a run. */
function producerLink({ source, producer }) {
  const cell = cellsById.get(source);
  if (!cell) return source;
  return cellLink(cell, resultAddress(producer, cell));
}
