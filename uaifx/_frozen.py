"""`attrs.frozen` for the packages that `import uaifx` loads. Any package may import it.

attrs compiles each method of each class from source, and `__repr__` and `__hash__` alone took a
fifth of our import. Here they read the fields instead, with the same results. `__eq__` stays
attrs's, since pytest shows which fields differ only for that one.
"""

import functools
import operator
import reprlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs


def _frozen(cls: Any = None, *, repr: bool = True, eq: bool = True, **options: Any) -> Any:
    if cls is None:
        return functools.partial(_frozen, repr=repr, eq=eq, **options)
    made: Any = attrs.frozen(cls, repr=False, eq=eq, unsafe_hash=False, **options)
    if repr and "__repr__" not in vars(cls):
        made.__repr__ = _repr_for(made)
    if eq:
        made.__hash__ = _hash_for(made)
    return made


def _repr_for(cls: Any) -> Callable[[object], str]:
    shown = {
        one.name: repr if one.repr is True else one.repr for one in attrs.fields(cls) if one.repr
    }

    @reprlib.recursive_repr()
    def __repr__(self: object) -> str:
        fields = [f"{name}={show(getattr(self, name))}" for name, show in shown.items()]
        return f"{type(self).__qualname__.rpartition('>.')[2]}({', '.join(fields)})"

    return __repr__


def _hash_for(cls: Any) -> Callable[[object], int]:
    hashed = [one for one in attrs.fields(cls) if (one.eq if one.hash is None else one.hash)]
    assert not any(one.eq_key for one in hashed), "A field with eq=function needs attrs.frozen."
    key = operator.attrgetter("__class__.__name__", *[one.name for one in hashed])
    return lambda self: hash(key(self))


if TYPE_CHECKING:  # type checkers know it by its name
    from attrs import frozen as frozen
else:
    frozen = _frozen
