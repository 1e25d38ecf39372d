// A set of cells is a BigInt with one bit for each cell.

function setOf(members) {
  return members.reduce((set, cell) => set | cell.bit, 0n);
}

function unionOf(sets) {
  return sets.reduce((union, set) => union | set, 0n);
}

function cellsIn(set) {
  return cells.filter((cell) => set & cell.bit);
}

function firstCellIn(set) {
  return cells.find((cell) => set & cell.bit);
}

function sizeOf(set) {
  return set.toString(2).replaceAll("0", "").length;
}

/** Returns a Map from each key to the items that have it, in the order in which the keys first appear. */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function sumOf(numbers) {
  return numbers.reduce((sum, number) => sum + number, 0);
}
