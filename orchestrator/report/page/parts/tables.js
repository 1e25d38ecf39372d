// The tables of tests and of cells that several views share.

function inAllCells(members) {
  const within = setOf(cells);
  return members.map((test) => ({ test, within }));
}

/** Lists tests, each with the set of cells `within` which its results count. Where that is one cell, it links there. */
function testTable(key, matches, pageSize = PAGE_SIZE) {
  const rows = matches.map(({ test, within }) => {
    const outcomes = Object.entries(test.outcomes).map(([status, set]) => ({ status, set: set & within }));
    const present = outcomes.filter(({ set }) => set);
    return { test, within, outcomes: present, status: present[0].status };
  });
  const hasSuites = new Set(matches.map(({ test }) => test.suite)).size > 1;
  const drawRow = ({ test, within, outcomes }) => {
    const worst = firstCellIn(outcomes[0].set);
    const isOneCell = outcomes.length === 1 && outcomes[0].set === worst.bit;
    const drawOutcome = ({ status, set }) => {
      const text = outcomeText(test, status);
      return badge(status, within === worst.bit ? text : `${text} in ${counted(sizeOf(set), "cell")}`);
    };
    const summary = outcomes[0].status !== "passed" && summaryLine(resultSummary(test, worst));
    return [
      [testLink(test, isOneCell ? worst : undefined), summary],
      ...(hasSuites ? [suiteLink(test.suite)] : []),
      badges(outcomes.map(drawOutcome)),
    ];
  };
  return table(key, ["Name", ...(hasSuites ? ["Suite"] : []), "Results"], rows.sort(byStatus), drawRow, { pageSize });
}

function summaryLine(text) {
  return text && el("div", { class: "summary-line" }, text);
}

function cellTable(key, members, hrefOf = cellAddress) {
  const drawRow = (cell) => {
    const detail = cell.detail || cell.tasks.find((task) => task.reason === cell.reason)?.detail;
    return [[cellLink(cell, hrefOf(cell)), summaryLine(firstLine(texts[detail ?? 0]))], badge(cell.status, cell.label)];
  };
  return table(key, ["Cell", "Result"], members.toSorted(byStatus), drawRow, { pageSize: 20 });
}

function inOneCell(members, cell) {
  return members.filter((test) => outcomeIn(test, cell)).map((test) => ({ test, within: cell.bit }));
}
