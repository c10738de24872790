// The dashboard polls v1/stats and keeps its own history. Whatever comes from the server enters the page as a text node.
"use strict";

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const SPANS = [30, 60, 120, 300]; // seconds that a plot covers; it widens as the history grows
const DEAD_SHOWN = 20;
const DEAD_REFRESH_MS = 10000;
const ERROR_SHOWN = 400;

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Figures

const count = (n) => n.toLocaleString("en");
const compact = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const percent = (share) => `${Math.round(100 * share)}%`;

function duration(seconds) {
  if (seconds === 0) return "0";
  const units = [[3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [size, unit] = units.find(([least]) => seconds >= least) ?? units.at(-1);
  return `${Number((seconds / size).toPrecision(2))} ${unit}`;
}

// Of the times counted between two readings, in seconds. Bucket i ends at 2^i microseconds.
function quantile(q, now, before) {
  const counts = now.buckets.map((n, i) => Math.max(0, n - before.buckets[i]));
  let rank = q * counts.reduce((a, b) => a + b);
  for (const [i, n] of counts.entries()) {
    if (n > 0 && rank <= n) return (i === 0 ? rank / n : 2 ** (i - 1) * (1 + rank / n)) / 1e6;
    rank -= n;
  }
  return null;
}

// A counter that falls has been reset.
const rate = (name, now, before, seconds) => Math.max(0, now[name] - before[name]) / seconds;

function measure(now, before) {
  const seconds = now.time - before.time;
  return {
    time: now.time,
    accepted: rate("accepted", now, before, seconds),
    done: rate("done", now, before, seconds),
    busy: rate("rejected", now, before, seconds),
    permits: now.cap > 0 ? now.in_flight / now.cap : 1,
    memory: now.memory_used / now.memory,
    waiting: quantile(0.99, now.waiting_time, before.waiting_time),
    running: quantile(0.99, now.running_time, before.running_time),
  };
}

// Plots

const PLOTS = {
  rate: { series: { accepted: "blue", done: "green", busy: "red" }, format: compact, leastTop: 2 },
  fill: { series: { permits: "blue", memory: "green" }, format: percent, leastTop: 1 },
  latency: { series: { waiting: "blue", running: "green" }, format: duration, leastTop: 1e-4 },
};

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value * (1 - 1e-9));
}

function drawPlot(id, samples) {
  const { series, format, leastTop } = PLOTS[id];
  const svg = byId(id).querySelector("svg");
  const [left, right, top, bottom] = [50, svg.clientWidth - 2, 12, svg.clientHeight - 18];
  const last = samples.at(-1);
  const span = SPANS.find((seconds) => seconds >= last.time - samples[0].time) ?? SPANS.at(-1);
  const most = roundUp(Math.max(leastTop, ...samples.flatMap((s) => Object.keys(series).map((name) => s[name] ?? 0))));
  const x = (time) => (right - ((last.time - time) / span) * (right - left)).toFixed(1);
  const y = (value) => (bottom - (value / most) * (bottom - top)).toFixed(1);
  const label = (text, at, level, anchor) => shape("text", { x: at, y: level, "text-anchor": anchor }, text);

  // A line breaks where there was nothing to measure. "h0" makes a lone point a dot.
  const line = (name) =>
    samples.map((s, i) => {
      if (s[name] == null) return "";
      return `${samples[i - 1]?.[name] == null ? "M" : "L"}${x(s.time)} ${y(s[name])}h0`;
    }).join("");

  svg.replaceChildren(
    ...[0, most / 2, most].flatMap((value) => [
      shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      label(format(value), left - 6, Number(y(value)) + 4, "end"),
    ]),
    label(`${duration(span)} ago`, left, bottom + 15, "start"),
    label("now", right, bottom + 15, "end"),
    ...Object.entries(series).map(([name, colour]) => shape("path", { class: colour, d: line(name) })),
  );
  byId(id).querySelector("p").replaceChildren(
    ...Object.entries(series).map(([name, colour]) =>
      element("span", colour, `${name} `, element("b", "", last[name] == null ? "–" : format(last[name])))),
  );
}

// Tables

// Each column is [heading, class, what it shows of a row].
function drawTable(id, note, columns, rows) {
  const row = (tag, content) => element("tr", "", ...columns.map((column) => element(tag, column[1], content(column))));
  const table = element("table", "");
  if (rows.length > 0) {
    table.append(row("th", ([heading]) => heading), ...rows.map((item) => row("td", ([, , show]) => show(item))));
  }
  byId(id).querySelector("small").textContent = note;
  // Replacing a table that has not changed would drop the reader's selection.
  const shown = byId(id).querySelector("table");
  if (!shown.isEqualNode(table)) shown.replaceWith(table);
}

function queueState(queue) {
  const [colour, word] =
    queue.paused ? ["red", "paused"]
    : queue.workers === 0 && queue.queued > 0 ? ["red", "no worker"]
    : queue.in_flight > 0 || queue.pace > 0 ? ["green", "active"]
    : ["", "idle"];
  return element("span", colour, queue.durable ? `${word}, durable` : word);
}

function drawQueues(now, before) {
  const earlier = new Map(Object.entries(before.queues));
  const queues = Object.entries(now.queues).map(([name, queue]) => ({
    ...queue,
    name,
    pace: now === before || !earlier.has(name) ? 0 : rate("done", queue, earlier.get(name), now.time - before.time),
  }));
  const counted = (heading, name) => [heading, "number", (queue) => count(queue[name])];
  drawTable("queues", queues.length ? `${count(now.in_flight)} of ${count(now.cap)} permits held` : "none yet", [
    ["queue", "", (queue) => queue.name],
    ["state", "", queueState],
    counted("workers", "workers"),
    counted("queued", "queued"),
    counted("running", "running"),
    counted("retrying", "retrying"),
    counted("delayed", "delayed"),
    ["oldest", "number", (queue) => duration(queue.oldest_ready_seconds)],
    ["done/s", "number", (queue) => compact(queue.pace)],
    counted("done", "done"),
    counted("busy", "rejected"),
    counted("dead", "dead_letters"),
  ], queues);
}

function drawWorkers({ workers }) {
  drawTable("workers", workers.length ? count(workers.length) : "none; start one with weir work", [
    ["name", "", (worker) => worker.name],
    ["queues", "", (worker) => worker.queues.join(", ")],
    ["pid", "number", (worker) => String(worker.pid)],
    ["running", "number", (worker) => `${count(worker.running)} of ${count(worker.concurrency)}`],
    ["coroutines", "number", (worker) => count(worker.coroutines)],
  ], workers);
}

function drawDead(note, jobs) {
  const cut = (text) => (text.length > ERROR_SHOWN ? `${text.slice(0, ERROR_SHOWN)}…` : text);
  const payload = ({ preview, size }) =>
    preview === undefined ? `${count(size)} bytes, not text`
    : new Blob([preview]).size < size ? `${preview}…`
    : preview;
  drawTable("dead", note, [
    ["id", "", (job) => job.id],
    ["queue", "", (job) => job.queue],
    ["ended", "", (job) => (job.ended ? new Date(job.ended).toLocaleString() : "")],
    ["attempts", "number", (job) => count(job.attempts)],
    ["error", "bytes", (job) => cut(job.error ?? "").trimEnd()],
    ["payload", "bytes", payload],
  ], jobs);
}

// Polling

let samples = [];
let previous = null;
let deadSeen = { mark: null, time: 0 };

async function get(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.message), { status: response.status });
  return body;
}

function setStatus(colour, text) {
  byId("status").className = colour;
  byId("status").textContent = text;
}

// The list costs brokerd a query, so it is fetched when the counts change, and otherwise seldom.
async function refreshDead(stats) {
  const mark = `${stats.dead} ${stats.dead_letters} ${stats.broker_up}`;
  if (mark === deadSeen.mark && performance.now() < deadSeen.time + DEAD_REFRESH_MS) return;
  deadSeen = { mark, time: performance.now() };
  const total = count(stats.dead_letters);
  if (stats.dead_letters === 0) return drawDead("none", []);
  if (!stats.broker_up) return drawDead(`${total}, to be listed once brokerd is back`, []);
  try {
    const { jobs, more } = await get(`v1/dead?limit=${DEAD_SHOWN}`);
    drawDead(more ? `${jobs.length} of ${total}; weir dead list shows them all` : total, jobs);
  } catch (error) {
    drawDead(`${total}, which cannot be listed: ${error.message}`, []);
  }
}

function show(stats) {
  byId("login").hidden = true;
  byId("view").hidden = false;
  byId("view").className = "";
  byId("identity").textContent = stats.identity;
  if (!stats.broker_up) setStatus("red", "brokerd is down: retries and timers wait for it");
  else if (stats.stopping) setStatus("red", "brokerd is stopping");
  else setStatus("green", "brokerd is up");

  samples = samples.filter(({ time }) => stats.time - time <= SPANS.at(-1));
  samples.push(previous?.identity === stats.identity ? measure(stats, previous) : { time: stats.time });
  for (const id of Object.keys(PLOTS)) drawPlot(id, samples);
  drawQueues(stats, previous ?? stats);
  drawWorkers(stats);
  refreshDead(stats);
  previous = stats;
}

function showFailure(error) {
  previous = null;
  byId("view").className = "stale";
  byId("login").hidden = error.status !== 401;
  if (error.status === 401) setStatus("red", sessionStorage.getItem("token") ? "wrong token" : "token needed");
  else setStatus("red", error.status ? error.message : "weir-http does not answer");
}

async function poll() {
  try {
    show({ ...(await get("v1/stats")), time: performance.now() / 1000 });
  } catch (error) {
    showFailure(error);
  }
  setTimeout(poll, POLL_MS);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header cannot carry anything but ASCII, and no token has anything else.
  sessionStorage.setItem("token", byId("token").value.trim().replace(/[^!-~]/g, "?"));
  byId("token").value = "";
  setStatus("", "connecting");
});

poll();
