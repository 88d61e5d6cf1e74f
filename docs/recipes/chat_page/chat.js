// The page shows what the conversation's journal says, and nothing else. A button only asks the
// server for something; its effect appears when the records tell of it. That is why a reload, a
// lost reply and a second tab all end in the true state.
import { element, markdown } from "./markdown.js";

const [log, working, offline, refusal, form, input, send, stop, newChat] = [
  "log", "working", "offline", "refusal", "form", "text", "send", "stop", "new",
].map((id) => document.getElementById(id));

const SILENCE_MS = 12_000; // the server sends a heartbeat every 5 seconds
const POLL_MS = 2_000;
const CALL_ENDINGS = {
  denied: "You denied this. It did not run.",
  cancelled: "It did not run.",
  interrupted: "Interrupted. It may have had an effect.",
  timeout: "It took too long, and was stopped.",
  input_validation_error: "It did not run, because its arguments were wrong.",
  unknown_tool: "There is no such tool.",
};
const RUN_ENDINGS = {
  cancelled: "Stopped.",
  truncated: "The answer was cut short. Ask for the rest.",
  filtered: "The provider withheld the answer. Try other words.",
  step_limit: "This took too many steps. Press Retry to go on.",
  over_budget: "This used up its budget. Press Retry to go on.",
  no_answer: "The model gave no answer. Try other words.",
};
const ERRORS = {
  authentication: "The provider refused the API key. Start the service with the right one, then press Retry.",
  quota: "The provider's account has no credit. Add some, then press Retry.",
  not_found: "The provider has no such model. Start the service with another, then press Retry.",
  context_length: "This chat is too long for the model. Press New chat.",
  content_filter: "The provider refused this message. Press New chat.",
  rate_limit: "The provider is getting too many requests. Wait a moment, then press Retry.",
  crashed: "The service stopped during this answer. Press Retry to go on.",
};

const token = (localStorage.chat ??= crypto.randomUUID());
const headers = { authorization: `Bearer ${token}` };
const calls = new Map(); // the cards of the last turn's calls, by id
let cursor = null; // of the last record that is on the page
let running = false;
let posting = false;
let connected = true;
let unconfirmed = null; // a message that was sent, and is not known to have arrived
let answer = null; // the turn that is streaming
let wake = () => {};

function add(className, children) {
  return log.appendChild(element("div", { className }, children));
}

function button(label, className, path, body) {
  return element("button", { className, textContent: label, onclick: () => post(path, body) });
}

// Characters that hide or reorder text are spelled out, so that one sees what one approves.
function spelled(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return text.replace(/\p{Cf}/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
}

function describe({ name, input }) {
  const fields = Object.entries(typeof input === "string" ? { input } : input);
  const rows = fields.flatMap(([key, value]) => [
    element("dt", {}, [spelled(key)]),
    element("dd", {}, [spelled(value)]),
  ]);
  return element("div", {}, [element("strong", {}, [spelled(name)]), element("dl", {}, rows)]);
}

function update(id, state, status, ...choices) {
  const card = calls.get(id);
  card.className = `call ${state}`;
  card.lastChild.replaceChildren(element("span", { className: "status" }, [status]), ...choices);
}

function ask({ id, call }) {
  const decide = (approved) => ["decide", { question_id: id, approved }];
  calls.get(call.id).firstChild.replaceWith(describe(call));
  const choices = [button("Approve", "primary", ...decide(true)), button("Deny", "", ...decide(false))];
  update(call.id, "pending", "Waiting for your approval", ...choices);
}

function streaming() {
  return (answer ??= { bubble: add("assistant", []), text: "" });
}

function draw() {
  answer?.bubble.replaceChildren(markdown(answer.text));
}

function end({ type, outcome, kind, questions = [] }) {
  running = false;
  answer?.bubble.classList.add("discarded"); // an unfinished turn is not part of the history
  draw();
  answer = null;
  questions.forEach(ask);
  const failure = ERRORS[kind] ?? `The answer failed (${kind}). Press Retry to try again.`;
  const text = type === "error" ? failure : RUN_ENDINGS[outcome];
  if (!text) return;
  const line = add(type === "error" ? "error" : "notice", [text]);
  if (outcome === "cancelled" || text.includes("Retry")) line.append(button("Retry", "", "retry", {}));
}

function show(record) {
  switch (record.type) {
    case "run_started":
      running = true;
      for (const stale of log.querySelectorAll("button, .discarded, .error")) stale.remove();
      break;
    case "message_received": {
      const text = record.message.parts.map((part) => part.text ?? "").join("");
      add("user", [text]);
      if (text === unconfirmed && input.value === text) setDraft("");
      refusal.hidden = true;
      unconfirmed = null;
      break;
    }
    case "answer_received":
      refusal.hidden = true;
      break;
    case "text_delta":
      streaming().text += record.text;
      break;
    case "turn_reset":
      answer?.bubble.remove();
      answer = null;
      break;
    case "turn_complete": {
      const { parts } = record.turn.message;
      const text = parts.filter((part) => part.type === "text").map((part) => part.text).join("");
      if (text) streaming().text = text;
      draw();
      answer = null;
      for (const call of parts.filter((part) => part.type === "tool_call")) {
        calls.set(call.id, add("call", [describe(call), element("div", { className: "state" })]));
        update(call.id, "running", "Waiting to start");
      }
      break;
    }
    case "tool_started":
      update(record.call_id, "running", "Running");
      break;
    case "tool_progress":
      if (typeof record.value === "string") update(record.call_id, "running", record.value);
      break;
    case "tool_output": {
      const { type, kind, call_id, value } = record.result;
      if (type === "ok") update(call_id, "ok", value == null ? "Done" : spelled(value));
      else if (kind === "pending") update(call_id, "pending", "Waiting for your approval");
      else update(call_id, "failure", CALL_ENDINGS[kind] ?? "It failed.");
      break;
    }
    case "result":
    case "error":
      end(record);
  }
}

function refresh() {
  working.hidden = !(running || posting);
  offline.hidden = connected;
  stop.disabled = connected && !running; // a page that hears nothing cannot know that nothing runs
  send.disabled = running || posting;
  for (const choice of log.querySelectorAll("button")) choice.disabled = posting;
}

// Shows the records after `cursor`, until no run is writing any.
async function catchUp() {
  const connection = new AbortController();
  let watchdog;
  const heard = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => connection.abort(), SILENCE_MS);
  };
  heard();
  const after = cursor ? { "last-event-id": cursor } : {};
  const response = await fetch("events", { headers: { ...headers, ...after }, signal: connection.signal });
  if (response.status === 400) location.reload(); // the chat that the cursor was in is gone
  if (!response.ok) throw new Error(await response.text());
  connected = true;
  refresh();
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    heard();
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    // A record without a cursor is about this response, and not about the conversation.
    for (const record of lines.map((line) => JSON.parse(line)).filter((one) => one.cursor)) {
      cursor = record.cursor;
      show(record);
    }
    draw();
    refresh();
  }
}

async function follow() {
  for (;;) {
    const woken = new Promise((resolve) => (wake = resolve));
    await catchUp().catch(() => (connected = false));
    refresh();
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, POLL_MS))]);
  }
}

async function post(path, body) {
  const before = cursor;
  posting = refusal.hidden = true;
  refresh();
  let problem;
  try {
    const response = await fetch(path, {
      method: "POST",
      headers: { ...headers, "content-type": "application/json" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(SILENCE_MS),
    });
    if (response.status === 413) problem = "This message is too long. Shorten it to 256 KB.";
    else if (!response.ok) problem = await response.text();
  } catch {
    if (cursor === before) problem = "That may not have reached the server. If nothing happens, try again.";
  }
  Object.assign(refusal, { textContent: problem ?? "", hidden: !problem });
  posting = false;
  refresh();
  wake();
}

function setDraft(text) {
  sessionStorage.draft = input.value = text;
}

// The text stays in its box until the journal has it, so no failure can lose it.
form.onsubmit = (event) => {
  event.preventDefault();
  if (send.disabled || !input.value.trim()) return;
  unconfirmed = input.value;
  post("say", { text: input.value });
  document.querySelector("main").scrollTop = 0;
  input.focus();
};
input.oninput = () => (sessionStorage.draft = input.value);
input.onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) form.onsubmit(event);
};
stop.onclick = () => post("stop", {});
newChat.onclick = async () => {
  if (running) await post("stop", {});
  delete localStorage.chat;
  location.reload();
};
addEventListener("online", () => wake());

setDraft(sessionStorage.draft ?? "");
follow();
