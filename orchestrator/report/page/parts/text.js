// Tracebacks, logs and commands.

const PYTEST_ERROR_LINE = /^E(\s|$)/;
const PYTHON_ERROR_LINE = /^[\w.]*(Error|Exception|Interrupt|Exit|Failure)\b|^Fatal Python error/;
const FAILING_SOURCE_LINE = /^>\s/;

function textBox(text, style = "") {
  return text && el("pre", { class: style, tabindex: 0 }, text);
}

function errorBox(text) {
  return textBox(text, "message");
}

/** Marks the lines that tell the error. It opens at the last of them, the exception that ended the test. */
function tracebackBox(text) {
  const lines = text.split("\n");
  const isError = (line = "") => PYTEST_ERROR_LINE.test(line) || PYTHON_ERROR_LINE.test(line);
  const start = lines.findLastIndex((line, number) => isError(line) && !isError(lines[number - 1]));
  const styleOf = (line) => (isError(line) && "error-line") || (FAILING_SOURCE_LINE.test(line) && "source-line");
  return markedBox(lines, styleOf, start);
}

/** Opens at the first line that has `wanted`, or else at the end. */
function logBox(text, wanted) {
  const lines = text.split("\n");
  const isWanted = (line) => Boolean(wanted) && line.toLowerCase().includes(wanted);
  const styleOf = (line) => (isWanted(line) && "found-line") || (PYTEST_ERROR_LINE.test(line) && "error-line");
  return markedBox(lines, styleOf, lines.findIndex(isWanted));
}

function markedBox(lines, styleOf, start) {
  const drawn = lines.map((line, number) => {
    const style = styleOf(line);
    return style ? el("span", { class: style, "data-start": number === start }, `${line}\n`) : `${line}\n`;
  });
  const box = el("pre", { class: "marked", tabindex: 0 }, drawn);
  box.normalize();
  return box;
}

/** Scrolls each marked box to where it opens, which can be done only once it is in the page. */
function scrollToErrors(parent) {
  for (const box of parent.querySelectorAll("pre.marked")) {
    const start = box.querySelector("[data-start]");
    box.scrollTop = start ? start.offsetTop - box.clientHeight / 2 : box.scrollHeight;
  }
}

function commandBox(label, command) {
  const code = el("code", {}, command);
  const button = el("button", { "aria-label": `Copy the command: ${label}` }, "Copy");
  button.addEventListener("click", async () => {
    const isCopied = await copy(code);
    button.textContent = isCopied ? "Copied" : "Selected";
    announce(isCopied ? "Copied" : "The command is selected. Copy it with the keyboard.");
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  return el("div", { class: "command" }, el("span", { class: "quiet" }, label), code, button);
}

/** Browsers offer no clipboard to a page that is served over plain HTTP, so there it copies a selection. */
async function copy(node) {
  try {
    await navigator.clipboard.writeText(node.textContent);
    return true;
  } catch {
    getSelection().selectAllChildren(node);
    return document.execCommand("copy");
  }
}
