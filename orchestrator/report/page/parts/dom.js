// Everything from a run reaches the page through these functions, which make text nodes and never parse markup.

/** Makes an element. An attribute such as `onclick` is a listener. Children that are false or empty are left out. */
function el(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice("on".length), value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  return appended(node, children);
}

function appended(node, children) {
  for (const child of [children].flat(Infinity)) {
    if (child) node.append(child);
  }
  return node;
}

/** Has a screen reader say something. */
function announce(text) {
  document.getElementById("announcement").textContent = text;
}
