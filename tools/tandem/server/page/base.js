
"use strict";
// What the other scripts share: making elements, and calling the server.
const $ = id => document.getElementById(id);

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {className, textContent: text}));
}

function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

const explain = error => error instanceof TypeError ? "The server cannot be reached" : error.message;

// A page that came over plain HTTP from another machine has no navigator.clipboard.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const field = add(document.body, "textarea", "unseen", text);
  field.select();
  const isCopied = document.execCommand("copy");
  field.remove();
  if (!isCopied) throw new Error("The browser refused to copy");
}

function addCopyButton(parent, label, text) {
  const button = add(parent, "button", "quiet", "Copy");
  button.setAttribute("aria-label", label);
  button.onclick = () => copy(text).then(() => {
    button.textContent = "Copied";
    setTimeout(() => { button.textContent = "Copy"; }, 1500);
  }, error => showError(error.message));
}

async function call(path, options = {}) {
  const key = $("key").value.trim();
  const response = await fetch(path, {...options, headers: key ? {Authorization: `Bearer ${key}`} : {}});
  if (response.status === 401) $("key-row").hidden = false;
  if (response.ok) return response;
  const fault = await response.json().catch(() => null); // a proxy's is not JSON
  throw new Error(fault?.error?.message ?? `The server answered ${response.status}`);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const {value, done} = await reader.read();
    if (done) throw new Error("The connection was lost");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter(text => text.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice(6));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
