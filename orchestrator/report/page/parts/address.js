// The address says what is shown, by name: #/test?suite=unit&test=t.py::test_it&cell=py3.12

function address(view, parameters = {}) {
  const encoded = (text) => encodeURIComponent(text).replace(/%(2F|3A|3D|2C)/g, decodeURIComponent);
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== "");
  const query = given.map(([name, value]) => `${name}=${encoded(value)}`).join("&");
  return `#/${view}${query && "?"}${query}`;
}

function currentAddress() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

function testAddress(test, cell) {
  return address("test", { suite: test.suite, test: test.id, cell: cell?.id });
}

function cellAddress(cell) {
  return address("cell", { cell: cell.id });
}

/** `from` is the id of the cell whose artifacts the suite ran on. */
function suiteAddress(suite, cell, from) {
  return address("suite", { suite, cell: cell?.id, from });
}

function searchAddress(query) {
  return address("search", { q: query });
}

/** A cell that ended before its suites has no page for them. */
function resultAddress(suite, cell) {
  return findTask(cell, suite) ? suiteAddress(suite, cell) : cellAddress(cell);
}

function valueAddress({ suite, testId, name }, cell) {
  return address("value", { suite, test: testId, name, cell: cell?.id });
}
