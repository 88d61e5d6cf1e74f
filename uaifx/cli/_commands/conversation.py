"""`uaifx run` and `uaifx chat`: answer one prompt, or hold a conversation."""

import os
from argparse import Namespace
from contextlib import nullcontext

import trio

from uaifx.agents import open_questions

from .._dialogue import Dialogue, Suspended, open_dialogue
from .._errors import CommandError, Stopped, UsageError
from .._history import open_kept
from .._loading.plan import make_plan
from .._resuming import read_answers
from .._terminal.asking import can_ask
from .._terminal.input import check_nothing_came_late, open_lines, read_prompt
from .._terminal.output import Output
from .._terminal.reporting import report
from .._terminal.signals import Signals, ignoring_ctrl_c, run_until_signal


def run(args: Namespace, output: Output) -> int:
    plan = make_plan(args)
    prompt = None if args.prompt is None else read_prompt(args.prompt, output)
    asked = False

    async def run(_: Signals) -> int:
        nonlocal asked
        async with open_kept(args) as kept:
            history = await kept.history()
            answers = read_answers(args, history)
            if prompt is None and (not history or history[-1].role == "assistant"):
                raise UsageError("This conversation has nothing to go on with. Give a prompt.")
            async with open_dialogue(plan, kept, output) as dialogue:
                asked = True
                try:
                    await dialogue.ask(prompt, answers)
                except Suspended:
                    await dialogue.show_open_questions()
                    raise
        if prompt is not None:
            check_nothing_came_late()
        return 0

    try:
        return run_until_signal(run, output)
    except Stopped as stop:
        stop.in_json = not asked  # else the result line, which has the usage, stays the last
        raise


def chat(args: Namespace, output: Output) -> int:
    plan = make_plan(args)
    typed = os.isatty(0)

    async def chat(signals: Signals) -> int:
        status = 0

        async def turn(prompt: str | None) -> None:
            nonlocal status
            try:
                await (_ask_typed(dialogue, prompt, signals) if typed else dialogue.ask(prompt))
            except CommandError as error:
                report(error, output, as_json=args.json, verbose=args.verbose)
                status = error.status

        async with (
            open_kept(args) as kept,
            open_dialogue(plan, kept, output) as dialogue,
            open_lines(output) as read_line,
        ):
            history = await kept.history()
            if typed:
                _greet(dialogue, len(history))
            # Between turns Ctrl-C has nothing to stop. With piped input it ends the command.
            with signals.on_ctrl_c(lambda: None) if typed else nullcontext():
                if can_ask(output) and open_questions(history):
                    await turn(None)
                while True:
                    await output.drain(0)
                    with ignoring_ctrl_c() if typed else nullcontext():  # it is the editor's
                        line = await read_line()
                    if line is None:
                        break
                    if line.strip():
                        await turn(line)
            await dialogue.show_open_questions()
        # A person saw each failure as it happened; a script has only the status.
        return 0 if typed else status

    return run_until_signal(chat, output)


def _greet(dialogue: Dialogue, messages: int) -> None:
    earlier = f", {messages} earlier messages" if messages else ""
    dialogue.screen.line(
        f"{dialogue.model.id}{earlier}. Ctrl-C stops a turn; Ctrl-D leaves.", "dim"
    )


async def _ask_typed(dialogue: Dialogue, prompt: str | None, signals: Signals) -> None:
    with trio.CancelScope() as turn, signals.on_ctrl_c(turn.cancel):
        try:
            await dialogue.ask(prompt)
        except* KeyboardInterrupt:  # raised in a tool that was blocking the loop
            turn.cancel()
    if turn.cancel_called:
        dialogue.screen.line("Stopped. The conversation is kept.", "dim")
