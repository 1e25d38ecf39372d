// The list of all tests, and of those with one outcome.

const TEST_FILTERS = new Map([
  ["all", { label: "All", keeps: () => true }],
  ["failed", { label: "Failed", keeps: (test) => overallOutcome(test) === "failed" }],
  ["flaky", { label: "Flaky", keeps: (test) => test.outcomes.flaky }],
  ["passed", { label: "Passed", keeps: (test) => overallOutcome(test) === "passed" }],
  ["skipped", { label: "Skipped", keeps: (test) => overallOutcome(test) === "skipped" }],
  ["never-run", { label: "Ran in no cell", keeps: (test) => test.isNeverRun }],
]);

function testsView({ show }) {
  const chosen = TEST_FILTERS.get(show) ?? TEST_FILTERS.get("all");
  const drawFilter = ([name, filter]) => {
    const count = el("span", { class: "count" }, tests.filter(filter.keeps).length.toLocaleString("en"));
    const attributes = { href: address("tests", { show: name }), "aria-current": filter === chosen && "true" };
    return el("a", attributes, filter.label, " ", count);
  };
  const shown = tests.filter(chosen.keeps);
  return [
    el("h2", {}, countedTests(shown)),
    el("nav", { class: "filters", "aria-label": "Outcomes" }, [...TEST_FILTERS].map(drawFilter)),
    testTable("tests", inAllCells(shown)),
  ];
}
