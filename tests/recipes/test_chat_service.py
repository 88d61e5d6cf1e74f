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
from tests.support.web import hosting, records, until, visiting
from uaifx import agent
from uaifx.integrations.asgi import RunResponse
from uaifx.testing import ScriptedModel

SAVE = calls(("1", "save_note", {"text": "tea"}))
TIMER = calls(("1", "count_down", {"seconds": 60}))
HI = {"text": "Hi"}
ANN, BOB = ({"authorization": f"Bearer {name * 11}"} for name in ("ann", "bob"))
MARKUP = "<img src=x onerror=\"document.title='hit'\"><b>bold</b> &amp;"
ANSWER = f"""## Tea

Use **fresh** water, *not* `a<b>` or snake_case_names. {MARKUP}

1. Boil it.
   - Gently.
2. See [this](https://example.com/tea), not [that](javascript:alert(1)).

```python
if tea:
    print("<script>")
```

| Tea | Minutes |
| --- | --- |
| Green | 2 |

> ![picture](https://example.com/leak.png)
"""


def serving(folder, server):
    words = ["openai-compatible:m", "--base-url", server.url, "--port", "0", "--folder", folder]
    return visiting(chat_service.main, [*map(str, words)])


@asynccontextmanager
async def chatting(folder, *replies):
    async with socket_server(*replies) as server, serving(folder, server) as http:
        yield http, server


async def result_of(http, path, who, body):
    assert (await http.post(path, headers=who, json=body)).is_success
    return records((await http.get("/events", headers=who)).text)[-1]


def notes_in(folder):
    return [line for file in folder.glob("*.txt") for line in file.read_text().splitlines()]


async def test_only_its_visitor_approves_a_call_only_once_and_after_a_restart(tmp_path):
    async with socket_server(SAVE, says("Hello"), says("Saved")) as server:
        async with serving(tmp_path, server) as http:
            assert http.base_url.host == "127.0.0.1"
            [question] = (await result_of(http, "/say", ANN, {"text": "Private"}))["questions"]
        yes = {"question_id": question["id"], "approved": True}
        async with serving(tmp_path, server) as http:
            assert (await http.post("/decide", headers=BOB, json=yes)).status_code == 409
            assert (await http.post("/decide", json=yes)).status_code == 401
            await result_of(http, "/say", BOB, HI)
            assert (await result_of(http, "/decide", ANN, yes))["text"] == "Saved"
            assert (await http.post("/decide", headers=ANN, json=yes)).status_code == 409
    assert ("Private" in str(server.received[1].body), notes_in(tmp_path)) == (False, ["tea"])


async def test_only_its_visitor_stops_a_run_and_the_chat_goes_on(tmp_path):
    async with chatting(tmp_path, TIMER, says("Fine")) as (http, server):
        await http.post("/say", headers=ANN, json=HI)
        await until(lambda: server.received)
        await http.post("/stop", headers=BOB)
        assert (await http.post("/say", headers=ANN, json=HI)).status_code == 409
        assert (await result_of(http, "/stop", ANN, {}))["outcome"] == "cancelled"
        assert (await result_of(http, "/say", ANN, HI))["text"] == "Fine"


async def test_bad_requests_reach_no_model(tmp_path):
    async with chatting(tmp_path, says("Never")) as (http, server):
        for status, path, headers, body in [
            (401, "/say", {"authorization": "Bearer short"}, b'{"text":"Hi"}'),
            (400, "/say", ANN | {"host": "other.example"}, b'{"text":"Hi"}'),
            (400, "/say", ANN, b'{"text":" "}'),
            (400, "/say", ANN, b'{"text":"\xff"}'),
            (400, "/say", ANN, b'{"a":' + b"[" * 20_000),
            (400, "/decide", ANN, b'{"question_id":"1","approved":"no"}'),
            (409, "/retry", ANN, b"{}"),
        ]:
            assert (await http.post(path, headers=headers, content=body)).status_code == status
    assert server.received == []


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


def button(page, name):
    return page.get_by_role("button", name=name)


def say(page, text):
    page.get_by_label("Message").fill(text)
    button(page, "Send").click()


@pytest.mark.real_server
async def test_a_reload_shows_the_page_as_it_was(tmp_path):
    notes = calls(("a", "save_note", {"text": MARKUP}), ("b", "save_note", {"text": "\u202eaet"}))
    replies = [delta(content="Let me think"), HANG], [delta(content="Timing."), *TIMER], notes

    def drive(page, expect):
        page.goto(str(http.base_url))
        say(page, "Hello")
        for _ in range(2):
            expect(page.locator(".assistant")).to_have_text("Let me think")
            expect(page.locator("#working")).to_be_visible()
            page.reload()
        button(page, "Stop").click()
        expect(page.locator(".notice")).to_contain_text("Stopped.")
        expect(page.locator("#working")).to_be_hidden()

        say(page, "Count down from 60.")
        expect(page.locator(".status")).to_contain_text(" s left")
        page.reload()
        expect(page.locator(".status")).to_contain_text(" s left")
        expect(page.locator(".status")).not_to_have_text(page.locator(".status").inner_text())
        button(page, "Stop").click()
        expect(page.locator(".status")).to_have_text("Interrupted. It may have had an effect.")

        say(page, f"Save {MARKUP}")
        expect(button(page, "Approve")).to_have_count(2)
        page.get_by_label("Message").fill("A draft")
        page.reload()
        expect(page.get_by_label("Message")).to_have_value("A draft")
        expect(page.locator(".pending dd")).to_have_text([MARKUP, "\\u{202e}aet"])
        button(page, "Approve").first.click()
        expect(page.locator(".call.ok .status")).to_have_text("Saved.")
        expect(button(page, "Deny")).to_have_count(1)
        page.screenshot(path=tmp_path / "approval.png")
        button(page, "Deny").click()
        expect(page.locator(".failure .status").last).to_have_text(
            "You denied this. It did not run."
        )
        expect(page.locator(".assistant").last).to_have_text("One note.")
        assert (page.locator("#log img, #log b").count(), page.title()) == (0, "uaifx chat")

        button(page, "New chat").click()
        expect(page.locator(".hint")).to_be_visible()

    async with chatting(tmp_path, *replies, says("One note.")) as (http, server):
        await in_chromium(drive)
    assert (len(server.received), notes_in(tmp_path)) == (4, [MARKUP])


@pytest.mark.real_server
async def test_the_page_finds_the_true_state_after_a_bad_connection(tmp_path):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    def drive(page, expect):
        page.goto(str(http.base_url))
        say(page, "Save it.")
        expect(button(page, "Approve")).to_be_enabled()
        page.context.set_offline(True)
        button(page, "Approve").click()
        expect(page.locator("#refusal")).to_contain_text("try again")
        expect(page.locator("#offline")).to_be_visible()
        page.screenshot(path=tmp_path / "offline.png")
        page.context.set_offline(False)
        page.route("**/decide", lose_the_reply)
        button(page, "Approve").click()
        expect(page.locator(".call.ok .status")).to_have_text("Saved.")
        expect(page.locator(".assistant")).to_have_text("Saved it.")
        expect(page.locator(".banner:visible")).to_have_count(0)

        page.route("**/say", lose_the_reply)
        page.route("**/events", lambda route: route.abort())
        say(page, "Go on.")
        expect(page.locator("#refusal")).to_be_visible()
        page.unroute("**/say")
        button(page, "Send").click()
        expect(page.locator("#refusal")).to_contain_text("press Stop")
        button(page, "Stop").click()
        page.unroute("**/events")
        expect(page.locator(".notice")).to_contain_text("Stopped.")
        expect(page.locator(".user")).to_have_text(["Save it.", "Go on."])
        expect(page.get_by_label("Message")).to_have_value("")

    async with chatting(tmp_path, SAVE, says("Saved it."), [HANG]) as (http, _):
        await in_chromium(drive)
    assert notes_in(tmp_path) == ["tea"]


@pytest.mark.real_server
async def test_code_keeps_its_lines_markdown_is_drawn_and_an_error_can_be_retried(tmp_path):
    code = "def f():\n    return 1\n" + "# long\n" * 2000

    def drive(page, expect):
        page.goto(str(http.base_url))
        say(page, "x" * 300_000)
        expect(page.locator("#refusal")).to_contain_text("too long")
        assert len(page.get_by_label("Message").input_value()) == 300_000
        say(page, code)
        expect(page.locator(".error")).to_contain_text("Press Retry")
        assert page.locator(".user").inner_text().startswith("def f():\n    return 1\n")
        page.screenshot(path=tmp_path / "error.png")
        button(page, "Retry").click()
        answer = page.locator(".assistant")
        expect(answer.locator("blockquote")).to_be_visible()
        expect(answer.locator("pre")).to_have_text('if tea:\n    print("<script>")')
        expect(answer.locator("strong, em, ol ul, td")).to_have_text(
            ["fresh", "not", "Gently.", "Green", "2"]
        )
        expect(answer).to_contain_text(MARKUP)
        assert {link.get_attribute("href")[:6] for link in answer.locator("a").all()} == {"https:"}
        assert page.locator("#log img, #log b, #log script, .error").count() == 0
        page.screenshot(path=tmp_path / "markdown.png")
        page.set_viewport_size({"width": 380, "height": 700})
        page.emulate_media(color_scheme="dark")
        page.screenshot(path=tmp_path / "phone.png")

    replies = [delta(content="Half"), DROP], says(*ANSWER.splitlines(keepends=True))
    async with chatting(tmp_path, *replies) as (http, server):
        await in_chromium(drive)
    assert [one.body["messages"][1:] for one in server.received] == 2 * [
        [{"role": "user", "content": code}]
    ]


@pytest.mark.real_server
async def test_another_site_can_neither_call_nor_frame_the_service(tmp_path):
    attempt = """([url, who]) => fetch(url, {
        method: "POST", headers: {"content-type": "application/json", ...who}, body: '{"text":"Hi"}'
    }).then(() => "sent", () => "refused")"""

    async def framing(request):
        return HTMLResponse(f'<iframe src="{http.base_url}"></iframe>')

    def drive(page, expect):
        page.goto(str(other.base_url))
        assert page.frames[1].locator("#form").count() == 0
        assert page.evaluate(attempt, [str(http.base_url.join("/say")), ANN]) == "refused"

    site = Starlette(routes=[Route("/", framing)])
    async with chatting(tmp_path, says("Never")) as (http, server), hosting(site) as other:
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
