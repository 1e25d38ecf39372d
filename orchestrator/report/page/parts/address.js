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

function suiteAddress(suite, cell) {
  return address("suite", { suite, cell: cell?.id });
}

function searchAddress(...terms) {
  return address("search", { q: terms.join(" ") });
}
