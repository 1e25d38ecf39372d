// Names as links, and statuses as badges. A status always has a mark and words beside its colour.

const MARKS = {
  failed: "✗",
  error: "!",
  "not-run": "…",
  flaky: "~",
  infeasible: "–",
  passed: "✓",
  skipped: "–",
};
const testsById = new Map(tests.toReversed().map((test) => [test.id, test]));

function badge(status, text = status, href = undefined, title = undefined) {
  return el(href ? "a" : "span", { class: `badge ${status}`, href, title }, `${MARKS[status]} ${text}`);
}

function badges(...children) {
  return el("span", { class: "badges" }, children);
}

/** Lets a long name break between its parts. */
function breakable(name) {
  return name.split(/(?<=::|\/)/).map((piece) => [piece, el("wbr", {})]);
}

function testLink(test, cell) {
  const link = el("a", { class: "name", href: testAddress(test, cell) }, breakable(test.id));
  return [link, test.kind !== "test" && [" ", el("span", { class: "tag" }, test.kind)]];
}

function cellLink(cell, href = cellAddress(cell)) {
  return el("a", { class: "name", href }, cell.id);
}

function suiteLink(suite, cell) {
  return el("a", { class: "name", href: cell ? resultAddress(suite, cell) : suiteAddress(suite) }, suite);
}

/** Makes links of the cells and tests that a sentence names. */
function withLinks(sentence, hrefOf = cellAddress) {
  const link = (word) => {
    if (cellsById.has(word)) return cellLink(cellsById.get(word), hrefOf(cellsById.get(word)));
    return testsById.has(word) ? el("a", { class: "name", href: testAddress(testsById.get(word)) }, word) : word;
  };
  return sentence.split(/([,:;.)]*(?:\s+\(?|$))/).map(link);
}
