"""Runs the command in a process of its own, forked from one that has the library imported."""

import fcntl
import json
import multiprocessing
import os
import sys
import termios
from pathlib import Path

import attrs
import trio

from uaifx import load_history
from uaifx.cli import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.cli.preload"])

KIT = '''
import dataclasses, datetime, os, pathlib, signal, time
import trio
from uaifx import *

class Store:
    secret = "from the store"

@layer
async def store(ctx: Context[LanguageModel]) -> Store:
    async def close():
        await trio.sleep(0)
        pathlib.Path("released").touch()
    import contextlib
    (await ctx.enter(contextlib.AsyncExitStack())).push_async_callback(close)
    return Store()

store_layer = store()

@layer
async def broken(ctx: Context) -> Store:
    raise OSError("no database")

@tool
async def look(ctx: ToolContext[Store]) -> str:
    """Look in the store."""
    return service(ctx, Store).secret

@tool
async def echo(ctx: ToolContext, text: str) -> str:
    await ctx.emit(text)
    return text

@dataclasses.dataclass
class Step:
    day: datetime.date

@tool
async def noisy(ctx: ToolContext) -> int:
    print("printed")
    os.system("echo from a child")
    loop = []
    loop.append(loop)
    for value in (Step(datetime.date(2030, 1, 2)), float("nan"), object(), loop, 10**5000):
        await ctx.emit(value)
    return 1

@tool
def crash() -> None:
    raise ValueError("first\\nsecond")

@tool
async def wait(ctx: ToolContext) -> None:
    await ctx.emit("still waiting")
    await trio.sleep_forever()

@tool
async def block() -> None:
    """Never yields. It says when a first Ctrl-C was received, and makes that seem long ago."""
    heard, receive = [], signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, lambda *args: heard.append(receive(*args)))
    os.write(2, b"blocking now")
    while not heard:
        time.sleep(0.01)
    signal.signal(signal.SIGINT, receive)
    time.monotonic = lambda now=time.monotonic: now() + 1
    os.write(2, b"still blocking")
    while True:  # one long sleep would sit on a signal that came just before it
        time.sleep(0.01)

@tool(needs_approval=True)
async def pay(to: str) -> str:
    with open("paid", "a") as ledger:
        ledger.write(to + ";")
    return "paid"

@tool(needs_approval=True)
async def pay_slowly(to: str) -> None:
    with open("paid", "a") as ledger:
        ledger.write(to + ";")
    await trio.sleep_forever()

@dataclasses.dataclass
class Verdict:
    score: int

age = Tool.interaction("age", answer=int)
done = Tool.signal("done", parameters={"type": "object"})
ask = Tool.interaction("ask")
search = Tool.provider("search", provider="anthropic", config={"token": "hunter2"})
toolkit = Toolkit.make(echo, noisy, crash, wait, block, done, ask)
several = [echo, Toolkit.make(crash)]
number = 3
'''


@attrs.frozen
class Result:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def error(self):
        """The one line of a failure."""
        assert self.status != 0
        [line] = self.err.splitlines()
        assert line.startswith("uaifx: ")
        return line


def at(server):
    return ["--model", "openai-compatible:test", "--base-url", server.url, "--retries", "0"]


def saved(name="h.json"):
    return load_history(Path(name).read_bytes())


def paid():
    return Path("paid").read_text() if Path("paid").exists() else ""


async def until(condition):
    with trio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


def start(args, streams, env=None, terminal=False):
    """Start the command on three paths, as its stdin, stdout and stderr."""
    process = _forks.Process(target=_child, args=(args, streams, env or {}, terminal), daemon=True)
    process.start()
    return process


async def finish(process):
    try:
        with trio.fail_after(30):
            await trio.lowlevel.wait_readable(process.sentinel)
    except BaseException:
        process.kill()
        raise
    finally:
        process.join()
    return process.exitcode


async def uaifx(*args, stdin=b"", env=None):
    await trio.Path("stdin").write_bytes(stdin)
    status = await finish(start(args, ["stdin", "stdout", "stderr"], env))
    out, err = [(await trio.Path(name).read_bytes()).decode() for name in ("stdout", "stderr")]
    return Result(status, out, err)


def _child(args, streams, env, terminal):
    for name in ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES", "TTY_COMPATIBLE"):
        os.environ.pop(name, None)
    os.environ.update(TERM="xterm", INPUTRC=os.devnull, UAIFX_CACHE_DIR="cache", HF_HUB_OFFLINE="1")
    os.environ.update(env)
    os.setsid()
    for fd, path in enumerate(streams):
        access = os.O_RDWR if terminal else os.O_WRONLY if fd else os.O_RDONLY
        opened = os.open(path, access | (os.O_CREAT | os.O_TRUNC if fd else 0))
        os.dup2(opened, fd)
        os.close(opened)
    if terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    sys.exit(main(args))
