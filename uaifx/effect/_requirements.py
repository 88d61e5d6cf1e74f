"""What a piece of work needs: read from its annotations, checked before it runs."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Never, NoReturn, TypeVar, Union

if sys.version_info >= (3, 14):
    from annotationlib import Format

_UNIONS = (Union, types.UnionType)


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
    signature = signature_of(function)
    by_position = [p for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
    if parameter is None:
        annotation = signature.return_annotation
    elif parameter < len(by_position):
        annotation = by_position[parameter].annotation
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
        return _unalias(typing.get_type_hints(holder, names, _closure_of(source))["hint"])
    except NameError as error:
        raise TypeError(
            f"Cannot resolve the annotation {annotation!r} of {name_of(function)}: {error}. "
            "It is read at run time, so define it at module level, above the function."
        ) from None


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """What is left to pass to `function`, with no annotation evaluated."""
    if isinstance(function, functools.partial):  # a `__wrapped__` would hide the bound arguments
        function = functools.partial(function.func, *function.args, **function.keywords)
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _closure_of(function: Any) -> dict[str, object]:
    """The local names that `function` uses, such as a service class beside it in a test."""
    names = {}
    for index, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # not assigned yet
            names[function.__code__.co_freevars[index]] = cell.cell_contents
    return names


def single_key(key: object) -> object:
    """The key that a declaration of `key` would ask for: without aliases or `Annotated`."""
    key = _unalias(key)
    if key is None or isinstance(key, str) or typing.get_origin(key) in _UNIONS:
        raise TypeError(f"A service's key must be one type, not {key!r}.")
    return key


def declared_services(annotation: object, owner: str) -> Requirements:
    """The services in an annotation such as `Context[A | B]`."""
    arguments = typing.get_args(annotation)
    return Requirements(_keys(arguments[0], owner) if arguments else (), owner)


def name_of(function: object) -> str:
    return getattr(function, "__name__", None) or type(function).__name__


def _keys(declared: object, owner: str) -> Iterator[object]:
    declared = _unalias(declared)
    if typing.get_origin(declared) in _UNIONS:
        for member in typing.get_args(declared):
            yield from _keys(member, owner)
    elif declared is Any or declared is type(None) or isinstance(declared, TypeVar):
        raise TypeError(
            f"{owner} declares {key_name(declared)} as a service. Name each service, as in "
            "Context[A | B], or write Never if there are none."
        )
    elif declared is not Never and declared is not NoReturn:
        yield declared


def _unalias(annotation: Any) -> Any:
    while True:
        if type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        elif typing.get_origin(annotation) is Annotated:
            annotation = annotation.__origin__
        else:
            return annotation
