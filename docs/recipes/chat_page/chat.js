// All text reaches the page through `textContent` or `append`, so markup in it stays text.
const [log, form, input, send, stop] = ["log", "form", "text", "send", "stop"].map((id) =>
  document.getElementById(id),
);
const NOTICES = {
  cancelled: "Stopped.",
  truncated: "The answer was cut short.",
  filtered: "The provider withheld the answer.",
  step_limit: "The answer took too many steps.",
  over_budget: "The answer ran out of budget.",
};

let token = null;
let answer = null; // the bubble of the turn that is streaming
const calls = new Map(); // the cards of the calls that have not ended, by id

function add(parent, tag, className, text = "") {
  const element = Object.assign(document.createElement(tag), { className, textContent: text });
  return parent.appendChild(element);
}

// Characters that hide or reorder text are spelled out, so that one sees what one approves.
function describe({ name, input }) {
  const spell = (found) => `\\u{${found.codePointAt(0).toString(16)}}`;
  return `${name} ${JSON.stringify(input)}`.replace(/\p{Cf}/gu, spell);
}

function update(id, state, status) {
  const card = calls.get(id);
  card.className = `call ${state}`;
  card.querySelector(".status").textContent = status;
  if (state === "ok" || state === "failure") calls.delete(id);
}

function ask(question) {
  update(question.call.id, "pending", "Waiting for your approval");
  const card = calls.get(question.call.id);
  card.querySelector("code").textContent = describe(question.call);
  const choices = add(card, "div", "choices");
  for (const [label, approved] of [["Approve", true], ["Deny", false]]) {
    add(choices, "button", approved ? "primary" : "", label).onclick = () => {
      update(question.call.id, "running", approved ? "Running" : "Denied");
      run("decide", { question_id: question.id, approved });
    };
  }
}

function show(record) {
  switch (record.type) {
    case "text_delta":
      (answer ??= add(log, "p", "assistant")).append(record.text);
      break;
    case "turn_reset":
      answer?.remove();
      answer = null;
      break;
    case "turn_complete":
      answer = null;
      for (const call of record.turn.message.parts.filter((part) => part.type === "tool_call")) {
        const card = add(log, "div", "call");
        add(card, "code", "", describe(call));
        add(card, "div", "status", "Running");
        calls.set(call.id, card);
      }
      break;
    case "tool_progress":
      if (typeof record.value === "string") update(record.call_id, "running", record.value);
      break;
    case "tool_output": {
      const { type, kind, call_id, value, reason } = record.result;
      const said = reason ?? (typeof value === "string" ? value : JSON.stringify(value));
      update(call_id, kind === "pending" ? kind : type, said);
    }
  }
}

async function post(path, body) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "content-type": "application/json", authorization: `Bearer ${token}` },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

// Shows each record, and gives the result. A stream that ends without one has failed.
async function follow(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    for (const record of lines.map((line) => JSON.parse(line))) {
      if (record.type === "result") return record;
      if (record.type === "error") throw new Error(`${record.message} (${record.kind})`);
      show(record);
    }
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
  throw new Error("The connection ended before the answer did.");
}

async function run(path, body) {
  let questions = [];
  send.disabled = true;
  for (const choices of log.querySelectorAll(".choices")) choices.remove();
  log.scrollTop = log.scrollHeight;
  try {
    token ??= (await (await post("new_session", {})).json()).token;
    const response = await post(path, body);
    stop.disabled = false;
    const result = await follow(response);
    questions = result.questions;
    if (result.outcome in NOTICES) add(log, "p", "notice", NOTICES[result.outcome]);
  } catch (error) {
    add(log, "p", "error", error.message);
  }
  answer?.classList.add("discarded"); // an unfinished turn is not part of the history
  answer = null;
  questions.forEach(ask);
  for (const id of calls.keys()) {
    if (!questions.some(({ call }) => call.id === id)) update(id, "failure", "Interrupted");
  }
  [send.disabled, stop.disabled] = [false, true];
  log.scrollTop = log.scrollHeight;
  input.focus();
}

form.onsubmit = (event) => {
  event.preventDefault();
  const text = input.value.trim();
  if (!text) return;
  input.value = "";
  for (const id of calls.keys()) update(id, "failure", "Not answered");
  add(log, "p", "user", text);
  run("say", { text });
};
stop.onclick = () => post("stop", {});
