// Draws the view that the address names, and keeps the two in step.

const VIEWS = new Map([
  ["", overview],
  ["tests", testsView],
  ["test", testView],
  ["cells", cellsView],
  ["cell", cellView],
  ["suite", suiteView],
  ["values", valuesView],
  ["value", valueView],
  ["artifacts", artifactsView],
  ["timeline", timelineView],
  ["search", searchView],
]);
const main = document.getElementById("view");
const searchField = document.getElementById("search");
const runTitle = document.title;

function notFound(what) {
  const link = el("a", { href: address("") }, "Go to the overview.");
  return [el("h2", {}, "Not in this run"), el("p", {}, `This run has no ${what}. `, link)];
}

function drawTabs(current) {
  const tabs = [
    ["", "Overview"],
    ["cells", "Cells"],
    ["tests", "Tests"],
    allSeries.length > 0 && ["values", "Values"],
    tasks.some((task) => artifactsOf(task).length) && ["artifacts", "Artifacts"],
    ["timeline", "Timeline"],
  ];
  const drawTab = ([view, label]) =>
    el("a", { href: address(view), "aria-current": view === current && "page" }, label);
  document.getElementById("tabs").replaceChildren(...tabs.filter(Boolean).map(drawTab));
}

function drawView() {
  const { view, parameters } = currentAddress();
  const query = view === "search" ? (parameters.q ?? "") : "";
  if (searchField.value !== query) searchField.value = query;
  drawTabs(view);
  main.replaceChildren(el("div", {}, VIEWS.has(view) ? VIEWS.get(view)(parameters) : notFound(`view ${view}`)));
  document.title = view ? `${main.querySelector("h2").textContent} · ${runTitle}` : runTitle;
  scrollToErrors(main);
  restorePosition(main);
}

/** Changes a choice within the view. That is a step in the history, and leaves one where one was. */
function changeParameters(changes) {
  const { view, parameters } = currentAddress();
  notePosition(main);
  history.pushState(null, "", address(view, { ...parameters, ...changes }));
  enterPlace({ ...structuredClone(place), boxes: [] });
  drawView();
}

/** A search is one step in the history, however many keys it takes. */
function followSearchField() {
  notePosition(main);
  const target = searchAddress(searchField.value);
  if (currentAddress().view === "search") history.replaceState(history.state, "", target);
  else history.pushState(null, "", target);
  enterPlace();
  Object.assign(place, { sections: {}, scroll: 0, boxes: [] });
  drawView();
}

addEventListener("hashchange", () => {
  notePosition(main);
  enterPlace();
  searchField.blur();
  drawView();
});
addEventListener("click", (event) => {
  // A link to where one is would replace the entry of the history, and its place with it.
  if (event.target.closest("a")?.href === location.href && !event.ctrlKey && !event.metaKey) event.preventDefault();
});
addEventListener("pagehide", () => {
  notePosition(main);
  storePlaces();
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== searchField && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    searchField.focus();
    searchField.select();
  }
});
searchField.addEventListener("input", followSearchField);

history.scrollRestoration = "manual";
enterPlace();
drawView();
