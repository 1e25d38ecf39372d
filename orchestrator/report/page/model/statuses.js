// The statuses of cells and suites, and the outcomes of tests.

const WORST_FIRST = ["failed", "error", "not-run", "flaky", "infeasible", "passed", "skipped"];

function byStatus(one, other) {
  return WORST_FIRST.indexOf(one.status) - WORST_FIRST.indexOf(other.status);
}

/** The worst outcome that a test had in any cell. It is `skipped` only if it had no other. */
function overallOutcome(test) {
  return Object.keys(test.outcomes).find((outcome) => test.outcomes[outcome]);
}
