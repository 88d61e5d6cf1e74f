"""Who may call what: rules on cards, and cards in wallets."""

from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase

import attrs

from uaifx.effect import Policy
from uaifx.llm import Json, ToolCall

from .._handles import Handle
from ._patterns import Pattern, checked, is_predicate, matches


@attrs.frozen
class Rule:
    """Made by `allow` and `deny`."""

    denying: bool
    tool: str
    arguments: Mapping[str, Pattern] = attrs.field(hash=False)

    def covers(self, name: str, arguments: Json) -> bool:
        return fnmatchcase(name, self.tool) and all(
            self.denying
            if arguments is None
            else matches(pattern, arguments, key, denying=self.denying)
            for key, pattern in self.arguments.items()
        )


def allow(tool: str, /, **arguments: Pattern) -> Rule:
    """Allow the tools whose final name matches the glob `tool`, where all `arguments` match."""
    return Rule(False, tool, {name: checked(name, value) for name, value in arguments.items()})


def deny(tool: str, /, **arguments: Pattern) -> Rule:
    """As `allow`, but it outranks every allow rule in the wallet."""
    return attrs.evolve(allow(tool, **arguments), denying=True)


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
        allowing = [rule for rule in self.rules if not rule.denying]
        if self.revoked or not allowing:
            return not self.revoked and self.parent is not None
        return any(rule.covers(name, arguments) for rule in allowing)


class Card(Handle):
    """A revocable grant: `Card(allow(...), deny(...))`."""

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
        return any(grant.revoked for grant in self._grant.lineage())


class Wallet(Policy):
    """Policy: with `env.with_policy(Wallet(*cards))`, whatever no card allows is `denied`.

    Every wallet of an environment must agree, so adding one can only narrow.
    """

    __slots__ = ("cards",)

    def __init__(self, *cards: Card) -> None:
        if not all(isinstance(card, Card) for card in cards):
            raise TypeError('A wallet takes cards, as in Wallet(Card(allow("search"))).')
        self.cards = cards

    def permits(self, name: str, arguments: Json) -> bool:
        """`arguments` is None where they cannot be known, so that only rules by name allow."""
        lineages = [[*card._grant.lineage()] for card in self.cards]
        rules = (rule for lineage in lineages for grant in lineage for rule in grant.rules)
        if any(rule.denying and rule.covers(name, arguments) for rule in rules):
            return False
        return any(all(grant.allows(name, arguments) for grant in line) for line in lineages)


@attrs.frozen
class RequireApproval(Policy):
    """Policy: calls for which `predicate` is true need approval, whichever tool they go to."""

    predicate: Callable[[ToolCall], bool]

    def __attrs_post_init__(self) -> None:
        if not is_predicate(self.predicate):
            raise TypeError("RequireApproval takes a sync function of a ToolCall.")
