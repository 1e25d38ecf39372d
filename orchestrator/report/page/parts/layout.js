// Sections, lists and tables. Each draws only what is seen, and remembers under its key how far it is open.

const PAGE_SIZE = 100;

function section(heading, ...children) {
  return el("section", {}, el("h3", {}, heading), children);
}

function remark(...children) {
  return el("p", { class: "quiet" }, children);
}

function facts(pairs) {
  const rows = pairs.filter(([, value]) => value).map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
  return rows.length > 0 && el("dl", {}, rows);
}

function folded(key, summary, draw, isOpenAtFirst = false) {
  const { sections } = place;
  const node = el("details", {}, el("summary", {}, summary));
  const fill = () => {
    if (!node.open || node.children.length > 1) return;
    node.append(el("div", {}, draw()));
    if (node.isConnected) scrollToErrors(node);
  };
  node.open = sections[`open ${key}`] ?? isOpenAtFirst;
  node.addEventListener("toggle", () => {
    sections[`open ${key}`] = node.open;
    fill();
  });
  fill();
  return node;
}

/** Draws the first items into `parent`, and returns the button that draws more. */
function paged(key, items, draw, parent, pageSize) {
  const { sections } = place;
  const button = el("button", { class: "more" });
  let shown = 0;
  const showUpTo = (end) => {
    appended(
      parent,
      items.slice(shown, end).map((item, offset) => draw(item, shown + offset)),
    );
    shown = sections[`shown ${key}`] = end;
    button.textContent = `Show more (${(items.length - shown).toLocaleString("en")} left)`;
    button.hidden = shown >= items.length;
  };
  button.addEventListener("click", () => {
    const drawn = parent.children.length;
    showUpTo(shown + Math.max(pageSize, Math.min(4 * shown, PAGE_SIZE)));
    const added = [...parent.children].slice(drawn);
    added.forEach(scrollToErrors);
    if (button.hidden) (added[0].querySelector("a, summary") ?? added[0]).focus({ preventScroll: true });
  });
  showUpTo(sections[`shown ${key}`] ?? pageSize);
  return !button.hidden && button;
}

function list(key, items, draw, { pageSize = PAGE_SIZE, style = "stack" } = {}) {
  const box = el("div", { class: style });
  return [box, paged(key, items, draw, box, pageSize)];
}

/** On a narrow screen, a table of the style `rows` puts the parts of each row under one another. */
function table(key, headings, items, drawRow, { pageSize = PAGE_SIZE, style = "rows" } = {}) {
  if (!items.length) return remark("None.");
  const head = el(
    "tr",
    {},
    headings.map((heading) => el("th", { scope: "col" }, heading)),
  );
  const body = el("tbody", {});
  const row = (item) => {
    const [first, ...rest] = drawRow(item);
    return el(
      "tr",
      {},
      el("th", { scope: "row" }, first),
      rest.map((content) => el("td", {}, content)),
    );
  };
  const button = paged(key, items, row, body, pageSize);
  return [el("div", { class: "scroll" }, el("table", { class: style }, el("thead", {}, head), body)), button];
}

/** A choice that is kept in the address. */
function choice(label, parameter, options, chosen) {
  const onchange = (event) => changeParameters({ [parameter]: event.target.value });
  const items = options.map((option) => el("option", { value: option, selected: option === chosen }, option));
  const id = `choice-${parameter}`;
  return el("span", { class: "choice" }, el("label", { for: id }, label), el("select", { id, onchange }, items));
}
