// Results laid out over two axes, which the address chooses.

const MAX_TILE_CELLS = 6; // beyond these, a tile with several cells shows their counts until it is opened
const MAX_UNFOLDED_CELLS = 60;

/** Draws results, each with `cell`, `status`, `label` and `href`. */
function grid(results, parameters) {
  const { down, across } = pivot(parameters);
  if (!down) return badges(results.map((result) => badge(result.status, result.label, result.href)));
  const split = (axis, members) => {
    const groups = groupBy(members, (result) => valueOn(axis, result.cell));
    return axis.values.filter((value) => groups.has(value)).map((value) => groups.get(value));
  };
  const heading = (axis, members) =>
    valueText(
      axis,
      members.map((result) => result.cell),
    );
  const columns = across ? split(across, results) : [results];
  const drawRow = (row) => {
    const tiles = columns.map((column) => {
      const members = across
        ? row.filter((result) => valueOn(across, result.cell) === valueOn(across, column[0].cell))
        : row;
      const headings = new Map([[down, heading(down, row)]]);
      if (across) headings.set(across, heading(across, column));
      return tile(members, headings, results.length > MAX_UNFOLDED_CELLS ? 1 : MAX_TILE_CELLS);
    });
    return [heading(down, row), ...tiles];
  };
  const titles = columns.map((column) => (across ? `${across.name} ${heading(across, column)}` : "result"));
  const names = axes.map((axis) => axis.name);
  const choices = across && [choice("Down", "down", names, down.name), choice("Across", "across", names, across.name)];
  return [
    choices && el("p", { class: "choices" }, choices),
    el(
      "div",
      { id: "grid" },
      table("grid", [down.name, ...titles], split(down, results), drawRow, { style: "matrix" }),
    ),
  ];
}

/** By default Python goes across, if another axis can go down. Otherwise the axes with the most values do, but one
 * that some cells lack, such as a pin from `include`, comes after the others. */
function pivot(parameters) {
  const weight = ({ values }) => (values.length < 2 ? 0 : values.includes("") ? 1 : values.length);
  const ranked = axes.toSorted((one, other) => weight(other) - weight(one));
  const named = (name) => axes.find((axis) => axis.name === name);
  const python = variedAxes.length > 1 && variedAxes.find((axis) => /^python(-version)?$/.test(axis.name));
  const wanted = named(parameters.across) ?? python;
  const down = named(parameters.down) ?? ranked.find((axis) => axis !== wanted) ?? ranked[0];
  return { down, across: wanted && wanted !== down ? wanted : ranked.find((axis) => axis !== down) };
}

/** `headings` has what the tile's row and column say, by axis. */
function tile(members, headings, mostUnfolded) {
  const drawBadge = (result) => tileBadge(result, members, headings);
  if (members.length <= mostUnfolded) return badges(members.map(drawBadge));
  const key = `tile ${[...headings.values()].join(" ")}`;
  const sorted = members.toSorted(byStatus);
  const groups = [...groupBy(sorted, (result) => result.status)];
  const counts = badges(groups.map(([status, group]) => badge(status, `${group.length} ${status}`)));
  return folded(key, counts, () => list(key, sorted, drawBadge, { pageSize: 20, style: "badges" }));
}

/** A badge adds what its row and column do not say: the other axes, and its own version behind `latest`. */
function tileBadge({ cell, status, label, href }, members, headings) {
  const words = axes.map((axis) => {
    const { value, resolved } = cell.axes.get(axis.name);
    const text = valueText(axis, [cell]);
    if (headings.has(axis)) return resolved && headings.get(axis) !== text && `${axis.name} ${resolved}`;
    return value && (variedAxes.includes(axis) || resolved) && `${axis.name} ${text}`;
  });
  const isTwin = members.some((other) => other.cell !== cell && !axisDifferences(other.cell, cell).length);
  const rest = isTwin ? cell.id : words.filter(Boolean).join(", ");
  return badge(status, rest ? `${rest}: ${label}` : label, href, cell.id);
}
