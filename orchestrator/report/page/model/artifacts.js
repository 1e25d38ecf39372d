// The artifacts that the page lists.

function artifactsOf(task) {
  return task.files.filter((file) => file.kind === "artifacts");
}

/** Returns each artifact's suite and name, with its copy in each cell. */
function artifactGroups(members = tasks) {
  const copies = members.flatMap((task) => artifactsOf(task).map((file) => ({ task, file })));
  const groups = groupBy(copies, ({ task, file }) => `${task.suite}\n${file.name}`);
  return [...groups.values()].map((group) => ({ suite: group[0].task.suite, name: group[0].file.name, copies: group }));
}
