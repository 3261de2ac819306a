
"use strict";
// Whatever comes from the model or the server goes in as text, never as markup.
const $ = id => document.getElementById(id);
const percent = share => `${Math.round(100 * share)}%`;

let messages = [];
let running = null; // the AbortController of the reply under way

async function call(path, options = {}) {
  const key = $("key").value.trim();
  const response = await fetch(path, {...options, headers: key ? {Authorization: `Bearer ${key}`} : {}});
  if (response.status === 401) $("key-row").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const {value, done} = await reader.read();
    if (done) throw new Error("The connection was lost.");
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

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {className, textContent: text}));
}

async function receive(bubble, content, asked) {
  const thoughts = bubble.insertBefore(document.createElement("details"), content);
  add(thoughts, "summary", "", "Reasoning");
  thoughts.hidden = true;
  const body = JSON.stringify({messages: asked, stream: true, stream_options: {include_usage: true}});
  const response = await call("v1/chat/completions", {method: "POST", body, signal: running.signal});
  for await (const {choices: [choice], usage} of chunks(response)) {
    const log = $("log"), follows = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    content.append(choice?.delta.content ?? "");
    if (choice?.delta.reasoning_content) {
      thoughts.hidden = false;
      thoughts.append(choice.delta.reasoning_content);
    }
    if (choice?.finish_reason === "length") add(bubble, "div", "note", "The context is full.");
    if (usage) {
      add(bubble, "div", "note", `${usage.completion_tokens} tokens, after a prompt of ` +
        `${usage.prompt_tokens} (${usage.prompt_tokens_details.cached_tokens} cached)`);
    }
    if (follows) log.scrollTop = log.scrollHeight;
  }
}

async function send(text) {
  const conversation = messages, question = {role: "user", content: text};
  const asked = add($("log"), "div", "user", text), bubble = add($("log"), "div", "assistant");
  const content = add(bubble, "div", "content");
  bubble.scrollIntoView({block: "nearest"});
  $("input").value = "";
  $("error").hidden = true;
  $("send").textContent = "Stop";
  running = new AbortController();
  try {
    await receive(bubble, content, [...conversation, question]);
  } catch (error) {
    $("error").textContent = error.message;
    $("error").hidden = error.name === "AbortError";
  }
  if (content.textContent) {
    conversation.push(question, {role: "assistant", content: content.textContent});
  } else { // the question goes back to be sent again
    asked.remove();
    bubble.remove();
    $("input").value ||= text;
  }
  $("send").textContent = "Send";
  running = null;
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
$("reset").onclick = () => {
  running?.abort();
  messages = [];
  $("log").replaceChildren();
  $("error").hidden = true;
};

// The live view.
const rates = Array(60).fill(0);
let latest = null;

function showPool(pool, metric) {
  const [all, used, cached] = ["", "_in_use", "_cached"].map(what => metric(`kv_pages${what}{pool="${pool}"}`));
  $(`${pool}-text`).textContent = all ? `${used} of ${all} pages` : "has no pool";
  $(`${pool}-used`).style.width = `${100 * used / (all || 1)}%`;
  $(`${pool}-cached`).style.width = `${100 * cached / (all || 1)}%`;
}

function showMetrics(text) {
  const values = new Map([...text.matchAll(/^tandem_(\S+) (\S+)$/gm)].map(([, name, value]) => [name, +value]));
  const metric = name => values.get(name) ?? 0;
  const device = text.match(/device="([^"]*)"/)[1];
  const now = {time: performance.now(), tokens: metric("generated_tokens_total")};
  rates.shift();
  rates.push(latest ? Math.max(0, 1000 * (now.tokens - latest.tokens) / (now.time - latest.time)) : 0);
  latest = now;
  const peak = Math.max(...rates, 1);
  $("rate").textContent = Math.round(rates.at(-1));
  $("history").setAttribute("points", rates.map((rate, i) => `${i},${20 - 20 * rate / peak}`).join(" "));
  $("running").textContent = metric("requests_running");
  $("waiting").textContent = metric("requests_waiting");
  showPool("device", metric);
  showPool("host", metric);

  const onCpu = device === "cpu" ? 1 : metric("host_attention_ratio");
  $("gpu-text").textContent = $("gpu-share").style.width = percent(1 - onCpu);
  $("cpu-text").textContent = $("cpu-share").style.width = percent(onCpu);
  const steps = [...text.matchAll(/schedule="(.*)"} ([1-9]\d*)/g)].map(([, name, count]) => `${count} ${name}`);
  $("steps").textContent = steps.length ? `Steps: ${steps.join(", ")}` : "";
  return device;
}

async function watch() {
  try {
    const device = showMetrics(await (await call("metrics")).text());
    await call("health");
    $("status").textContent = `Running on ${device}`;
    $("status").className = "";
    if (!$("model").textContent && $("key-row").hidden) await showModel();
  } catch (error) {
    $("status").textContent = error instanceof TypeError ? "The server cannot be reached" : error.message;
    $("status").className = "bad";
  }
  setTimeout(watch, 1000);
}

function showModel() {
  return call("v1/models").then(response => response.json())
    .then(list => { $("model").textContent = list.data[0].id; }, () => {});
}

$("key").onchange = showModel;
watch();
