// What a search means. It has terms, and a result must satisfy all of them in one and the same cell.

const STATUS_WORDS = ["passed", "failed", "flaky", "skipped"];
const lowerCaseTexts = new Map();

function parseQuery(query) {
  const words = query.toLowerCase().match(/(?:[^\s"]|"[^"]*(?:"|$)| \(from [^()]*\))+/g) ?? []; // as in a test's name
  return words
    .map((word) => word.replaceAll('"', ""))
    .filter(Boolean)
    .map(parseTerm);
}

/** A term has `status`, `suite` or `cells` if it is a condition, and otherwise the `word` to look for. */
function parseTerm(word) {
  const [, name, operator, value] = word.match(/^([^=<>!]+)(==?|!=|[<>]=?)(.*)$/) ?? [];
  const isEquality = operator?.startsWith("=");
  if (STATUS_WORDS.includes(word)) return { status: word };
  if (isEquality && name === "status") return { status: value };
  if (isEquality && name === "suite") return { suite: value };
  if (operator && cells.some((cell) => valuesNamed(name, cell).length)) {
    return { cells: setOf(cells.filter((cell) => satisfies(valuesNamed(name, cell), operator, value))) };
  }
  const isNamed = (cell) => [cell.id, ...axes.map((axis) => valueOn(axis, cell))].some((text) => isWord(text, word));
  return { word, named: setOf(cells.filter(isNamed)) };
}

function isWord(text, word) {
  return text.toLowerCase() === word;
}

/** Returns the spellings of what a cell has for a name: an axis, a package, `cell` or `reason`. */
function valuesNamed(name, cell) {
  const axis = axes.find((candidate) => isWord(candidate.name, name));
  if (axis) {
    const { value, resolved } = cell.axes.get(axis.name);
    return resolved ? [value, resolved] : [value];
  }
  if (name === "cell") return [cell.id];
  if (name === "reason") return [cell, ...cell.tasks].map((result) => result.reason).filter(Boolean);
  return [packagesOf(cell).get(name)].filter(Boolean);
}

function satisfies(values, operator, wanted) {
  const isEqual = values.some((value) => isWord(value, wanted) || value.toLowerCase().startsWith(`${wanted}.`));
  if (operator.startsWith("=")) return isEqual;
  if (operator === "!=") return !isEqual;
  if (isEqual) return operator.endsWith("=");
  const version = values.findLast((value) => /^\d/.test(value));
  if (!version) return false;
  return version.localeCompare(wanted, "en", { numeric: true }) > 0 === operator.startsWith(">");
}

function mentions(text, word) {
  if (!lowerCaseTexts.has(text)) lowerCaseTexts.set(text, text.toLowerCase());
  return lowerCaseTexts.get(text).includes(word);
}

/** Returns each test that matches, with the set of cells in which it does. */
function searchTests(terms) {
  const matches = tests.map((test) => {
    const withResult = unionOf(Object.values(test.outcomes));
    return { test, within: terms.reduce((set, term) => set && set & cellsMatching(test, term), withResult) };
  });
  return matches.filter((match) => match.within);
}

function cellsMatching(test, term) {
  const everywhere = -1n;
  if ("status" in term) return STATUS_WORDS.includes(term.status) ? test.outcomes[term.status] : 0n;
  if ("suite" in term) return isWord(test.suite, term.suite) ? everywhere : 0n;
  if ("cells" in term) return term.cells;
  const has = (text) => mentions(text, term.word);
  if (has(test.id) || isWord(test.suite, term.word)) return everywhere;
  const inAttempt = ({ outcome, message, traceback, output }) => [outcome, message, traceback, output].some(has);
  const entries = [
    ...test.failures.filter((failure) => failure.attempts.some(inAttempt)),
    ...test.skips.filter((skip) => has(skip.reason)),
    ...test.properties.filter((property) => has(property.name) || has(property.value)),
  ];
  return term.named | unionOf(entries.map((entry) => entry.cells));
}

/** A word also finds the cells in which a failed test has it. */
function searchCells(terms) {
  const failing = tests.filter((test) => test.outcomes.failed);
  const sets = terms.map((term) => {
    const inFailures = term.word ? failing.map((test) => test.outcomes.failed & cellsMatching(test, term)) : [];
    return setOf(cells.filter((cell) => cellMatches(cell, term))) | unionOf(inFailures);
  });
  return cells.filter((cell) => sets.every((set) => set & cell.bit));
}

function cellMatches(cell, term) {
  if (term.status === "flaky") return cell.tasks.some((task) => task.counts.flaky);
  if ("status" in term) return cell.status === term.status;
  if ("suite" in term) return cell.tasks.some((task) => isWord(task.suite, term.suite));
  if ("cells" in term) return term.cells & cell.bit;
  return term.named & cell.bit || cellTexts(cell).some((text) => mentions(text, term.word));
}

function cellTexts(cell) {
  const numbers = cell.tasks.flatMap((task) => [
    task.detail,
    ...task.hints,
    ...task.faults.map((fault) => fault.detail),
    ...task.logs.map((log) => log.end),
  ]);
  return [
    ...[cell.id, cell.status, cell.reason ?? "", ...Object.values(cell.facts)],
    ...cell.tasks.flatMap((task) => [task.suite, task.label, ...task.faults.map((fault) => fault.reason)]),
    ...[cell.detail, ...cell.warnings, ...numbers].map((number) => texts[number]),
  ];
}

function searchArtifacts(terms) {
  const words = terms.filter((term) => term.word);
  if (!words.length) return [];
  const members = searchCells(terms.filter((term) => !term.word)).flatMap((cell) => cell.tasks);
  return artifactGroups(members).filter(({ name }) => words.every(({ word }) => mentions(name, word)));
}

function searchSeries(terms) {
  if (!terms.some((term) => term.word)) return [];
  const matches = ({ series, cell, status, state, detail }, term) => {
    if ("status" in term) return status === term.status;
    if ("suite" in term) return isWord(series.suite, term.suite);
    if ("cells" in term) return term.cells & cell.bit;
    return (
      term.named & cell.bit || [series.name, series.testId, state, detail].some((text) => mentions(text, term.word))
    );
  };
  return allSeries.filter((series) => series.points.some((point) => terms.every((term) => matches(point, term))));
}

/** Returns the term that selects one value of an axis. */
function axisTerm(axis, value) {
  const term = `${axis.name}=${value}`;
  return /\s/.test(term) ? `"${term}"` : term;
}
