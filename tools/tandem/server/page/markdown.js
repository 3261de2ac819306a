
// Replies as Markdown, by marked and highlight.js. Without those they are plain text.
//
// A model's text never runs as HTML. marked is told to take tags for text. What the libraries write
// is then parsed in a document where nothing runs or loads, and only the elements below are built
// anew from it, with no attribute that has not been checked. The page's policy is a third guard.
const SHOWN_TAGS = new Set(
  "p br hr h1 h2 h3 h4 h5 h6 em strong del code blockquote ul ol li table thead tbody tr th td".split(" "));
const MAX_HIGHLIGHTED = 50000; // characters of one block

window.marked?.use({breaks: true, headerIds: false, mangle: false, tokenizer: {html() {}, tag() {}}});
window.hljs?.configure({hideUpgradeWarningAcceptNoSupportOrSecurityUpdates: true});
$("no-markdown").hidden = Boolean(window.marked);

const parseInert = html => new DOMParser().parseFromString(`<body>${html}`, "text/html").body;

function addLink(parent, address) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return add(parent, "span");
  return Object.assign(add(parent, "a"), {href: address, title: address, target: "_blank", rel: "noreferrer"});
}

function addCode(parent, source) {
  const text = source.textContent.replace(/\n$/, "");
  const language = source.querySelector("code").className.replace("language-", "");
  const block = add(parent, "div", "code"), bar = add(block, "div", "row");
  add(bar, "span", "", language);
  addCopyButton(bar, "Copy the code", text);
  const code = add(add(block, "pre"), "code");
  if (text.length <= MAX_HIGHLIGHTED && window.hljs?.getLanguage(language))
    rebuild(code, parseInert(hljs.highlight(language, text, true).value));
  else
    code.textContent = text;
}

function rebuild(parent, source) {
  for (const node of source.childNodes) {
    const tag = node.localName;
    if (!tag) {
      parent.append(node.textContent);
    } else if (SHOWN_TAGS.has(tag)) {
      const element = add(parent, tag);
      if (tag === "ol") element.start = node.start;
      if (["center", "right"].includes(node.align)) element.className = node.align;
      rebuild(element, node);
    } else if (tag === "span") {
      rebuild(add(parent, "span", node.className.match(/^hljs-[\w-]+/)?.[0]), node);
    } else if (tag === "pre") {
      addCode(parent, node);
    } else if (tag === "a") {
      rebuild(addLink(parent, node.getAttribute("href")), node);
    } else if (tag === "img") { // loading it would tell a stranger what its address holds
      addLink(parent, node.getAttribute("src")).append(node.alt || node.getAttribute("src"));
    } else if (tag === "input") {
      parent.append(node.checked ? "☑" : "☐");
    } else {
      parent.append(node.textContent);
    }
  }
}

// marked needs a line end to see code whose fence is still open, and turns tabs into spaces, which
// would spoil a Makefile that is copied. So a noncharacter stands in for those of fenced code.
const TAB = "\uFDD0";
const prepare = text => `${text}\n`.replace(/^ *```[^]*?(^ *```|$(?![^]))/gm, code => code.replaceAll("\t", TAB));

// While a reply grows, only the blocks that have changed are built again.
function showBlocks(element, text) {
  const tokens = marked.lexer(prepare(text)), blocks = tokens.filter(block => block.type !== "space");
  const definitions = JSON.stringify(tokens.links), sourceOf = block => block.raw + definitions;
  let kept = 0;
  while (kept < blocks.length && element.children[kept]?.source === sourceOf(blocks[kept])) kept++;
  while (element.children.length > kept) element.lastChild.remove();
  for (const block of blocks.slice(kept)) {
    const html = marked.parser([block]).replaceAll(TAB, "\t");
    rebuild(Object.assign(add(element, "div"), {source: sourceOf(block)}), parseInert(html));
  }
}

function showMarkdown(element, text) {
  try {
    showBlocks(element, text);
  } catch { // there is no marked, or the text nests too deeply for it
    element.replaceChildren();
    add(element, "div", "plain", text);
  }
}
