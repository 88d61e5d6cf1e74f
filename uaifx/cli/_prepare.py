"""`uaifx prepare`: show what `run` would send first, and the patches that shaped it."""

from argparse import Namespace

from uaifx.client import Client, model
from uaifx.wire import Prepared

from ._history import HistoryFile
from ._input import read_prompt
from ._models import Embedded, build_request, choose_model
from ._output import Output
from ._text import one_line, readable_json, versioned_line
from ._toolset import load_toolset


def main(args: Namespace, output: Output) -> int:
    chosen = choose_model(args.model, args.base_url, needs_key=False)
    if isinstance(chosen, Embedded):  # it gets a port only when it is served
        chosen = model(f"openai-compatible:{chosen.spec}", base_url="http://127.0.0.1/v1")
    history = () if args.history is None else HistoryFile(args.history, read_only=True).loaded
    prompt = None if args.prompt is None and history else read_prompt(args.prompt or "", "prepare")
    toolkit = load_toolset(args).listed(output)
    request = build_request(args, chosen, history, prompt).evolve(tools=toolkit)
    prepared = Client().prepare(request)
    stdout = output.stdout
    stdout.write(_as_json(prepared) if args.json else _for_a_person(prepared, stdout.encoding))
    return 0


def _as_json(prepared: Prepared) -> str:
    patches = [{"id": id, "reason": reason} for id, reason in prepared.patch_reasons.items()]
    return versioned_line(
        {
            "type": "prepared",
            "url": prepared.url,
            "headers": prepared.headers,
            "target": prepared.redacted_target,
            "patches": patches,
        }
    )


def _for_a_person(prepared: Prepared, encoding: str) -> str:
    head = [f"POST {prepared.url}", *(f"{name}: {v}" for name, v in prepared.headers.items())]
    trace = [f"  {one_line(f'{id}: {why}')}" for id, why in prepared.patch_reasons.items()]
    paragraphs = [
        "\n".join(map(one_line, head)),
        readable_json(prepared.redacted_target, indent=2, encoding=encoding),
        "\n".join(["patches:", *trace]) if trace else "patches: none",
    ]
    return "\n\n".join(paragraphs) + "\n"
