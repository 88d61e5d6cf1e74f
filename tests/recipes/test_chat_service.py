"""The chat service over HTTP, and its page in headless Chromium."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
import trio
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route

from docs.recipes import chat_service
from tests.support.chat import calls, delta, says
from tests.support.runs import ask
from tests.support.servers import DROP, HANG, socket_server
from tests.support.web import hosting, listening, records, visiting
from uaifx import agent
from uaifx.integrations.asgi import RunResponse
from uaifx.testing import ScriptedModel

SAVE = calls(("1", "save_note", {"text": "tea"}))
TIMER = calls(("1", "count_down", {"seconds": 60}))
HI = {"text": "Hi"}


@asynccontextmanager
async def chatting(*replies):
    async with socket_server(*replies) as server:
        words = ["openai-compatible:m", "--base-url", server.url, "--port", "0"]
        async with visiting(chat_service.main, words) as http:
            yield http, server


async def visitor(http):
    token = (await http.post("/new_session", json={})).json()["token"]
    return {"authorization": f"Bearer {token}"}


async def result_of(http, path, who, body):
    return records((await http.post(path, headers=who, json=body)).text)[-1]


async def test_only_its_visitor_approves_a_call_and_only_once():
    async with chatting(SAVE, says("Hello"), says("Saved")) as (http, server):
        assert http.base_url.host == "127.0.0.1"
        ann, bob = await visitor(http), await visitor(http)
        [question] = (await result_of(http, "/say", ann, {"text": "Private"}))["questions"]
        yes = {"question_id": question["id"], "approved": True}
        assert (await http.post("/decide", headers=bob, json=yes)).status_code == 409
        assert (await http.post("/decide", json=yes)).status_code == 401
        await result_of(http, "/say", bob, HI)
        assert (await result_of(http, "/decide", ann, yes))["text"] == "Saved"
        assert (await http.post("/decide", headers=ann, json=yes)).status_code == 409
    assert "Private" not in str(server.received[1].body)
    assert server.received[2].body["messages"][-1]["content"] == '["tea"]'


async def test_only_its_visitor_stops_a_run_and_the_chat_goes_on():
    async with chatting(TIMER, says("Fine")) as (http, server):
        ann, bob = await visitor(http), await visitor(http)
        async with listening(http, "/say", b"60 s left", headers=ann, json=HI) as rest:
            await http.post("/stop", headers=bob)
            assert (await http.post("/say", headers=ann, json=HI)).status_code == 409
            await http.post("/stop", headers=ann)
            assert (await rest())[-1]["outcome"] == "cancelled"
        assert (await result_of(http, "/say", ann, HI))["text"] == "Fine"
    sent = [message["role"] for message in server.received[1].body["messages"]]
    assert sent == ["system", "user", "assistant", "tool", "user"]


async def test_bad_requests_reach_no_model():
    async with chatting(says("Never")) as (http, server):
        ann = await visitor(http)
        as_json = ann | {"content-type": "application/json"}
        for status, path, headers, body in [
            (415, "/new_session", {"content-type": "text/plain"}, b"{}"),
            (400, "/say", as_json | {"host": "other.example"}, b'{"text":"Hi"}'),
            (400, "/say", as_json, b'{"text":" "}'),
            (400, "/say", as_json, b'{"text":"\xff"}'),
            (400, "/say", as_json, b'{"a":' + b"[" * 20_000),
            (400, "/decide", as_json, b'{"question_id":"1","approved":"no"}'),
            (413, "/say", as_json, b'{"text":"%s"}' % (b"x" * 40_000)),
        ]:
            assert (await http.post(path, headers=headers, content=body)).status_code == status
    assert server.received == []


async def test_sessions_and_their_histories_are_bounded(monkeypatch):
    monkeypatch.setattr(chat_service, "MAX_SESSIONS", 1)
    monkeypatch.setattr(chat_service, "MAX_MESSAGES", 2)
    async with chatting(TIMER) as (http, _):
        ann = await visitor(http)
        async with listening(http, "/say", b"60 s left", headers=ann, json=HI) as rest:
            assert (await http.post("/new_session", json={})).status_code == 503
            await http.post("/stop", headers=ann)
            await rest()
        assert "full" in (await http.post("/say", headers=ann, json=HI)).text
        await visitor(http)
        assert "expired" in (await http.post("/say", headers=ann, json=HI)).text


async def in_chromium(drive):
    """Call `drive(page, expect)` in a thread, while Trio goes on serving."""
    from playwright.sync_api import expect, sync_playwright

    chromium = os.environ.get("UAIFX_CHROMIUM") or shutil.which("chromium")
    assert chromium, "Put chromium on PATH, or name it in UAIFX_CHROMIUM."
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    flags = [f"--disable-{one}" for one in quiet]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")

    def browse():
        errors = []
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=flags)
            page = browser.new_page(viewport={"width": 900, "height": 800})
            page.on("pageerror", lambda error: errors.append(error))
            expect.set_options(timeout=20_000)
            drive(page, expect)
            browser.close()
        assert errors == []

    await trio.to_thread.run_sync(browse)


@pytest.mark.real_server
async def test_the_page(tmp_path):
    markup = "<img src=x onerror=\"document.title='hit'\"><b>bold</b> &amp;"
    notes = calls(("a", "save_note", {"text": markup}), ("b", "save_note", {"text": "\u202eaet"}))
    replies = [
        [delta(content="Let me think"), HANG],
        [delta(content="Starting the timer."), *TIMER],
        notes,
        says(markup[:9], markup[9:]),
        [delta(content="Half"), DROP],
    ]

    def drive(page, expect):
        def button(name):
            return page.get_by_role("button", name=name)

        def say(text):
            expect(button("Send")).to_be_enabled()
            page.get_by_label("Message").fill(text)
            button("Send").click()

        page.goto(str(http.base_url))
        say("Hello")
        expect(page.locator(".assistant")).to_have_text("Let me think")
        button("Stop").click()
        expect(page.locator(".notice")).to_have_text("Stopped.")

        say("Count down from 60.")
        expect(page.locator(".call .status")).to_contain_text(" s left")
        button("Stop").click()
        expect(page.locator(".call .status")).to_have_text("Interrupted")

        say(f"Save {markup}")
        expect(button("Approve")).to_have_count(2)
        expect(page.locator(".pending code").last).to_contain_text("\\u{202e}aet")
        button("Approve").first.click()
        expect(page.locator(".call.ok .status")).to_contain_text("<b>bold</b>")
        expect(button("Deny")).to_have_count(1)
        page.screenshot(path=tmp_path / "chat.png")
        button("Deny").click()
        expect(page.locator(".assistant").last).to_have_text(markup)
        expect(page.locator(".call.failure").last).to_contain_text("The user said no")
        assert (page.locator("#log img, #log b").count(), page.title()) == (0, "uaifx chat")

        say("Once more")
        expect(page.locator(".error")).to_contain_text("The model could not answer.")

    async with chatting(*replies) as (http, server):
        await in_chromium(drive)
    assert len(server.received) == len(replies)


@pytest.mark.real_server
async def test_another_site_can_neither_call_nor_frame_the_service():
    attempt = """([url, who]) => fetch(url, {
        method: "POST", headers: {"content-type": "application/json", ...who}, body: '{"text":"Hi"}'
    }).then(() => "sent", () => "refused")"""

    async def framing(request):
        return HTMLResponse(f'<iframe src="{http.base_url}"></iframe>')

    def drive(page, expect):
        page.goto(str(other.base_url))
        assert page.frames[1].locator("#form").count() == 0
        assert page.evaluate(attempt, [str(http.base_url.join("/say")), ann]) == "refused"

    site = Starlette(routes=[Route("/", framing)])
    async with chatting(says("Never")) as (http, server), hosting(site) as other:
        ann = await visitor(http)  # even with a token
        await in_chromium(drive)
    assert server.received == []


@pytest.mark.real_server
async def test_an_event_source_does_not_repeat_the_run():
    scripted = ScriptedModel(lambda _: 'Hi\n\ndata: {"type":"error"}\n\n')
    listen = """() => new Promise((resolve) => {
        const source = new EventSource("/run"), types = [];
        source.onmessage = ({data}) => types.push(JSON.parse(data).type);
        source.onerror = () => source.readyState === EventSource.CLOSED && resolve(types);
        setTimeout(() => resolve(["still open"]), 20000);
    })"""

    async def run(request):
        return RunResponse(agent(ask()), scripted.env)

    def drive(page, expect):
        page.goto(str(http.base_url))
        ends = ["part_complete", "turn_complete", "result"]
        assert page.evaluate(listen) == ["start", *["text_delta"] * 3, *ends]

    routes = [Route("/", HTMLResponse("")), Route("/run", run)]
    async with hosting(Starlette(routes=routes)) as http:
        await in_chromium(drive)
    assert len(scripted.requests) == 1
