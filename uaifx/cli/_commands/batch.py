"""`uaifx batch`: one agent over a file of inputs.

Each input has a journal, named for the agent's settings and the input's content. The journals are
the only state: every run of the command goes through all the inputs, and an agent whose journal is
finished gives its stored answer without asking the model.
"""

import os
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Any

import attrs
import trio

from uaifx.agents import AgentState, JournalBusy, Transcript
from uaifx.effect import Env, open_plain_nursery, service
from uaifx.encoding import result_json, value_json
from uaifx.llm import JsonObject, LanguageModel, Model, Ok, StorageError, to_json
from uaifx.resilience import Throttle
from uaifx.store import Store, StoredJournal, StoreError
from uaifx.structured._shape import Shape
from uaifx.tools import InvalidRule

from .._errors import CommandError, Stopped, UsageError, as_command_error, why_unfinished, writing
from .._history import lock_file, open_named_store
from .._loading.inputs import Input, Inputs, digest_of
from .._loading.plan import Agent, Plan, make_plan
from .._resuming import resume_command
from .._terminal.output import Output
from .._terminal.progress import BatchView
from .._terminal.reporting import warn
from .._terminal.screen import Screen
from .._terminal.signals import Signals, run_until_signal
from .._text import versioned_line

_BAD_ANSWERS = ("truncated", "filtered", "no_answer")
_NEVER_RAN = ("cancelled", "input_validation_error", "unknown_tool")
_NO_FAULT_OF_THE_INPUT = ("authentication", "quota", "not_found", "unsupported")
_FAILURES_IN_A_ROW = 5


def batch(args: Namespace, output: Output) -> int:
    _check_paths(args)
    plan, screen, fuse = make_plan(args), Screen(output), _Fuse()

    async def work(_: Signals) -> int:
        async with (
            open_named_store(args.store) as store,
            _alone(store, name := _name_of(plan)),
            screen.running(),
        ):
            with _records_to(args.output, output) as write:
                async with plan.open(screen) as agent:
                    env = _limited(agent.env, args, store, name)
                    view = BatchView(screen, inputs.count)
                    await _Batch(agent, env, store, name, inputs, view, write, fuse).run(output)
        if fuse.blown_by is not None:
            raise CommandError(
                f"The batch stopped asking, since every input failed: {fuse.blown_by} "
                "The same command then goes on."
            )
        if view.failed:
            raise CommandError(
                f"{view.failed:,} of {inputs.count:,} inputs did not finish. Their records say "
                "why, and the same command tries them again."
            )
        if view.suspended:
            warn(f"{view.suspended:,} of the inputs wait for an answer. See their records.", output)
        return 3 if view.suspended else 0

    with closing(Inputs(args.inputs)) as inputs:
        try:
            return run_until_signal(work, output)
        except Stopped as stop:
            stop.args = (f"{stop} The same command goes on from here.",)
            raise


class _NotTried(CommandError):
    kind = "not_tried"


@attrs.define
class _Fuse:
    """Blows when input after input fails for a cause that all the rest would meet too."""

    blown_by: CommandError | None = None
    _in_a_row: int = 0
    _has_worked: bool = False

    def note(self, failure: CommandError | None) -> None:
        if failure is None:
            self._in_a_row, self._has_worked = 0, True
        # A server that has answered is likely to come back.
        elif failure.kind in _NO_FAULT_OF_THE_INPUT or (
            failure.kind == "connection" and not self._has_worked
        ):
            self._in_a_row += 1
            if self._in_a_row >= _FAILURES_IN_A_ROW:
                self.blown_by = self.blown_by or failure


@attrs.frozen
class _Batch:
    agent: Agent
    env: Env[Any]
    store: Store
    name: str
    inputs: Inputs
    view: BatchView
    write: Callable[[str], object]
    fuse: _Fuse

    async def run(self, output: Output) -> None:
        remaining = iter(self.inputs)

        async def work() -> None:
            for input in remaining:
                self.inputs.keep(input, versioned_line(await self._record_of(input)))
                while (record := self.inputs.next_record()) is not None:
                    self.write(record)
                    await trio.lowlevel.checkpoint()
                    await output.drain()

        async def work_or_stop_all() -> None:
            try:
                await work()
            except Exception as error:  # such as the store's, which every worker would repeat
                failures.append(error)
                nursery.cancel_scope.cancel()

        failures: list[Exception] = []
        with self.view.showing():
            async with open_plain_nursery() as nursery:
                for _ in range(min(self.agent.plan.args.concurrency, self.inputs.count)):
                    nursery.start_soon(work_or_stop_all)
        if failures:
            raise failures[0]

    async def _record_of(self, input: Input) -> JsonObject:
        journal = self.store.journal(f"{self.name}/{input.key}")
        before = await _transcript(journal)
        was_done = not why_unfinished(before.state.outcome)
        if (cause := self.fuse.blown_by) and not was_done and before.state.outcome != "suspended":
            state: AgentState = AgentState([*before.history], outcome="failed")
            failure: CommandError | None = _NotTried(f"Not tried, as others failed: {cause}")
        else:
            state, failure = await self._answer(journal, before, input.prompt)
        spent = await _transcript(journal) if before.history else state
        record: JsonObject = {"line": input.line, "id": input.id}
        record |= result_json(state, trusted=True)
        record |= {"usage": to_json(spent.usage), "cost": spent.cost}
        record["steps"] = sum(message.role == "assistant" for message in state.history)
        if self.agent.plan.output_type is not None:
            record["output"] = value_json(state.output, trusted=True)
        record["conversation"] = journal.id
        if state.outcome == "suspended":
            record["resume"] = resume_command(self.agent.plan.args, {"conversation": journal.id})
        if reason := (str(failure) if failure else why_unfinished(state.outcome)):
            record["error"] = {
                "kind": failure.kind if failure else state.outcome,
                "message": reason,
            }
        self.view.count(input.line, state.outcome, reason, spent.usage, spent.cost, was_done)
        return record

    async def _answer(
        self, journal: StoredJournal, before: Transcript, prompt: str
    ) -> tuple[AgentState, CommandError | None]:
        state, failure = await self._attempt(journal, None if before.history else prompt)
        if not before.history:  # else a few inputs that always fail could keep the rest untried
            self.fuse.note(failure)
        # A finished journal asks the model nothing, so this is the only way to a better answer.
        is_bad = before.state.outcome in _BAD_ANSWERS and state.outcome in _BAD_ANSWERS
        if is_bad and not _has_run_a_tool(state):
            await journal.delete()
            return await self._attempt(journal, prompt)
        return state, failure

    async def _attempt(
        self, journal: StoredJournal, prompt: str | None
    ) -> tuple[AgentState, CommandError | None]:
        task = await self.agent.task(journal, prompt)
        try:
            return await task.drain().run(self.env), None
        except (StoreError, StorageError, InvalidRule):  # no fault of this input
            raise
        except Exception as error:
            state = AgentState.from_error(error) or AgentState([], outcome="failed")
            return state, as_command_error(error, self.agent.model)


def _has_run_a_tool(state: AgentState) -> bool:
    results = (result for message in state.history for result in message.tool_results)
    return any(isinstance(result, Ok) or result.kind not in _NEVER_RAN for result in results)


async def _transcript(journal: StoredJournal) -> Transcript:
    return Transcript(entry.data for entry in await journal.entries())


def _name_of(plan: Plan) -> str:
    """It changes with what shapes an answer. Limits and the pace may change from run to run."""
    args, tools = plan.args, plan.tools
    settings = {
        "model": str(plan.model) if isinstance(plan.model, Model) else plan.model.spec,
        "system": args.system,
        "temperature": args.temperature,
        "reasoning": args.reasoning,
        "tools": sorted([*tools.own, *tools.servers]),
        "output": None if plan.output_type is None else Shape(plan.output_type)._schema,
    }
    file = os.path.basename(args.inputs).encode(errors="replace").decode()
    return f"batch/{file[:100]}/{digest_of(settings)[:12]}"


def _limited(env: Env[Any], args: Namespace, store: Store, name: str) -> Env[Any]:
    if args.requests_per_minute or args.tokens_per_minute:
        throttle = Throttle(requests=args.requests_per_minute, tokens=args.tokens_per_minute)
        env = env.bind(LanguageModel).to(throttle.wrap(service(env, LanguageModel)))
    if args.budget is not None or args.max_cost is not None:
        # In the store, or each restart would begin with a full purse.
        env = env.with_policy(store.budget(name, tokens=args.budget, dollars=args.max_cost))
    return env


@asynccontextmanager
async def _alone(store: Store, name: str) -> AsyncIterator[None]:
    """Two commands could both find an input new, and run it one after the other."""
    async with AsyncExitStack() as stack:
        scope = trio.CancelScope()
        try:
            await stack.enter_async_context(store.journal(name).claim(scope.cancel))
        except JournalBusy:
            raise UsageError("Another command is running this batch. Try again after it.") from None
        with scope:
            yield
    if scope.cancelled_caught:
        raise CommandError("Another process stopped this batch, or took it over.")


def _check_paths(args: Namespace) -> None:
    if args.store is None:
        if args.inputs == "-" or (os.path.exists(args.inputs) and not os.path.isfile(args.inputs)):
            raise UsageError(f"{args.inputs} is not a regular file. Name one, or add --store DB.")
        args.store = f"{args.inputs}.db"
    if args.output == "-":
        args.output = None
    if args.output is not None:
        path = _real(args.output)
        if path in (_real(args.inputs), _real(args.store)):
            raise UsageError(f"-o {args.output} would replace the inputs or the store. Rename it.")
        if path.exists() and not path.is_file():
            raise UsageError(f"-o {args.output!r} is not a regular file. Name a file.")


def _real(name: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(name)))


@contextmanager
def _records_to(name: str | None, output: Output) -> Iterator[Callable[[str], object]]:
    """A file gets its name only once it has every record. Until then it ends in `.partial`."""
    if name is None:
        yield output.stdout.write
        return
    path = _real(name)
    partial = path.with_name(f"{path.name}.partial")

    def write(record: str) -> None:
        with writing(name, CommandError):
            rest = memoryview(record.encode())
            while rest:
                rest = rest[os.write(file.fileno(), rest) :]

    with writing(name, UsageError):
        if (locked := lock_file(partial)) is None:
            raise UsageError(f"Another command is writing {name}. Name another file with -o.")
    with locked as file:
        file.truncate()
        yield write
        with writing(name, CommandError):
            os.fsync(file.fileno())
            partial.replace(path)
