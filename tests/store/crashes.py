"""Kill runs with SIGKILL at random moments, and check the store against a ledger outside it.

    python -m tests.store.crashes LOCATION --kills 1000

LOCATION is a path, a URL, or `postgres` for a server of its own. Each run is a fork of this process
that carries two conversations on from wherever the last one died. Its tools write their effects to
the ledger, and its caller writes there all that it was told.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio

from tests.store.support import until_free
from uaifx import (
    Answer,
    Request,
    ToolContext,
    Toolkit,
    ToolOutput,
    ToolProgress,
    TurnComplete,
    agent,
    agent_tool,
    tool,
    tool_call,
)
from uaifx.agents import AnswerReceived, MessageReceived, StaleAnswer, ToolStarted, Transcript
from uaifx.store import open_store
from uaifx.testing import ScriptedModel

MODEL = ScriptedModel.model
ROUNDS = 3


class Ledger:
    """One write for each line, so a kill leaves whole lines."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def note(self, *fact):
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(fact).encode() + b"\n")

    def facts(self, kind=None):
        facts = [tuple(json.loads(line)) for line in self.path.read_text().splitlines()]
        return facts if kind is None else [fact[1:] for fact in facts if fact[0] == kind]


def reply(request):
    """A call's id is its path, as `7.0.helper.0.pay`. No id comes twice in one conversation."""
    task = request.messages[0].text
    step = sum(message.role == "assistant" for message in request.messages)
    depth = task.count("helper")
    if step >= (1 if depth else ROUNDS):
        return f"Done with {task}."
    choices = ["pay", "pay", "refund", "look_up", *["helper"] * (2 - depth)]
    names = dict.fromkeys(random.Random(f"{task}{step}").sample(choices, 4))
    ids = {name: f"{task}.{step}.{name}" for name in names}
    return ["On it.", *(tool_call(id, name, {"prompt": id}) for name, id in ids.items())]


def toolkit_with(ledger):
    def effectful(name, **options):
        async def handler(ctx: ToolContext, prompt: str) -> str:
            """Have an effect."""
            ledger.note("effect", prompt, ctx.idempotency_key)
            for _ in range(random.randrange(6)):
                await trio.lowlevel.checkpoint()
            return "Done."

        handler.__name__ = name
        return tool(**options)(handler)

    plain = [
        effectful("pay"),
        effectful("refund", needs_approval=True),
        effectful("look_up", idempotent=True),
    ]
    toolkit = Toolkit.make(*plain)
    for _ in range(2):
        helper = agent_tool("helper", Request(MODEL), toolkit, description="Help.")
        toolkit = Toolkit.make(*plain, helper)
    return toolkit


def fact_of(event):
    while isinstance(event, ToolProgress):
        event = event.event
    match event:
        case MessageReceived(message):
            return "message", message.text
        case TurnComplete(turn):
            return "turn", " ".join([turn.text, *(call.id for call in turn.tool_calls)])
        case ToolOutput(result):
            return "result", f"{result.call_id} {kind_of(result)}"
        case ToolStarted(call_id):
            return "result", f"{call_id} started"
        case AnswerReceived(answer):
            return "answer", answer.question_id
    return None


def kind_of(result):
    return getattr(result, "kind", "ok")


async def converse(journal, task, ledger, toolkit, wrap):
    async def run(request, answers=()):
        env = ScriptedModel(reply).env
        async with agent(request, toolkit, journal=wrap(journal), answers=answers).open(
            env
        ) as events:
            for message in request.messages:
                ledger.note("told", "message", message.text)
            for answer in answers:
                ledger.note("told", "answer", answer.question_id)
            async for event in events:
                if fact := fact_of(event):
                    ledger.note("told", *fact)
        return events.state.outcome

    if not await journal.history():
        await run(Request(MODEL, prompt=task))
    # A person who saw no reply presses Approve again.
    for id, _ in ledger.facts("approved")[-2:]:
        with suppress(StaleAnswer):
            await run(Request(MODEL), [Answer(id, True)])
    while True:
        questions = await journal.questions()
        some = random.sample(questions, random.randint(1, len(questions))) if questions else []
        for question in some:
            ledger.note("approved", question.id, question.call.id)
        if await run(Request(MODEL), [question.approve() for question in some]) == "finished":
            return ledger.note("finished")


async def faults_of(journal, ledger):
    history, questions = await journal.history(), await journal.questions()
    effects = Counter(id for id, _ in ledger.facts("effect"))
    stored = {result.call_id: kind_of(result) for m in history for result in m.tool_results}
    faults = []
    for id, times in effects.items():
        if times > 1 and not id.endswith("look_up"):
            faults.append(f"ran twice: {id}")
        outermost = ".".join(id.split(".")[:3])
        waits = outermost != id and stored.get(outermost) == "pending"
        if stored.get(outermost) not in ("ok", "interrupted") and not waits:
            faults.append(f"effect denied: {id} is {stored.get(outermost)}")
        if id in [question.call.id for question in questions]:
            faults.append(f"effect denied: {id} is asked about again")
        if id.endswith("refund") and id not in [call for _, call in ledger.facts("approved")]:
            faults.append(f"not approved: {id}")

    keys = set(ledger.facts("effect"))
    if not len(keys) == len(effects) == len({key for _, key in keys}):
        faults.append(f"calls and keys are not one to one: {sorted(keys)}")

    finished = set()
    for fact in ledger.facts():
        if fact[:2] == ("told", "result") and fact[2].endswith(" ok"):
            finished.add(fact[2].split()[0])
        elif fact[0] == "effect" and fact[1] in finished:
            faults.append(f"ran twice: {fact[1]}, after its result")
    faults += [
        f"lost: {id} is {kind}" for id, kind in stored.items() if id in finished and kind != "ok"
    ]

    transcript = Transcript()
    events = [event for entry in await journal.entries() for event in transcript.read(entry.data)]
    events += [event for entry in transcript.closing() for event in transcript.read(entry)]
    facts = [fact for event in events if (fact := fact_of(event))]
    faults += [f"lost: {fact}" for fact in ledger.facts("told") if fact not in facts]
    last_heard = dict(what.split() for kind, what in facts if kind == "result")
    for id in effects:
        if last_heard.get(id) not in ("started", "ok", "interrupted"):
            faults.append(f"effect denied: {id} is {last_heard.get(id)} to followers")
    return faults


class BegunTooLate:
    """The fault that this test must find: a call is stored as begun only after its handler."""

    def __init__(self, journal):
        self._journal, self._held = journal, []

    @asynccontextmanager
    async def claim(self, on_stop):
        async with self._journal.claim(on_stop) as self._writer:
            yield self

    def append(self, entry, *, settles=False):
        self._held.append(entry)
        if "began" not in json.loads(entry):
            while self._held:
                self._writer.append(self._held.pop(0), settles=settles)

    def __getattr__(self, name):
        return getattr(self._writer, name)


class Fuse(trio.abc.Instrument):
    """After so many task steps the process dies, at once or when its parent gets round to it."""

    def __init__(self, steps, pipe):
        self._steps, self._pipe = steps, pipe

    def before_task_step(self, task):
        self._steps -= 1
        if self._steps == 0:
            if random.random() < 0.5:
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(self._pipe, b"!")


class Trials:
    def __init__(self, location, folder, seed, wrap):
        self.location, self.folder, self.wrap = location, folder, wrap
        self.random = random.Random(seed)
        self.counts = Counter()

    def run(self, kills):
        """The first faults that are found."""
        # One whole run in this process, so that its forks have nothing left to import.
        trio.run(self._live, {"warm": Ledger(self.folder / "warm")})
        while self.counts["kills"] < kills:
            ids = [f"{self.random.getrandbits(40):x}" for _ in range(2)]
            ledgers = {id: Ledger(self.folder / id) for id in ids}
            while not all(ledger.facts("finished") for ledger in ledgers.values()):
                self.counts["kills"] += self._fork(ledgers)
                if faults := trio.run(self._check, ledgers):
                    return faults
            self.counts["conversations"] += len(ledgers)
            self.counts["effects"] += sum(len(one.facts("effect")) for one in ledgers.values())
        return []

    def _fork(self, ledgers):
        """Whether the child was killed before its end."""
        seed, steps = self.random.random(), self.random.randrange(1, 900)
        delay = self.random.random() / 1000
        readable, writable = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                random.seed(seed)
                trio.run(self._live, ledgers, instruments=[Fuse(steps, writable)])
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        os.close(writable)
        os.read(readable, 1)
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.close(readable)
        assert status in (0, -signal.SIGKILL), "a run failed"
        return status != 0

    async def _live(self, ledgers):
        async with open_store(self.location) as store, trio.open_nursery() as nursery:
            for id, ledger in ledgers.items():
                toolkit = toolkit_with(ledger)
                nursery.start_soon(converse, store.journal(id), id, ledger, toolkit, self.wrap)

    async def _check(self, ledgers):
        faults = []
        async with open_store(self.location) as store:
            for id, ledger in ledgers.items():
                with trio.fail_after(10):  # PostgreSQL must see the connections end
                    await until_free(store.journal(id))
                faults += await faults_of(store.journal(id), ledger)
        return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("location")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--begun-too-late", action="store_true", help="show that it can fail")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder, location = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            options.location,
        )
        if location == "postgres":
            from tests.support.postgres import running_postgres

            location = stack.enter_context(running_postgres()).empty_database()
        wrap = BegunTooLate if options.begun_too_late else lambda journal: journal
        trials = Trials(location, folder, options.seed, wrap)
        faults = trials.run(options.kills)
    print(json.dumps({**trials.counts, "faults": faults}, indent=1))
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
