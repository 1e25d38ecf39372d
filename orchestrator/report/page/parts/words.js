// Numbers and names in words.

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** Counts tests apart from what is none, such as a module that was not collected. */
function countedTests(members) {
  const kinds = [...groupBy(members, (test) => test.kind)];
  return kinds.map(([kind, group]) => counted(group.length, kind)).join(" and ") || "0 tests";
}

function duration(seconds) {
  const whole = Math.round(seconds);
  if (whole >= 3600) return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
  if (whole >= 60) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  return seconds > 0 && seconds < 0.1 ? `${Math.ceil(seconds * 1000)}ms` : `${Number(seconds.toFixed(1))}s`;
}

function fileSize(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 3);
  return `${Number((bytes / 1000 ** power).toFixed(1))} ${["B", "kB", "MB", "GB"][power]}`;
}

function firstLine(text) {
  return text.trim().split("\n", 1)[0];
}

/** Gives the version behind a floating value, if these cells agree on it. */
function valueText(axis, members) {
  const value = valueOn(axis, members[0]) || "(none)";
  const [resolved, ...others] = new Set(members.map((cell) => cell.axes.get(axis.name).resolved).filter(Boolean));
  return resolved && !others.length ? `${value} (${resolved})` : value;
}

function outcomeText(test, outcome) {
  return outcome === "failed" && test.kind === "module" ? "not collected" : outcome;
}
