"""`uaifx run`: answer one prompt."""

from argparse import Namespace

from ._dialogue import make_plan, open_dialogue
from ._errors import Stopped
from ._input import read_prompt
from ._output import Output
from ._signals import Signals, run_until_signal


def main(args: Namespace, output: Output) -> int:
    plan = make_plan(args)
    prompt = read_prompt(args.prompt, "run")
    asked = False

    async def run(_: Signals) -> int:
        nonlocal asked
        async with open_dialogue(plan, output) as dialogue:
            asked = True
            await dialogue.ask(prompt)
        return 0

    try:
        return run_until_signal(run, output)
    except Stopped as stop:
        stop.in_json = not asked  # else the result line, which has the usage, stays the last
        raise
