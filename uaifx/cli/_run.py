"""`uaifx run`: answer one prompt, or resume a suspended run."""

from argparse import Namespace

from uaifx.agents import open_questions

from ._dialogue import Suspended, make_plan, open_dialogue
from ._errors import Stopped, UsageError
from ._input import read_prompt
from ._output import Output
from ._resuming import read_answers
from ._signals import Signals, run_until_signal


def main(args: Namespace, output: Output) -> int:
    plan = make_plan(args)
    history = plan.file.loaded if plan.file else ()
    if args.prompt is None and not open_questions(history):
        raise UsageError(f"--history {args.history} has no open question. Give a prompt.")
    answers = read_answers(args, history)
    prompt = None if args.prompt is None else read_prompt(args.prompt, "run")
    asked = False

    async def run(_: Signals) -> int:
        nonlocal asked
        async with open_dialogue(plan, output) as dialogue:
            asked = True
            try:
                await dialogue.ask(prompt, answers)
            except Suspended:
                dialogue.show_open_questions()
                raise
        return 0

    try:
        return run_until_signal(run, output)
    except Stopped as stop:
        stop.in_json = not asked  # else the result line, which has the usage, stays the last
        raise
