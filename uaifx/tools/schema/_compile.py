"""The one walk over a type, which gives its tree of nodes."""

import math
import types
import typing
from collections import abc, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import Enum, Flag
from typing import Annotated, Any, ForwardRef, NewType, TypeVar, get_args, get_origin

import typing_extensions as extensions
from typing_extensions import is_typeddict

from uaifx.effect._requirements import signature_of
from uaifx.llm._json import MAX_DEPTH

from ._collections import Array, Dictionary, FixedTuple
from ._constraints import Described, annotate
from ._docstrings import split_docstring
from ._dynamic import ANYTHING
from ._errors import UnsupportedType, shorten, unsupported
from ._fields import Field, fields_of, is_pydantic
from ._formats import Formatted, formatted
from ._hints import bind, declarations, enclosing_names, module_of, own_names, resolve, substitute
from ._node import Node, Recursive, Role, unwrapped
from ._records import Record
from ._scalars import INTEGER, NULL, SCALARS, STRING, Choice, plain
from ._unions import Union

_ARRAYS: dict[object, type] = {
    list: list,
    set: set,
    frozenset: frozenset,
    deque: deque,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Collection: list,
    abc.Iterable: list,
    abc.Set: frozenset,
    abc.MutableSet: set,
}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_QUALIFIERS = (extensions.Required, extensions.NotRequired, extensions.ReadOnly, typing.Final)
_ALIASES = (extensions.TypeAliasType, getattr(typing, "TypeAliasType", extensions.TypeAliasType))


class Compiler:
    """Compiles one type. `where` is always the path to show in an error.

    For "arguments", fields that a class computes for itself are left out.
    """

    def __init__(self, role: Role = "either") -> None:
        self._role = role
        # Lists and not dicts, since `Annotated` can make a type unhashable.
        self._open: list[tuple[Any, Recursive]] = []
        self._done: list[tuple[Any, Node]] = []
        self._recursive: set[Recursive] = set()

    def compile(self, annotation: Any, where: str) -> Node:
        if type(annotation) is type and annotation in SCALARS:
            return SCALARS[annotation]
        if annotation is None:
            return NULL
        if annotation is Any or annotation is object:
            return ANYTHING
        if annotation is extensions.LiteralString:
            return STRING
        if annotation is typing.Self and self._open:
            return self.compile(self._open[-1][0], where)
        if isinstance(annotation, NewType):
            return self.compile(annotation.__supertype__, where)
        if isinstance(annotation, TypeVar):
            return self._variable(annotation, where)
        if isinstance(annotation, str | ForwardRef):
            raise unsupported(
                where,
                f"cannot resolve {annotation!r}. Give the type itself; a recursive alias "
                "needs a `type` statement or TypeAliasType",
            )

        origin: Any = get_origin(annotation) or annotation
        arguments = get_args(annotation)
        if origin is Annotated:
            if any(map(is_pydantic, arguments[1:])):
                return self._pydantic_annotated(annotation, where)
            node = self.compile(arguments[0], where)
            return annotate(node, arguments[1:], where, _label(arguments[0]))
        if origin in _QUALIFIERS and arguments:
            return self.compile(arguments[0], where)
        if origin in (typing.Union, types.UnionType) and arguments:
            return self._union(arguments, where)
        if origin in (typing.Literal, extensions.Literal):
            return _choice(arguments, "", annotation, where)
        if isinstance(origin, _ALIASES):
            return self._named(annotation, where, self._alias)
        if isinstance(origin, type):
            has_fields = hasattr(origin, "__pydantic_fields__")  # it may be a dataclass too
            if not has_fields and (found := self._class(annotation, origin, where)):
                return found
            if is_pydantic(origin):
                return self._pydantic(annotation, where)
        raise unsupported(
            where,
            f"{_label(annotation)} has no JSON form. Use a JSON type, an attrs class, "
            "a dataclass, a TypedDict or a Pydantic model",
        )

    def fields(self, fields: Iterable[Field], where: str) -> dict[Field, Node]:
        nodes = {}
        for field in fields:
            while get_origin(field.annotation) in _QUALIFIERS:
                field.annotation = get_args(field.annotation)[0]
            marks = getattr(field.annotation, "__metadata__", ())
            if any(map(_is_pydantic_field, (field.default, *marks))):
                from ._pydantic_fields import adopt_field

                if not adopt_field(field, self._role, f"{where}.{field.name}"):
                    continue
            compile = self._pydantic_annotated if field.by_pydantic else self.compile
            node = compile(field.annotation, f"{where}.{field.name}")
            # A description in the annotation itself is the closest, and wins.
            inline = get_origin(field.annotation) is Annotated and isinstance(node, Described)
            described = field.description and not inline
            nodes[field] = Described(node, str(field.description)) if described else node
        return nodes

    def _union(self, members: Sequence[Any], where: str) -> Node:
        """Pydantic chooses among its own models. The first that fits would drop others' fields."""
        models = [member for member in members if _holds_model(member)]
        if len(models) > 1:
            with suppress(UnsupportedType):  # it may hold an attrs class too
                together = self._pydantic(typing.Union[tuple(models)], where)  # noqa: UP007
                rest = [self.compile(one, where) for one in members if not _holds_model(one)]
                return Union([together, *rest]) if rest else together
        return Union([self.compile(member, where) for member in members])

    def _pydantic(self, annotation: Any, where: str) -> Node:
        from ._pydantic import PydanticNode

        return PydanticNode(annotation, self._role, where)

    def _pydantic_annotated(self, annotation: Any, where: str) -> Node:
        base, *metadata = get_args(annotation)
        try:
            node = self._pydantic(annotation, where)
        except UnsupportedType:
            # Pydantic does not know attrs classes. A `Field` may still describe or bound them.
            marks = [mark for item in metadata for mark in _marks_in(item)]
            if any(map(is_pydantic, marks)):
                raise
            return annotate(self.compile(base, where), marks, where, _label(base))
        words = [item for item in metadata if isinstance(item, str | extensions.Doc)]
        return annotate(node, words, where, _label(base))

    def _class(self, annotation: Any, cls: type, where: str) -> Node | None:
        arguments = get_args(annotation)
        if cls is tuple:
            if not hasattr(annotation, "__args__") or arguments[1:] == (...,):
                return Array(tuple, self.compile(arguments[0] if arguments else Any, f"{where}[]"))
            if any(getattr(argument, "__unpacked__", False) for argument in arguments):
                return None
            return FixedTuple([self.compile(a, f"{where}[{i}]") for i, a in enumerate(arguments)])
        if cls in _ARRAYS and len(arguments) <= 1:
            array = Array(_ARRAYS[cls], self.compile((*arguments, Any)[0], f"{where}[]"))
            if array.unique and not array.item.hashable:
                raise unsupported(where, f"the items of {_label(annotation)} are not hashable")
            return array
        if cls in _MAPPINGS and len(arguments) in (0, 2):
            key, item = (self.compile(a, f"{where}[]") for a in arguments or (Any, Any))
            core = unwrapped(key)
            is_text = core in (STRING, INTEGER, ANYTHING) or isinstance(core, Choice | Formatted)
            if not (is_text or core.can_be_key):
                raise unsupported(where, f"{_label(arguments[0])} cannot be the key of an object")
            return Dictionary(key, item)
        if issubclass(cls, Flag):
            raise unsupported(where, f"{_label(cls)} is a Flag; use a set of Enum members")
        if issubclass(cls, Enum):
            return _choice(list(cls), _documentation(cls)[0], cls, where)
        if is_typeddict(cls) or fields_of(cls) is not None:
            return self._named(annotation, where, self._record)
        return formatted(cls)

    def _variable(self, variable: TypeVar, where: str) -> Node:
        """A type variable that was given no type stands for all that it could be."""
        default = getattr(variable, "__default__", extensions.NoDefault)
        if default is not extensions.NoDefault:
            options: Sequence[Any] = [default]
        else:
            options = variable.__constraints__ or [variable.__bound__ or Any]
        hints = [resolve(option, module_of(variable), {}, where) for option in options]
        nodes = [self.compile(hint, where) for hint in hints]
        return nodes[0] if len(nodes) == 1 else Union(nodes)

    def _named(self, annotation: Any, where: str, build: Callable[[Any, str], Node]) -> Node:
        """Compile a class or alias once, and tie the knot if it turns up inside itself."""
        for seen, node in self._done:
            if seen == annotation:
                return node
        for seen, knot in self._open:
            if seen == annotation:
                self._recursive.add(knot)
                return knot
        origin = get_origin(annotation) or annotation
        if len(self._open) >= MAX_DEPTH:
            raise unsupported(shorten(where, 80), f"{origin.__name__} nests types without end")
        is_class = isinstance(origin, type)
        knot = Recursive(origin.__name__, "an object" if is_class else f"a {origin.__name__}")
        knot.hashable = origin.__hash__ is not None
        self._open.append((annotation, knot))
        node = build(annotation, where or origin.__name__)
        self._open.pop()
        if knot in self._recursive:
            if _stands_for(node, knot):
                raise unsupported(where, f"the alias {origin.__name__} is defined as itself")
            knot.target, knot.expected, knot.hashable = node, node.expected, node.hashable
            node = knot
        self._done.append((annotation, node))
        return node

    def _resolve(self, annotation: Any, owner: Any, where: str) -> Any:
        # Classes made inside a function are in no namespace, but may be among those under way.
        enclosing = (get_origin(seen) or seen for seen, _ in self._open)
        names = {
            cls.__name__: cls
            for cls in enclosing
            if "<locals>" in getattr(cls, "__qualname__", "") and cls.__module__ == owner.__module__
        }
        names = enclosing_names(owner) | names | own_names(owner)
        return resolve(annotation, module_of(owner), names, where)

    def _alias(self, annotation: Any, where: str) -> Node:
        alias = get_origin(annotation) or annotation
        try:
            value = self._resolve(alias.__value__, alias, where)
        except NameError as error:
            raise unsupported(where, f"cannot resolve {alias.__name__}: {error}") from error
        return self.compile(substitute(value, bind(alias, get_args(annotation))), where)

    def _record(self, annotation: Any, where: str) -> Node:
        cls = get_origin(annotation) or annotation
        declared = declarations(cls, get_args(annotation))
        if is_typeddict(cls):
            fields = [Field(name, required=name in cls.__required_keys__) for name in declared]
        else:
            fields = [
                f for f in fields_of(cls) or () if not (f.computed and self._role == "arguments")
            ]
            _check_constructor(cls, fields, where)
        for field in fields:
            hint, owner, bindings = declared.get(field.attribute, (field.annotation, cls, {}))
            hint = self._resolve(hint, owner, f"{where}.{field.name}")
            field.annotation = substitute(hint, bindings)
            if is_typeddict(cls):
                field.required = _is_required(field.annotation, field.required)
            for documented in dict.fromkeys((cls, owner)):
                named = _documentation(documented)[1]
                text = named.get(field.name) or named.get(field.attribute)
                field.description = field.description or text
        nodes = self.fields(fields, where)
        return Record(
            cls.__name__, None if is_typeddict(cls) else cls, nodes, _documentation(cls)[0]
        )


def _holds_model(annotation: Any) -> bool:
    is_model = isinstance(annotation, type) and hasattr(annotation, "__pydantic_fields__")
    return is_model or any(map(_holds_model, get_args(annotation)))


def _is_pydantic_field(item: object) -> bool:
    return any(cls.__module__ == "pydantic.fields" for cls in type(item).__mro__) and hasattr(
        item, "metadata"
    )


def _marks_in(item: Any) -> list[object]:
    return (
        [*item.metadata, *filter(None, [item.description])] if _is_pydantic_field(item) else [item]
    )


def _choice(options: Sequence[object], description: str, annotation: Any, where: str) -> Choice:
    values = [plain(option) for option in options]
    if not values or not all(
        type(value) in SCALARS and (type(value) is not float or math.isfinite(value))
        for value in values
    ):
        raise unsupported(
            where, f"{_label(annotation)} needs values that are strings, numbers, booleans or None"
        )
    return Choice(options, description)


def _stands_for(node: Node, knot: Recursive) -> bool:
    """Whether `node` reaches `knot` with no array or object between them."""
    node = unwrapped(node)
    members = node.members if isinstance(node, Union) else ()
    return node is knot or any(_stands_for(member, knot) for member in members)


def _is_required(annotation: Any, otherwise: bool) -> bool:
    """A TypedDict cannot see `Required` or `NotRequired` in an annotation that is a string."""
    while (origin := get_origin(annotation)) in (Annotated, extensions.ReadOnly):
        annotation = get_args(annotation)[0]
    return origin is extensions.Required or (otherwise and origin is not extensions.NotRequired)


def _check_constructor(cls: type, fields: Iterable[Field], where: str) -> None:
    """An `InitVar` or a custom `__init__` would otherwise fail each call, blaming the model."""
    try:
        signature_of(cls).bind(**{field.name: None for field in fields if not field.computed})
    except TypeError as error:
        raise unsupported(where, f"{_label(cls)} cannot be made from its fields: {error}") from None


def _documentation(cls: type) -> tuple[str, dict[str, str]]:
    docstring = vars(cls).get("__doc__") or ""
    # Dataclasses and named tuples that have no docstring get their signature as one.
    return split_docstring("" if docstring.startswith(f"{cls.__name__}(") else docstring)


def _label(annotation: Any) -> str:
    return annotation.__qualname__ if isinstance(annotation, type) else repr(annotation)
