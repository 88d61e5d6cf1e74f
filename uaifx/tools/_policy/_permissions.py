"""Who may call what: rules on cards, and cards in wallets."""

import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import translate
from typing import Literal, final

import attrs

from uaifx._frozen import frozen
from uaifx.effect import Policy
from uaifx.llm import Json, ToolCall

from .._errors import InvalidRule
from .._handles import Handle
from ._paths import PathGlob, alternatives
from ._patterns import Pattern, as_path, checked, is_predicate, matches

_TOOL_GLOB = re.compile(r"[\w.:*?\[\]!-]+", re.ASCII)


@final
@frozen(repr=False)
class Rule:
    """Made by `allow` and `deny`."""

    verb: Literal["allow", "deny", "RequireApproval"]
    tool: str
    arguments: Mapping[str, Pattern] = attrs.field(hash=False)
    _names: Callable[[str], object] = attrs.field(eq=False)
    _paths: Mapping[str, PathGlob] = attrs.field(eq=False)
    outline: str = attrs.field(eq=False)
    """Rules with the same one fit the same tools."""

    def __repr__(self) -> str:
        arguments = "".join(f", {key}={pattern!r}" for key, pattern in self.arguments.items())
        return f"{self.verb}({self.tool!r}{arguments})"

    @property
    def guards(self) -> bool:
        """Whether a match holds a call back, so that a doubtful one must count."""
        return self.verb != "allow"

    def names(self, tool: str) -> bool:
        return bool(self._names(tool))

    def covers(self, name: str, arguments: Json) -> bool:
        if not self._names(name):
            return False
        if arguments is None:
            return self.guards or not self.arguments
        return all(
            matches(pattern, arguments, key, denying=self.guards)
            or (key in self._paths and matches(self._paths[key], arguments, key, denying=True))
            for key, pattern in self.arguments.items()
        )


def _rule(
    verb: Literal["allow", "deny", "RequireApproval"], tool: str, arguments: Mapping[str, Pattern]
) -> Rule:
    if not isinstance(tool, str):
        raise TypeError(f"{verb} takes the name of a tool, or a glob, not {tool!r}.")
    globs = alternatives(tool)
    if ".*" in tool or not all(map(_TOOL_GLOB.fullmatch, globs)):
        raise InvalidRule(
            f"{verb}({tool!r}) can match no tool. Write a name, or a glob such as 'fs__*' or "
            "'{read,write}'. Arguments follow as keywords."
        )
    patterns = {key: checked(key, pattern) for key, pattern in arguments.items()}
    paths = {k: path for k, p in patterns.items() if verb != "allow" and (path := as_path(k, p))}
    kinds = {k: p if isinstance(p, str | int | float) else type(p) for k, p in patterns.items()}
    names = re.compile("|".join(map(translate, globs))).match
    return Rule(verb, tool, patterns, names, paths, repr((verb, tool, kinds)))


def allow(tool: str, /, **arguments: Pattern) -> Rule:
    """A rule that allows the calls of `tool` in which all `arguments` match.

    ```python
    allow("fs__read", path=PathGlob("project/**"), lines=lambda lines: lines <= 500)
    ```

    Args:
        tool: The name that the model sees, including any namespace, or a glob over such names.
        arguments: A plain value, a `Glob`, a `PathGlob`, or a sync function of the JSON value.
            Write `**{"file.path": ...}` for a nested field. A list needs at least one item, and all
            must match. An argument that is absent or null matches no glob.

    Raises:
        InvalidRule: If the rule could never match. One that does not fit a tool's arguments raises
            when a run or call with that tool begins.
    """
    return _rule("allow", tool, arguments)


def deny(tool: str, /, **arguments: Pattern) -> Rule:
    """As `allow`, but it outranks every allow rule in the wallet, and any item of a list counts.

    A name that narrowly misses a tool which may run, such as `bash` for `bash__run`, also raises
    `InvalidRule` when a run begins.
    """
    return _rule("deny", tool, arguments)


@attrs.define(eq=False)
class _Grant:
    rules: tuple[Rule, ...]
    parent: "_Grant | None"
    revoked: bool = False

    def lineage(self) -> Iterator["_Grant"]:
        grant: _Grant | None = self
        while grant is not None:
            yield grant
            grant = grant.parent

    def allows(self, name: str, arguments: Json) -> bool:
        allowing = [rule for rule in self.rules if not rule.guards]
        if self.revoked or not allowing:
            return not self.revoked and self.parent is not None
        return any(rule.covers(name, arguments) for rule in allowing)


@final
class Card(Handle):
    """A set of rules that can be narrowed and revoked: `Card(allow(...), deny(...))`."""

    def __init__(self, *rules: Rule) -> None:
        if not all(isinstance(rule, Rule) for rule in rules):
            raise TypeError('A card takes rules, as in Card(allow("search")).')
        self._grant = _Grant(rules, None)

    def __repr__(self) -> str:
        return f"Card({', '.join(map(repr, self._grant.rules))})"

    def derive(self, *rules: Rule) -> "Card":
        """A card for what both this one and `rules` allow. Without allow rules it keeps ours."""
        derived = Card(*rules)
        derived._grant.parent = self._grant
        return derived

    def revoke(self) -> None:
        """From the next check on, this card and those derived from it allow nothing.

        Their deny rules still hold, so revoking never widens a wallet.
        """
        self._grant.revoked = True

    @property
    def revoked(self) -> bool:
        """Whether this card, or one that it was derived from, was revoked."""
        return any(grant.revoked for grant in self._grant.lineage())


@final
class Wallet(Policy):
    """A policy: under `env.with_policy(Wallet(*cards))`, whatever no card allows is `denied`.

    Every wallet of an environment must agree, so adding one can only narrow.
    """

    __slots__ = ("cards", "rules")

    def __init__(self, *cards: Card) -> None:
        if not all(isinstance(card, Card) for card in cards):
            raise TypeError('A wallet takes cards, as in Wallet(Card(allow("search"))).')
        self.cards = cards
        grants = (grant for card in cards for grant in card._grant.lineage())
        self.rules = tuple(rule for grant in grants for rule in grant.rules)

    def permits(self, name: str, arguments: Json) -> bool:
        """`arguments` is None where they cannot be known, so that only rules by name allow."""
        if any(rule.guards and rule.covers(name, arguments) for rule in self.rules):
            return False
        lineages = (card._grant.lineage() for card in self.cards)
        return any(all(grant.allows(name, arguments) for grant in line) for line in lineages)


@final
class RequireApproval(Policy):
    """A policy under which some calls need approval, in sub-agents too.

    ```python
    env.with_policy(RequireApproval("pay", euros=lambda euros: euros > 100))
    env.with_policy(RequireApproval(lambda call: call.name not in harmless))
    ```

    Args:
        predicate: A tool's name or a glob, which with `arguments` works as in `deny`. Or a sync
            function of the `ToolCall`, whose arguments are decoded and have their defaults.
    """

    __slots__ = ("predicate", "rules")

    def __init__(self, predicate: str | Callable[[ToolCall], bool], **arguments: Pattern) -> None:
        self.rules: tuple[Rule, ...] = ()
        self.predicate: Callable[[ToolCall], bool]
        if isinstance(predicate, str):
            self.rules = (rule := _rule("RequireApproval", predicate, arguments),)
            self.predicate = lambda call: (
                rule.names(call.name) and rule.covers(call.name, call.input)
            )
        elif is_predicate(predicate) and not arguments:
            self.predicate = predicate
        else:
            raise TypeError(
                "RequireApproval takes a tool's name, or a sync function of a ToolCall."
            )
