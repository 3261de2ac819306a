
// The model chooser, and the live view of the chosen model from /metrics.
const percent = share => `${Math.round(100 * share)}%`;
const rates = Array(60).fill(0);
let latest = null; // the last reading of the count of tokens
let knowsModels = false;

async function listModels() {
  const {data} = await (await call("v1/models")).json();
  const names = data.filter(({task}) => (task ?? "generate") === "generate").map(({id}) => id);
  $("model").replaceChildren(...names.map(name => new Option(name, name, false, name === chosenModel)));
  if (!names.length) showError("None of this server's models generates text");
  knowsModels = true;
}

// A server with several models labels each sample with one.
function readSamples(text, model) {
  const unescape = value => value.replace(/\\(.)/g, (_, c) => c === "n" ? "\n" : c);
  const readLabels = (list = "") => Object.fromEntries(
    [...list.matchAll(/(\w+)="((?:\\.|[^"\\])*)"/g)].map(([, name, value]) => [name, unescape(value)]));
  return [...text.matchAll(/^tandem_(\w+)(\{.*\})? (\S+)$/gm)]
    .map(([, name, labels, value]) => ({...readLabels(labels), name, value: Number(value)}))
    .filter(sample => (sample.model ?? model) === model);
}

function showPool(pool, metric) {
  const [all, used, cached] = ["", "_in_use", "_cached"].map(what => metric(`kv_pages${what}`, pool));
  $(`${pool}-text`).textContent = all ? `${used} of ${all} pages` : "has no pool";
  $(`${pool}-used`).style.width = `${100 * used / (all || 1)}%`;
  $(`${pool}-cached`).style.width = `${100 * cached / (all || 1)}%`;
}

function showRate(tokens, model) {
  const now = {time: performance.now(), tokens, model};
  rates.shift();
  rates.push(latest?.model === model ? Math.max(0, 1000 * (tokens - latest.tokens) / (now.time - latest.time)) : 0);
  latest = now;
  const peak = Math.max(...rates, 1);
  $("rate").textContent = Math.round(rates.at(-1));
  $("history").setAttribute("points", rates.map((rate, i) => `${i},${20 - 20 * rate / peak}`).join(" "));
}

// Gives the status.
function showMetrics(text, model) {
  const samples = readSamples(text, model);
  const find = (name, pool) => samples.find(sample => sample.name === name && sample.pool === pool);
  const metric = (name, pool) => find(name, pool)?.value ?? 0;
  const device = find("info")?.device;
  showRate(metric("generated_tokens_total"), model);
  $("running").textContent = metric("requests_running");
  $("waiting").textContent = metric("requests_waiting");
  showPool("device", metric);
  showPool("host", metric);

  const onCpu = device === "cpu" ? 1 : metric("host_attention_ratio"), onGpu = device ? 1 - onCpu : 0;
  $("gpu-text").textContent = $("gpu-share").style.width = percent(onGpu);
  $("cpu-text").textContent = $("cpu-share").style.width = percent(onCpu);
  const steps = samples.filter(sample => sample.schedule && sample.value).map(({value, schedule}) => `${value} ${schedule}`);
  $("steps").textContent = steps.length ? `Steps: ${steps.join(", ")}` : "";
  if (metric("engine_failed")) throw new Error("The model has failed");
  if (!device && !model) return "Running";
  return metric("model_loaded") || !find("model_loaded") ? `Running on ${device}` : "Loads when it is asked";
}

async function watch() {
  try {
    await call("health");
    if (!knowsModels && $("key-row").hidden) await listModels().catch(() => {}); // it may need a key
    $("status").textContent = showMetrics(await (await call("metrics")).text(), $("model").value);
    $("status").className = "";
  } catch (error) {
    if (error instanceof TypeError) knowsModels = false; // it may come back with others
    $("status").textContent = explain(error);
    $("status").className = "bad";
  }
  setTimeout(watch, 1000);
}

$("key").onchange = () => listModels().catch(error => showError(explain(error)));
$("model").onchange = () => {
  chosenModel = $("model").value;
  save();
};
watch();
