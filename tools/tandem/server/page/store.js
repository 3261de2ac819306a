
// What the browser keeps over a reload, as docs/page.md specifies it. The API key is not part of it.
const STORE = "tandem-chat-v1";
const fields = [...$("settings").querySelectorAll("input")];

let messages = []; // pairs of user and assistant; a reply may have reasoning_content and a note
let chosenModel = "";
let unanswered = ""; // a question that was sent, until its reply has text

const readDraft = () => [unanswered, $("input").value].filter(Boolean).join("\n\n");

function save() {
  const settings = Object.fromEntries(fields.map(field => [field.name, field.value]));
  const kept = {version: 1, model: chosenModel, system: $("system").value, settings, messages, draft: readDraft()};
  try {
    localStorage.setItem(STORE, JSON.stringify(kept));
  } catch {
    showError("The browser cannot keep this conversation, so a reload will lose it");
  }
}

function readStore() {
  const isInTurn = (message, i) => message.role === (i % 2 ? "assistant" : "user") && typeof message.content === "string";
  try {
    const kept = JSON.parse(localStorage.getItem(STORE));
    return kept.messages.every(isInTurn) && kept.messages.length % 2 === 0 ? kept : {};
  } catch { // there is nothing, or it is not this page's
    return {};
  }
}

function load() {
  const kept = readStore();
  messages = kept.messages ?? [];
  chosenModel = kept.model ?? "";
  $("system").value = kept.system ?? "";
  $("input").value = kept.draft ?? "";
  for (const field of fields) field.value = kept.settings?.[field.name] ?? "";
}

// The fields of a request, but for those that are left to the model.
function readSettings() {
  const wrong = fields.find(field => !field.checkValidity());
  if (wrong) throw new Error(`${wrong.labels[0].textContent.trim()}: ${wrong.validationMessage}`);
  return Object.fromEntries(fields.filter(field => field.value).map(field => [field.name, field.valueAsNumber]));
}
