// A task's logs and artifacts. The links are relative, and an image is only ever shown by <img>, which runs no script.

function fileAddress(task, file) {
  return task.folder + file.link;
}

function fileLink(task, file, text = file.name) {
  return el("a", { class: "name", href: fileAddress(task, file) }, breakable(text));
}

function partName(file) {
  return [file.part, file.name].filter(Boolean).join("/");
}

function picture(task, file, caption) {
  const href = fileAddress(task, file);
  const missing = () => el("span", { class: "quiet" }, "Cannot be shown. Is the run's folder beside this page?");
  const onerror = (event) => event.target.replaceWith(missing());
  const image = el("img", { loading: "lazy", alt: `${file.name} from ${task.cell.id}`, onerror, src: href });
  return el("figure", {}, el("a", { class: "frame", href }, image), el("figcaption", {}, caption));
}

function fileCaption(task, file, name = partName(file)) {
  return [fileLink(task, file, name), " ", el("span", { class: "quiet" }, fileSize(file.size))];
}

/** Those that are named after `test` come first. */
function artifactList(task, test) {
  const word = test?.id.split("[")[0].split("::").at(-1);
  const isNamed = (file) => Boolean(word) && file.name.includes(word);
  const files = artifactsOf(task).toSorted((one, other) => isNamed(other) - isNamed(one));
  const images = files.filter((file) => file.isImage);
  const others = files.filter((file) => !file.isImage);
  const drawImage = (file) => picture(task, file, fileCaption(task, file));
  return [
    images.length > 0 && list(`images ${task.suite}`, images, drawImage, { pageSize: 8, style: "gallery" }),
    others.length > 0 &&
      list(`files ${task.suite}`, others, (file) => el("p", {}, fileCaption(task, file)), { pageSize: 10 }),
    task.hasMoreFiles && remark("There are more files in ", el("a", { href: task.folder }, "the suite's folder"), "."),
  ];
}

/** The logs' ends, with links to the whole logs, to those of the services and to the suite's own reports. */
function logList(task, { isOpen = false, wanted = "" } = {}) {
  const first = task.logs.find((log) => wanted && mentions(texts[log.end], wanted)) ?? task.logs[0];
  const drawLog = (log) => {
    const name = `${task.suite}/${log.name}`;
    const draw = () => [
      log.isCut && remark("This is only its end."),
      texts[log.end] ? logBox(texts[log.end], wanted) : remark("It is empty, or is not in the run's folder."),
    ];
    const whole = el("a", { href: fileAddress(task, log) }, `Whole log (${fileSize(log.size)})`);
    return el("div", { class: "log" }, folded(`log ${name}`, name, draw, isOpen && log === first), whole);
  };
  const others = task.files.filter((file) => file.kind !== "artifacts");
  const drawFile = (file) =>
    el("p", {}, fileCaption(task, file, [file.part, file.kind, file.name].filter(Boolean).join("/")));
  return [
    list(`logs ${task.suite}`, task.logs, drawLog, { pageSize: wanted ? PAGE_SIZE : 8 }),
    others.length > 0 && list(`other files ${task.suite}`, others, drawFile, { pageSize: 5 }),
  ];
}

function filesOfTask(task, { test, ...options } = {}) {
  return [
    artifactsOf(task).length > 0 && [el("h4", {}, "Artifacts"), artifactList(task, test)],
    task.logs.length > 0 && [el("h4", {}, "Logs"), logList(task, options)],
  ];
}
