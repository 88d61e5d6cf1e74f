"""Keeps what a call's middleware hides out of exceptions and logs.

The log is written below the middleware, so it cannot be left to the one that hides.
"""

import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from uaifx._frozen import frozen
from uaifx.effect import Env, Policy

from ._middleware import Installed, Middleware

Hider: TypeAlias = Callable[[str], str]

_GROUP_MARGIN = re.compile(r"(?m)^ +\| ")  # it would break up a secret of several lines


class RedactedError(Exception):
    """Stands for an exception that showed a secret. Its note is the redacted traceback."""


@frozen
class _Hiding(Policy):
    hide: Hider


def hiding(env: Env[Any], stack: Iterable[Middleware[Any]]) -> Env[Any]:
    """The environment for a call through `stack`, and for the calls that it makes."""
    for one in stack:
        if one.hides is not None:
            env = env.with_policy(_Hiding(one.hides))
    return env


def hiders(env: Env[Any]) -> list[Hider]:
    installed = (one.middleware.hides for one in env.policies(Installed))
    return [*filter(None, installed), *(one.hide for one in env.policies(_Hiding))]


def hidden(text: str, hiders: Sequence[Hider]) -> str:
    for hide in hiders:
        text = hide(text)
    return text


def without_secrets(error: Exception, hiders: Sequence[Hider]) -> Exception:
    """`error` itself if printing it shows nothing to hide. There is no general way to edit one."""
    if not hiders:
        return error
    report = _GROUP_MARGIN.sub("", "".join(traceback.format_exception(error)))
    try:
        message, shown = f"{type(error).__name__}: {error}", repr(error)
    except Exception:  # as the traceback module allows for
        message = shown = type(error).__name__
    masked = hidden(report, hiders)
    if masked == report and hidden(shown, hiders) == shown:
        return error
    redacted = RedactedError(hidden(message, hiders))
    redacted.add_note(masked.rstrip())
    return redacted
