import subprocess
import sys

import pytest
import trio
import trio.testing

from tests.support import chat
from tests.support.servers import HANG, MemoryServer, refusal, socket_server
from uaifx import Client, RateLimitError, Timeouts, TurnComplete


async def test_requests_beyond_the_limit_wait_and_do_not_time_out(autojump_clock):
    server = MemoryServer([4, *chat.says("Hi")])
    options = {"max_connections": 2, "timeouts": Timeouts(stall=5), "retry": None}
    async with Client(transport=server, **options) as client, trio.open_nursery() as nursery:
        for _ in range(6):
            nursery.start_soon(client.generate, server.request())
    assert [request.time for request in server.received] == [0, 0, 4, 4, 8, 8]


async def test_cancelled_and_failed_requests_give_their_slot_back(autojump_clock):
    server = MemoryServer(*[[HANG]] * 20, refusal(429, {}), chat.says("Hi"))
    async with Client(transport=server, max_connections=2, retry=None) as client:
        for _ in range(10):
            with trio.move_on_after(1):
                async with trio.open_nursery() as nursery:
                    for _ in range(5):
                        nursery.start_soon(client.generate, server.request())
        with trio.fail_after(1):
            with pytest.raises(RateLimitError):
                await client.generate(server.request())
            assert (await client.generate(server.request())).text == "Hi"


async def test_a_finished_turn_holds_no_connection_inside_its_block(autojump_clock):
    server = MemoryServer(chat.says("Hi"))
    async with (
        Client(transport=server, max_connections=1) as client,
        client.stream(server.request()) as events,
    ):
        while not isinstance(await anext(events), TurnComplete):
            pass
        with trio.fail_after(1):
            assert (await client.generate(server.request())).text == "Hi"


async def test_idle_connections_to_other_servers_count_too(mock_clock):
    async with (
        socket_server(chat.says("A")) as first,
        socket_server(chat.says("B")) as second,
        Client(max_connections=1) as client,
    ):
        await client.generate(first.request())
        await client.generate(second.request())
        await trio.testing.wait_all_tasks_blocked(0.01)
        assert (first.open, second.open) == (0, 1)


OUT_OF_DESCRIPTORS = """
import resource, socket, trio
from uaifx import Client, ModelConnectionError, Request, model

async def main():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        request = Request(model("openai-compatible:m", base_url=url), prompt="Hi")
        async with Client(retry=None) as client:
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
            try:
                await client.generate(request)
            except ModelConnectionError as error:
                print(error)

trio.run(main)
"""


def test_running_out_of_descriptors_says_what_to_do():
    ran = subprocess.run([sys.executable, "-c", OUT_OF_DESCRIPTORS], capture_output=True, text=True)
    assert "Out of file descriptors" in ran.stdout, ran.stderr
    assert "max_connections" in ran.stdout


AFTER_A_BURST = """
import os, resource, sys, trio, trio.testing
from uaifx import Client, Request, model

def to(url):
    return Request(model("vllm:m", base_url=url), prompt="Hi")

async def main(first, second):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    before = len(os.listdir("/dev/fd"))
    async with Client(retry=None) as client, Client(retry=None) as another:
        async with trio.open_nursery() as nursery:
            for _ in range(50):
                nursery.start_soon(client.generate, to(first))
        print(len(os.listdir("/dev/fd")) - before)
        try:
            while True:
                os.dup(1)
        except OSError:
            print((await another.generate(to(second))).text)

trio.run(main, *sys.argv[1:], clock=trio.testing.MockClock())
"""


async def test_idle_connections_are_bounded_and_given_up_at_need():
    async with socket_server(chat.says("A")) as first, socket_server(chat.says("B")) as second:
        command = [sys.executable, "-c", AFTER_A_BURST, first.url, second.url]
        ran = await trio.run_process(command, capture_stdout=True)
    assert ran.stdout.split() == [b"16", b"B"]
