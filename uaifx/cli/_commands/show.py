"""`uaifx show`: list the conversations in a store, or print one."""

import os
from argparse import Namespace
from collections.abc import Sequence

from uaifx.agents import Transcript, entries_for
from uaifx.encoding import event_json, start_json
from uaifx.llm import to_json
from uaifx.store import JournalStatus, Store

from .._errors import UsageError, writing
from .._history import HistoryFile, journal_named, open_named_store
from .._terminal.output import Output
from .._terminal.reporting import warn
from .._terminal.signals import Signals, run_until_signal
from .._text import describe_cost, json_line, one_line, versioned_line
from .._timeline.page import as_page
from .._timeline.steps import Entry, fold, local_time
from .._timeline.text import as_text

_PAGE = 200


def show(args: Namespace, output: Output) -> int:
    async def from_store(_: Signals) -> None:
        async with open_named_store(args.store, create=False) as store:
            if args.conversation is None:
                await _list(store, args, output)
                return
            journal = journal_named(store, args.conversation)
            was_running = (await journal.status()).running
            if not (entries := await journal.entries()):
                raise UsageError(
                    f"There is no conversation {journal.id!r}. Leave it out for a list."
                )
            is_running = was_running or (await journal.status()).running
        _print(journal.id, [(one.time, one.data) for one in entries], is_running, args, output)

    if args.history is None:
        run_until_signal(from_store, output)
    elif history := HistoryFile(args.history).load():
        _print(args.history, [(None, one) for one in entries_for(history)], False, args, output)
    else:
        raise UsageError(f"There is no conversation in {args.history}. Check the path.")
    return 0


def _print(
    title: str, entries: Sequence[Entry], is_running: bool, args: Namespace, output: Output
) -> None:
    if args.json:
        output.stdout.write(json_line(start_json()))
        transcript = Transcript()
        for time, data in entries:
            for event in transcript.read(data):
                record = event_json(event, trusted=True) | {"time": time and time.isoformat()}
                output.stdout.write(json_line(record))
        return
    timeline = fold(title, entries, is_running=is_running)
    if args.html is None:
        output.stdout.write("\n".join(as_text(timeline, verbose=args.verbose)).rstrip() + "\n")
        return
    if os.path.realpath(args.html) == os.path.realpath(args.history or args.store):
        raise UsageError(f"--html {args.html} would replace the conversation. Name another file.")
    page = as_page(timeline)
    with writing(args.html, UsageError, "--html"):
        fd = os.open(args.html, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)  # as its source
        with open(fd, "w", encoding="utf-8") as file:
            file.write(page)


async def _list(store: Store, args: Namespace, output: Output) -> None:
    after, found = "", False
    while page := await store.journals(args.prefix, after=after, limit=_PAGE):
        after = page[-1].id
        for status in page:
            if status.updated is None:
                continue
            if not (found or args.json):
                output.stdout.write(_row("UPDATED", "OUTCOME", "TOKENS", "COST", "ID"))
            found = True
            entries = await store.journal(status.id).entries()
            output.stdout.write(_entry(status, Transcript(one.data for one in entries), args.json))
            await output.drain()
    if not found:
        warn("There are no conversations.", output)


def _entry(status: JournalStatus, transcript: Transcript, as_json: bool) -> str:
    assert status.updated is not None
    for closing in () if status.running else transcript.closing():
        transcript.read(closing)
    outcome, usage = transcript.state.outcome or "running", transcript.usage
    if as_json:
        about = {"id": status.id, "updated": status.updated.isoformat(), "outcome": outcome}
        spent = {"usage": to_json(usage), "cost": transcript.cost}
        return versioned_line({"type": "conversation", **about, **spent})
    tokens = f"{(usage.input_tokens or 0) + (usage.output_tokens or 0):,}"
    cost = describe_cost(transcript.cost)
    return _row(local_time(status.updated), outcome, tokens, cost, one_line(status.id))


def _row(updated: str, outcome: str, tokens: str, cost: str, id: str) -> str:
    return f"{updated:24}  {outcome:11}  {tokens:>10}  {cost:>9}  {id}\n"
