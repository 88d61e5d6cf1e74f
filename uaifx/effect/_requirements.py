"""What a piece of work needs: read from its annotations, checked before it runs."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, Never, NoReturn, TypeVar, Union


def key_name(key: object) -> str:
    return key.__name__ if isinstance(key, type) else repr(key)


class MissingRequirement(LookupError):
    """An environment lacks services. `missing` maps each key to the names of what needs it."""

    def __init__(self, missing: Mapping[object, tuple[str, ...]], advice: str = "") -> None:
        super().__init__(missing, advice)
        self.missing = missing
        first = key_name(next(iter(missing)))
        self._advice = advice or f"Add it with env.bind({first}).to(...) or a Layer."

    def __str__(self) -> str:
        needs = (
            key_name(key) + (f" (needed by {', '.join(users)})" if users else "")
            for key, users in self.missing.items()
        )
        return f"Missing service: {'; '.join(needs)}. {self._advice}"


class Requirements(Mapping[object, tuple[str, ...]]):
    """The run-time form of `R`: service keys, each with the names of what needs it."""

    __slots__ = ("_users",)

    def __init__(self, keys: Iterable[object] = (), needed_by: str = "") -> None:
        self._users: dict[object, tuple[str, ...]] = dict.fromkeys(keys, (needed_by,))

    def __getitem__(self, key: object) -> tuple[str, ...]:
        return self._users[key]

    def __iter__(self) -> Iterator[object]:
        return iter(self._users)

    def __len__(self) -> int:
        return len(self._users)

    def __repr__(self) -> str:
        return f"Requirements({', '.join(self.names)})"

    def __or__(self, other: "Requirements") -> "Requirements":
        return Requirements.union((self, other))

    @property
    def names(self) -> list[str]:
        return [key_name(key) for key in self._users]

    @staticmethod
    def union(parts: Iterable["Requirements"]) -> "Requirements":
        users: dict[object, dict[str, None]] = {}
        for part in parts:
            for key, names in part._users.items():
                users.setdefault(key, {}).update(dict.fromkeys(names))
        merged = Requirements()
        merged._users = {key: tuple(names) for key, names in users.items()}
        return merged

    def without(self, provided: Container[object]) -> "Requirements":
        rest = Requirements()
        rest._users = {key: users for key, users in self._users.items() if key not in provided}
        return rest

    def check(self, provided: Container[object]) -> None:
        """Raise `MissingRequirement` unless every key is in `provided`."""
        if not all(key in provided for key in self._users):
            raise MissingRequirement(dict(self.without(provided)))


def annotation_of(function: Callable[..., object], parameter: int | None) -> Any:
    """The resolved annotation of one parameter, or of the return value. None if it has none.

    The other annotations are not evaluated, so they may name types that exist only for checkers.
    """
    signature = inspect.signature(function)
    if parameter is None:
        annotation = signature.return_annotation
    elif parameter < len(signature.parameters):
        annotation = list(signature.parameters.values())[parameter].annotation
    else:
        return None
    if annotation is signature.empty:
        return None
    while isinstance(function, functools.partial):
        function = function.func
    source = inspect.unwrap(function)
    names = getattr(source, "__globals__", None) or vars(inspect.getmodule(source) or types)
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return _unalias(typing.get_type_hints(holder, names)["hint"])
    except NameError as error:
        raise TypeError(
            f"Cannot resolve the annotation {annotation!r} of {name_of(function)}: {error}. "
            "It is read at run time, so define it at module level, above the function."
        ) from None


def declared_services(annotation: object, owner: str) -> Requirements:
    """The services in an annotation such as `Context[A | B]`."""
    arguments = typing.get_args(annotation)
    return Requirements(_keys(arguments[0], owner) if arguments else (), owner)


def name_of(function: object) -> str:
    return getattr(function, "__name__", None) or type(function).__name__


def _keys(declared: object, owner: str) -> Iterator[object]:
    declared = _unalias(declared)
    if typing.get_origin(declared) in (Union, types.UnionType):
        for member in typing.get_args(declared):
            yield from _keys(member, owner)
    elif declared is Any or declared is type(None) or isinstance(declared, TypeVar):
        raise TypeError(
            f"{owner} declares {key_name(declared)} as a service. Name each service, as in "
            "Context[A | B], or leave out the brackets if there are none."
        )
    elif declared is not Never and declared is not NoReturn:
        yield declared


def _unalias(annotation: Any) -> Any:
    while type(annotation).__name__ == "TypeAliasType":
        annotation = annotation.__value__
    return annotation
