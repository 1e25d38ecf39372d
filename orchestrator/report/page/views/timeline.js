// When each cell was locked and built, and when each task waited and ran. Then the tests that took longest.

const SPAN_KINDS = ["lock", "build", "wait", "run"];
const LONGEST_PAUSE_SECONDS = 60;

function timelineView({ order }) {
  const rows = timelineRows();
  const spans = rows.flatMap((row) => row.spans);
  const slowest = tests
    .filter((test) => test.seconds && test.kind === "test")
    .sort((one, other) => other.seconds - one.seconds);
  return [
    el("h2", {}, "Timeline"),
    spans.length ? timelineChart(rows, spans, order) : remark("This run recorded no times."),
    slowest.length > 0 && section("Slowest tests", slowestTests(slowest)),
  ];
}

/** A row for each task. A cell's lock and build go into the row of its first task, or a row of their own. */
function timelineRows() {
  const read = (spans) => spans.map(([kind, start, end]) => ({ kind, start, end, seconds: Math.max(end - start, 0) }));
  return cells.flatMap((cell) => {
    const parts = cell.tasks.flatMap((task) => task.parts.map((part) => ({ task, ...part })));
    const [first = { status: cell.status, spans: [] }, ...rest] = parts;
    const rows = [{ ...first, spans: [...cell.spans, ...first.spans] }, ...rest];
    return rows.filter((row) => row.spans.length).map((row) => ({ ...row, cell, spans: read(row.spans) }));
  });
}

/** Returns the clock of the chart, which stops for long pauses, such as the one before a run was resumed. */
function timelineClock(spans) {
  const sorted = spans.toSorted((one, other) => one.start - other.start);
  const pauses = [];
  let end = sorted[0].start;
  for (const span of sorted) {
    if (span.start - end > LONGEST_PAUSE_SECONDS) pauses.push({ end: span.start, seconds: span.start - end });
    end = Math.max(end, span.end);
  }
  const pausedBefore = (time) => sumOf(pauses.filter((pause) => pause.end <= time).map((pause) => pause.seconds));
  const elapsed = (time) => time - sorted[0].start - pausedBefore(time);
  return { elapsed, length: Math.max(elapsed(end), 0.01), paused: pausedBefore(end) };
}

function secondsOf(spans, kind) {
  return sumOf(spans.filter((span) => span.kind === kind).map((span) => span.seconds));
}

function timelineChart(rows, spans, order) {
  const clock = timelineClock(spans);
  const percent = (seconds) => `${(100 * seconds) / clock.length}%`;
  const words = (span) => `${span.kind} ${duration(span.seconds)}`;
  const drawSpan = (span) => {
    const style = `left: ${percent(clock.elapsed(span.start))}; width: ${percent(span.seconds)}`;
    return el("span", { class: `span ${span.kind}`, style, title: words(span) });
  };
  const drawRow = ({ cell, task, name, status, spans: own }) => {
    const mark = el("span", { class: "mark", role: "img", "aria-label": status }, MARKS[status]);
    const links = [cellLink(cell), task && [" ", el("a", { href: suiteAddress(task.suite, cell) }, name)]];
    return el(
      "div",
      { class: `lane ${status}` },
      el("div", {}, mark, " ", links),
      el("div", { class: "track" }, own.map(drawSpan)),
      el("div", { class: "quiet times" }, own.map(words).join(", ")),
    );
  };
  const drawTick = (seconds) => el("span", { style: `left: ${percent(seconds)}` }, duration(seconds));
  const drawTotal = (kind) =>
    el("span", {}, el("span", { class: `span ${kind}` }), `${kind} ${duration(secondsOf(spans, kind))}`);
  const longestFirst = (one, other) => secondsOf(other.spans, "run") - secondsOf(one.spans, "run");
  return [
    el(
      "p",
      {},
      el("b", {}, duration(clock.length)),
      " from start to end",
      clock.paused > 0 && `, without ${duration(clock.paused)} in which nothing ran`,
      ". Added up over all cells:",
    ),
    el("p", { class: "key" }, SPAN_KINDS.filter((kind) => spans.some((span) => span.kind === kind)).map(drawTotal)),
    rows.length > 1 && el("p", { class: "choices" }, choice("Order", "order", ["cell", "longest"], order)),
    el(
      "div",
      { class: "lane ruler" },
      el("div", {}),
      el("div", { class: "ticks" }, timeTicks(clock.length).map(drawTick)),
    ),
    list("lanes", order === "longest" ? rows.toSorted(longestFirst) : rows, drawRow, { pageSize: 30, style: "lanes" }),
  ];
}

/** Returns up to five round times from 0, and none so close to the end that its label would not fit. */
function timeTicks(length) {
  const steps = [0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
  const step = steps.find((candidate) => length / candidate <= 5) ?? 3600 * Math.ceil(length / 5 / 3600);
  return [0, 1, 2, 3, 4].map((number) => number * step).filter((seconds) => seconds <= 0.85 * length);
}

function slowestTests(slowest) {
  const drawRow = (test) => [
    testLink(test),
    duration(test.seconds),
    cellLink(test.slowestCell, testAddress(test, test.slowestCell)),
  ];
  return [
    !data.hasAllTimes && remark("In a run of this size, these are from the longest tasks and those with a failure."),
    table("slowest", ["Name", "Longest", "In cell"], slowest, drawRow, { pageSize: 10 }),
  ];
}
