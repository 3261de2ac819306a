
// The conversation. A turn joins `messages` with the first text of its reply, so one that fails or
// is stopped before that changes nothing.
const SAVE_EVERY_MS = 1000;

let running = null; // the AbortController of the reply under way

function addReplyView() {
  const view = add($("log"), "div", "assistant"), thoughts = add(view, "details");
  add(thoughts, "summary", "", "Reasoning");
  add(thoughts, "div", "plain");
  add(view, "div", "content");
  return view;
}

function showReply(view, reply) {
  const thoughts = view.querySelector("details");
  thoughts.hidden = !reply.reasoning_content;
  thoughts.lastChild.textContent = reply.reasoning_content ?? "";
  showMarkdown(view.querySelector(".content"), reply.content);
}

function addReplyFoot(view, reply) {
  const foot = add(view, "div", "row");
  addCopyButton(foot, "Copy the reply", reply.content);
  add(foot, "button", "quiet again", "Regenerate").onclick = regenerate;
  if (reply.note) add(foot, "span", "note", reply.note);
}

// Keeps the end in view, unless the reader has scrolled away from it.
function following(change) {
  const log = $("log"), follows = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
  change();
  if (follows) log.scrollTop = log.scrollHeight;
}

function showConversation() {
  $("log").replaceChildren();
  for (const message of messages) {
    if (message.role === "user") {
      add($("log"), "div", "user", message.content);
    } else {
      const view = addReplyView();
      showReply(view, message);
      addReplyFoot(view, message);
    }
  }
  $("log").scrollTop = $("log").scrollHeight;
}

function requestFor(conversation) {
  const system = $("system").value.trim() ? [{role: "system", content: $("system").value}] : [];
  return JSON.stringify({
    ...readSettings(),
    model: $("model").value || undefined,
    messages: [...system, ...conversation.map(({note, ...message}) => message)],
    stream: true,
    stream_options: {include_usage: true},
  });
}

function describeUsage({completion_tokens: tokens, prompt_tokens: prompt, prompt_tokens_details: details}, ms) {
  const rate = tokens > 1 && ms > 0 ? `, ${(1000 * (tokens - 1) / ms).toFixed(1)} tokens/s` : "";
  return `${tokens} tokens${rate}; prompt of ${prompt} (${details.cached_tokens} cached)`;
}

// Fills `reply`, and calls `onText` whenever it has grown.
async function receive(conversation, reply, onText) {
  const body = requestFor(conversation), limit = readSettings().max_tokens;
  const response = await call("v1/chat/completions", {method: "POST", body, signal: running.signal});
  let firstTime, isCut = false;
  for await (const {choices: [choice], usage} of chunks(response)) {
    const {content, reasoning_content: reasoning} = choice?.delta ?? {};
    reply.content += content ?? "";
    if (reasoning) reply.reasoning_content = (reply.reasoning_content ?? "") + reasoning;
    if (content || reasoning) {
      firstTime ??= performance.now();
      onText();
    }
    isCut ||= choice?.finish_reason === "length";
    if (!usage) continue;
    reply.note = describeUsage(usage, performance.now() - firstTime);
    if (isCut) reply.note += usage.completion_tokens === limit ? "; ended at max tokens" : "; the context is full";
  }
}

function setRunning(controller) {
  running = controller;
  $("send").textContent = running ? "Stop" : "Send";
  $("reset").disabled = Boolean(running);
  $("log").setAttribute("aria-busy", Boolean(running));
}

// Answers the question that ends `conversation`, which the log already shows. If no text comes,
// the log goes back to what it was.
async function answer(conversation) {
  const reply = {role: "assistant", content: "", note: "Stopped"}, view = addReplyView();
  let frame = 0, savedTime = -Infinity;
  showReply(view, reply);
  $("log").scrollTop = $("log").scrollHeight;
  showError("");
  setRunning(new AbortController());
  try {
    await receive(conversation, reply, () => {
      messages = [...conversation, reply];
      unanswered = "";
      frame ||= requestAnimationFrame(() => { frame = 0; following(() => showReply(view, reply)); });
      if (performance.now() - savedTime < SAVE_EVERY_MS) return;
      savedTime = performance.now();
      save();
    });
    if (messages.at(-1) !== reply) showError("The model ended without a reply");
  } catch (error) {
    if (error.name !== "AbortError") showError(explain(error));
  }
  cancelAnimationFrame(frame);
  setRunning(null);
  if (messages.at(-1) === reply) following(() => { showReply(view, reply); addReplyFoot(view, reply); });
  else showConversation();
  save();
}

async function send(text) {
  unanswered = text;
  $("input").value = "";
  fitInput();
  add($("log"), "div", "user", text);
  await answer([...messages, {role: "user", content: text}]);
  if (!unanswered) return;
  $("input").value = readDraft(); // to be sent again
  unanswered = "";
  fitInput();
}

function regenerate() {
  $("log").lastChild.remove();
  answer(messages.slice(0, -1));
}

function fitInput() {
  $("input").style.height = "auto";
  $("input").style.height = `${$("input").scrollHeight + 2}px`;
}

$("form").onsubmit = event => {
  event.preventDefault();
  if (running) running.abort();
  else if ($("input").value.trim()) send($("input").value);
};
$("input").onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) $("form").requestSubmit();
};
$("input").oninput = fitInput;
$("input").onchange = $("settings").oninput = save;
$("reset").onclick = () => {
  messages = [];
  showConversation();
  showError("");
  save();
  showPanel(false);
  $("input").focus();
};

// On a narrow screen the side panel takes the conversation's place.
function showPanel(isShown) {
  document.body.classList.toggle("shows-panel", isShown);
  $("panel").setAttribute("aria-expanded", isShown);
}
$("panel").onclick = () => showPanel(!document.body.classList.contains("shows-panel"));

// Tabs share one conversation, so each follows the others, and none writes an old one over it.
window.onstorage = event => {
  if (event.key !== STORE || running) return;
  const draft = $("input").value;
  load();
  $("input").value = draft;
  showConversation();
};
window.onpagehide = () => { if (running || $("input").value) save(); };

load();
showConversation();
fitInput();
