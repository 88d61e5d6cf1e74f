// Drives the real clients. Each line of input is the body of an async function; its value, or
// its error, is written as one line of JSON.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const { resolve } = createRequire(`${process.env.UAIFX_FRONT_ENDS}/`);
const client = await import(pathToFileURL(resolve(process.argv[2])));
const warnings = [];
console.warn = console.error = (...words) => warnings.push(words.join(" "));

// What `useChat` is, without React.
function newChat(api, { id = "c1", messages = [], ...options } = {}) {
  const state = {
    status: "ready",
    messages,
    snapshot: (value) => structuredClone(value),
    pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (at, message) => (state.messages = state.messages.with(at, structuredClone(message))),
  };
  const { headers, ...rest } = options;
  const transport = new client.DefaultChatTransport({ api, headers });
  const sendAutomaticallyWhen = client.lastAssistantMessageIsCompleteWithApprovalResponses;
  return new client.AbstractChat({ id, state, transport, sendAutomaticallyWhen, ...rest });
}

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 5));
}

const parts = (chat) => (chat.lastMessage?.parts ?? []).filter((part) => part.type !== "step-start");

// Answers the questions in order, and waits for the request that the client then sends.
async function decide(chat, ...decisions) {
  const asked = parts(chat).filter((part) => part.state === "approval-requested");
  for (const [at, approved] of decisions.entries()) {
    await chat.addToolApprovalResponse({ id: asked[at].approval.id, approved, reason: "Why." });
  }
  await until(() => chat.error || (chat.status === "ready" && !parts(chat).some(isAnswered)));
}

const isAnswered = (part) => part.state === "approval-responded";

Object.assign(globalThis, { client, warnings, newChat, until, parts, decide });
for await (const line of createInterface({ input: process.stdin })) {
  const run = new (async () => {}).constructor(JSON.parse(line));
  const reply = await run().then((value) => ({ value }), (error) => ({ error: error.stack }));
  process.stdout.write(`${JSON.stringify(reply)}\n`);
}
process.exit();
