// All artifacts by name, and one artifact side by side across the cells.

function artifactsView({ suite, name }) {
  const groups = artifactGroups();
  const isCut = tasks.some((task) => task.hasMoreFiles);
  if (name === undefined) {
    return [
      el("h2", {}, counted(groups.length, "artifact")),
      isCut && remark("Some suites kept more files than the page lists. Each links to its folder."),
      artifactTable(groups),
    ];
  }
  const group = groups.find((candidate) => candidate.suite === suite && candidate.name === name);
  if (!group) return notFound(`artifact ${name} in suite ${suite}`);
  const { isImage } = group.copies[0].file;
  const drawCopy = ({ task, file }) => {
    const source = badge(task.status, task.cell.id, suiteAddress(suite, task.cell), task.label);
    const caption = [source, " ", fileCaption(task, file)];
    return isImage ? picture(task, file, caption) : el("p", {}, caption);
  };
  return [
    el("h2", { class: "name" }, breakable(name)),
    facts([["Suite", suiteLink(suite)]]),
    list("copies", group.copies, drawCopy, { pageSize: 24, style: isImage ? "gallery" : "stack" }),
  ];
}

function artifactTable(groups) {
  const drawRow = ({ suite, name, copies }) => [
    el("a", { class: "name", href: address("artifacts", { suite, name }) }, breakable(name)),
    suiteLink(suite),
    counted(new Set(copies.map(({ task }) => task)).size, "cell"),
  ];
  return table("artifacts", ["Name", "Suite", "Kept by"], groups, drawRow);
}
