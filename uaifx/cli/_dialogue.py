"""What `run` and `chat` share: ask once, show the run, and say how it ended."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from uaifx.agents import AgentState, Budget, MemoryJournal, open_questions
from uaifx.llm import to_json
from uaifx.tools import Answer

from ._errors import CommandError, as_command_error, why_unfinished
from ._history import HistoryFile, Kept
from ._loading.plan import Agent, Plan
from ._resuming import describe, resume_command
from ._terminal.asking import asking
from ._terminal.output import Output
from ._terminal.screen import Screen
from ._terminal.views import JsonView, PersonView, View


class Unfinished(CommandError):
    """The run stopped short without an error. In JSON, its result line has said so."""

    in_json = False


class Suspended(Unfinished):
    status = 3


class Dialogue:
    def __init__(self, agent: Agent, kept: Kept, screen: Screen) -> None:
        self.model = agent.model
        self.screen = screen
        self._agent = agent
        self._args = args = agent.plan.args
        self._kept = kept
        self._env = agent.env
        if args.max_cost is not None:
            self._env = self._env.with_policy(Budget(dollars=args.max_cost))
        self._view: View = (
            JsonView(screen.output)
            if args.json
            else PersonView(
                screen,
                text_may_not_last=agent.plan.text_may_not_last,
                is_typed=agent.plan.output_type is not None,
                verbose=args.verbose,
            )
        )

    async def ask(self, prompt: str | None, answers: Sequence[Answer] = ()) -> None:
        """Run the agent, and raise `CommandError` unless it finishes or signals.

        Without a prompt, it goes on where the conversation stopped.
        """
        outcome = (await self._run(prompt, answers)).outcome
        if reason := why_unfinished(outcome):
            raise (Suspended if outcome == "suspended" else Unfinished)(reason)

    async def show_open_questions(self) -> None:
        """With the commands that answer them. In JSON, the result line has both."""
        if self._args.json or not self._kept.options:
            return
        if questions := open_questions(await self._kept.history()):
            command = resume_command(self._args, self._kept.options)
            text = describe(questions, command, ascii_only=not self.screen.is_unicode)
            self.screen.output.stderr.write(text)

    async def _run(self, prompt: str | None, answers: Sequence[Answer]) -> AgentState:
        env, state, failed = self._env, None, False
        if self._args.budget is not None:
            env = env.with_policy(Budget(tokens=self._args.budget))
        try:
            task = await self._agent.task(self._kept.journal, prompt, answers)
            async with asking(env, self.screen) as env, task.open(env) as run:
                state = run.state
                self._view.start()
                async for event in run:
                    self._view.show(event)
                    await self.screen.output.drain()
        except Exception as error:
            failure, failed = as_command_error(error, self.model), True
            if state is not None:
                spent = {"steps": state.steps, "usage": to_json(state.usage), "cost": state.cost}
                failure.details.update(spent)
            raise failure from error
        finally:
            if state is not None:
                self._view.finish(state, None if failed else self._way_to_resume(state))
        return run.state

    def _way_to_resume(self, state: AgentState) -> list[str] | None:
        if state.outcome != "suspended":
            return None
        kept = self._kept
        if isinstance(kept.journal, MemoryJournal) and self._args.command == "run":
            kept.journal = HistoryFile.temporary(state.history)
        return resume_command(self._args, kept.options) if kept.options else None


@asynccontextmanager
async def open_dialogue(plan: Plan, kept: Kept, output: Output) -> AsyncIterator[Dialogue]:
    screen = Screen(output)
    async with screen.running(), plan.open(screen) as agent:
        yield Dialogue(agent, kept, screen)
