"""The real npm clients, `ai` 6 and 7 and `@ag-ui/client`, against FastAPI on uvicorn."""

from contextlib import asynccontextmanager

import pytest
from starlette.applications import Starlette
from starlette.routing import Route

from tests.integrations.asgi.shop import open_shop
from tests.support.chat import calls, delta, says
from tests.support.runs import results
from tests.support.servers import DROP, socket_server
from tests.support.web import front_end, hosting
from uaifx import Client, RateLimitError, Reasoning, Turn, agent, assistant, tool_call
from uaifx.encoding import Show
from uaifx.integrations.asgi import RunResponse
from uaifx.llm import Citation, Image, Text

pytestmark = pytest.mark.real_server

AI_SDKS = pytest.mark.parametrize("package", ["ai", "ai6"])
WAIT = Turn(assistant(Reasoning("Hm."), "One moment.", tool_call("1", "wait")), "tool_calls")
# Every call has the same id, as some servers give them.
TWO_REFUNDS = [
    [tool_call("0", "refund", {"order": 1}), tool_call("1", "clerk", {"prompt": "Refund 2."})],
    tool_call("0", "refund", {"order": 2}),
    "Refunded.",
    "All done.",
]
SUMMARY = "(part) => [part.type, part.text ?? part.data?.value ?? part.state].join(': ')"
AG_UI = """
    globalThis.newAgent = () => new client.HttpAgent({ url: `${url}/ag-ui`, threadId: "c1" });
    globalThis.agent = newAgent();
    globalThis.say = (content, subscriber) => {
        agent.addMessage({ id: content, role: "user", content });
        return agent.runAgent({}, subscriber);
    };
    globalThis.seen = (agent) => agent.messages.map((one) => {
        const calls = (one.toolCalls ?? []).map(({ function: f }) => f.name + f.arguments);
        const words = [`${one.role}:`, one.content?.value ?? one.content, ...calls];
        return words.filter(Boolean).join(" ");
    });
"""


def prelude(package):
    if package == "@ag-ui/client":
        return AG_UI
    return f"""
        globalThis.chat = newChat(`${{url}}/ai-sdk`);
        globalThis.seen = (chat) => parts(chat).map({SUMMARY});
        globalThis.reloaded = async () => {{
            const messages = await (await fetch(`${{url}}/ai-sdk/c1/messages`)).json();
            await client.validateUIMessages({{ messages }});
            return newChat(`${{url}}/ai-sdk`, {{ messages }});
        }};
    """


@asynccontextmanager
async def browsing(package, http):
    async with front_end(package) as js:
        await js(f"globalThis.url = {str(http.base_url)!r}; {prelude(package)}")
        yield js
        assert await js("return warnings") == []


@asynccontextmanager
async def shopping(package, folder, *replies, **options):
    async with (
        open_shop(folder, *replies, server="uvloop", **options) as shop,
        browsing(package, shop.http) as js,
    ):
        yield shop, js


@AI_SDKS
async def test_ai_sdk_shows_text_calls_and_progress_and_resumes(tmp_path, package):
    show = Show(reasoning=True, results=True)
    async with shopping(package, tmp_path, WAIT, "Done.", "Again.", show=show) as (shop, js):
        waiting = ["reasoning: Hm.", "text: One moment.", "tool-wait: input-available"]
        assert await js("""
            await chat.resumeStream();
            chat.sendMessage({ text: "Hi" });
            await until(() => seen(chat).length === 4);
            await chat.stop();
            globalThis.second = await reloaded();
            globalThis.resuming = Promise.all([chat.resumeStream(), second.resumeStream()]);
            await until(() => seen(second).length === 4);
            return seen(second);
        """) == [*waiting, "data-progress: waiting"]
        shop.is_open = True
        first, second = await js("await resuming; return [chat.messages, second.messages]")
        assert [one["id"] for one in first] == [one["id"] for one in second]
        for messages in (first, second):
            shown = [part.get("text") or part.get("output") for part in messages[-1]["parts"]]
            assert [*filter(None, shown)] == ["Hm.", "One moment.", "waited", "Done."]
        assert await js("""
            await second.sendMessage({ text: "More" });
            return [second.messages.length, seen(second), second.lastMessage.metadata.outcome];
        """) == [4, ["text: Again."], "finished"]


@AI_SDKS
@pytest.mark.parametrize("reloads", [False, True])
async def test_ai_sdk_answers_approvals_and_a_sub_agents_too(tmp_path, package, reloads):
    async with shopping(package, tmp_path, *TWO_REFUNDS) as (shop, js):
        await js('await chat.sendMessage({ text: "Refund both." })')
        if reloads:
            await js("chat = await reloaded(); await chat.resumeStream()")
        own, clerk, inner = await js("return parts(chat)")
        assert [(one["state"], one["input"]) for one in (own, inner)] == [
            ("approval-requested", {"order": order}) for order in (1, 2)
        ]
        assert inner["toolMetadata"] == {"parentToolCallId": clerk["toolCallId"]}
        ended = ["tool-clerk: output-available", "tool-refund: output-available", "text: All done."]
        assert await js("""
            await decide(chat, false, true);
            const later = await reloaded(), before = seen(later);
            await later.resumeStream();
            return [seen(chat), before, seen(later)];
        """) == 3 * [["tool-refund: output-denied", *ended]]
        assert "private receipt" not in str(await js("return chat.messages"))
    assert shop.refunded == [2]
    assert "Why." in shop.scripted.requests[-1].messages[-1].parts[0].reason


@AI_SDKS
async def test_ai_sdk_answers_an_interaction_and_retries_after_an_error(tmp_path, package):
    replies = tool_call("1", "size"), RateLimitError("Account 7 is over."), "Size 42."
    async with shopping(package, tmp_path, *replies) as (shop, js):
        errors = await js("""
            await chat.sendMessage({ text: "Shoes" });
            const errors = [], [{ toolCallId }] = parts(chat);
            for (const output of ["large", 42]) {
                await chat.addToolOutput({ tool: "size", toolCallId, output });
                await chat.sendMessage();
                errors.push(chat.error.message);
            }
            return errors;
        """)
        assert ("does not fit" in errors[0], errors[1]) == (True, "The model could not answer.")
        assert await js("await chat.regenerate(); return [chat.status, seen(chat)]") == [
            "ready",
            ["tool-size: output-available", "text: Size 42."],
        ]
    assert results(shop.scripted.requests[-1].messages) == {"1": 42}


async def test_ai_sdk_is_asked_about_an_unseen_call_and_is_told_of_a_stop(tmp_path):
    replies = tool_call("0", "quiet"), tool_call("0", "wait"), "Never."
    async with shopping("ai", tmp_path, *replies) as (shop, js):
        await js('await chat.sendMessage({ text: "Hi" })')
        assert (await js("return parts(chat)"))[-1]["input"] == {"euros": 5}
        shown, last, outcome = await js("""
            await chat.addToolApprovalResponse({ id: parts(chat)[1].approval.id, approved: true });
            await until(() => seen(chat).length === 4);
            await fetch(`${url}/ai-sdk/c1/stop`, { method: "POST" });
            await until(() => chat.status === "ready");
            return [seen(chat), parts(chat)[2], chat.lastMessage.metadata.outcome];
        """)
    assert shown[:2] == ["tool-quiet: output-available", "tool-wire: output-available"]
    assert (outcome, "may have had an effect" in last["errorText"]) == ("cancelled", True)
    assert results(shop.scripted.requests[-1].messages) == {"0": True}


async def test_ai_sdk_catches_up_after_a_lost_reply_and_a_failed_run(tmp_path):
    replies = tool_call("0", "refund", {"order": 1}), RateLimitError("Wait."), "Refunded."
    async with shopping("ai", tmp_path, *replies) as (shop, js):
        assert await js("""
            await chat.sendMessage({ text: "Hi" });
            const working = fetch;
            fetch = async (...request) => {
                await (await working(...request)).text();
                throw new TypeError("fetch failed");
            };
            await decide(chat, true);
            fetch = working;
            await chat.sendMessage();
            return seen(chat);
        """) == ["tool-refund: output-available", "text: Refunded."]
    assert shop.refunded == [1]


async def test_ag_ui_shows_text_calls_and_progress_and_rejoins(tmp_path):
    show = Show(reasoning=True, results=True)
    async with shopping("@ag-ui/client", tmp_path, WAIT, "Done.", show=show) as (shop, js):
        begun = ["user: Hi", "reasoning: Hm.", "assistant: One moment. wait{}"]
        assert await js("""
            const leaving = say("Hi");
            await until(() => agent.messages.length === 4);
            await agent.detachActiveRun();
            await leaving;
            globalThis.second = newAgent();
            globalThis.rejoining = Promise.all([agent.runAgent(), second.runAgent()]);
            await until(() => second.messages.length === 4);
            return seen(second);
        """) == [*begun, "activity: waiting"]
        shop.is_open = True
        for messages in await js("await rejoining; return [seen(agent), seen(second)]"):
            messages.remove("activity: waiting")
            assert messages == [*begun, "tool: waited", "assistant: Done."]
    assert len(shop.scripted.requests) == 2


async def test_ag_ui_answers_interrupts_and_a_sub_agents_too(tmp_path):
    async with shopping("@ag-ui/client", tmp_path, *TWO_REFUNDS) as (shop, js):
        before, after = await js("""
            await say("Refund both.");
            const before = agent.pendingInterrupts;
            await (agent = newAgent()).runAgent();
            return [before, agent.pendingInterrupts];
        """)
        assert (before, [one["metadata"]["input"]["order"] for one in after]) == (after, [1, 2])
        assert await js("""
            const [own, inner] = agent.pendingInterrupts;
            const resume = client.buildResumeArray([own, inner], {
                [own.id]: { status: "cancelled" },
                [inner.id]: { status: "resolved", payload: { approved: true } },
            });
            await agent.runAgent({ resume });
            const statuses = agent.messages.filter((one) => one.role === "tool");
            return [statuses.map((one) => one.metadata.status).sort(), seen(agent).at(-1)];
        """) == [["denied", "ok", "ok"], "assistant: All done."]
    assert shop.refunded == [2]


async def test_ag_ui_answers_an_interaction_and_retries_after_an_error(tmp_path):
    replies = tool_call("1", "size"), RateLimitError("Account 7 is over."), "Size 42."
    async with shopping("@ag-ui/client", tmp_path, *replies) as (shop, js):
        assert await js("""
            await say("Shoes");
            const [{ id, reason }] = agent.pendingInterrupts, errors = [];
            const resume = [{ interruptId: id, status: "resolved", payload: 42 }];
            const onRunErrorEvent = ({ event }) => void errors.push([event.code, event.message]);
            await agent.runAgent({ resume }, { onRunErrorEvent });
            await agent.runAgent({ resume });
            return [reason, errors, seen(agent).at(-1)];
        """) == [
            "input_required",
            [["rate_limit", "The model could not answer."]],
            "assistant: Size 42.",
        ]
    assert results(shop.scripted.requests[-1].messages) == {"1": 42}


@pytest.mark.parametrize("package", ["ai", "@ag-ui/client"])
async def test_a_run_without_a_journal_streams_arguments_and_starts_a_turn_again(package):
    async def route(http):
        run = agent(server.request())
        return RunResponse(run, client.env, format=http.path_params["format"])

    cut = [delta(content="Lost"), *calls(("0", "lost", {"a": 1}))[:1], DROP]
    app = Starlette(routes=[Route("/{format}", route, methods=["POST"])])
    async with (
        socket_server(cut, calls(("0", "find", {"a": 2})), says("Not ", "found.")) as server,
        Client(restart=True) as client,
        hosting(app) as http,
        browsing(package, http) as js,
    ):
        if package == "ai":
            shown = await js('await chat.sendMessage({ text: "Hi" }); return seen(chat)')
            assert shown == ["tool-find: output-error", "text: Not found."]
        else:
            shown = await js('await say("Hi"); return seen(agent)')
            assert shown[-3:] == [
                'assistant: find{"a": 2}',
                "tool: The call failed.",
                "assistant: Not found.",
            ]


@AI_SDKS
async def test_regenerate_says_that_it_got_the_saved_answer_with_its_files(tmp_path, package):
    pages = [
        Citation(url=url, title="A") for url in ("https://example.com/a", "javascript:alert(1)")
    ]
    reply = assistant(Text("Here.", citations=pages), Image(b"png", "image/png", name="a.png"))
    async with shopping(package, tmp_path, reply) as (shop, js):
        first, again, stored, error = await js("""
            await chat.sendMessage({ text: "Draw" });
            const shown = (chat) => parts(chat).map((part) => part.text ?? part.url);
            const first = shown(chat);
            await chat.regenerate();
            return [first, shown(chat), shown(await reloaded()), chat.error.message];
        """)
    assert first == again == stored == ["Here.", "data:image/png;base64,cG5n", pages[0].url]
    assert ("saved answer" in error, len(shop.scripted.requests)) == (True, 1)
