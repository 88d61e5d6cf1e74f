"""Turning annotations as written (strings, type variables) into the types that they mean."""

import inspect
import sys
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, get_args, get_origin

from typing_extensions import Format, get_annotations, is_typeddict

from ._errors import unsupported

Bindings: TypeAlias = dict[Any, Any]


def resolve(annotation: Any, module: dict[str, Any], names: Mapping[str, Any], where: str) -> Any:
    """Evaluate the strings in one annotation, so that another's failure does not matter."""
    if type(annotation) is type:
        return annotation
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    try:
        return typing.get_type_hints(holder, module, dict(names), include_extras=True)["hint"]
    except NameError as error:
        raise unsupported(
            where,
            f"cannot resolve {annotation!r}: {error}. Define or import it at the top level of "
            "the module, outside `if TYPE_CHECKING`",
        ) from error
    except (AttributeError, SyntaxError, TypeError) as error:
        raise unsupported(where, f"cannot resolve {annotation!r}: {error}") from error


def module_of(definition: Any) -> dict[str, Any]:
    module = sys.modules.get(definition.__module__)
    return vars(module) if module else {}


def enclosing_names(definition: Any) -> dict[str, Any]:
    """The locals of the functions that `definition` was written in, if those are still running."""
    names: dict[str, Any] = {}
    qualified = getattr(definition, "__qualname__", "")
    frame = inspect.currentframe() if "<locals>" in qualified else None
    while frame is not None:
        is_around = qualified.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if is_around and frame.f_globals.get("__name__") == definition.__module__:
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    return names


def own_names(definition: Any) -> dict[str, Any]:
    """What a class or alias can name besides its module: itself, and what is nested in it."""
    members = vars(definition).items() if isinstance(definition, type) else ()
    return {
        definition.__name__: definition,
        **{
            name: member
            for name, member in members
            if get_origin(member)
            or (getattr(member, "__name__", None) == name and not _is_routine(member))
        },
        **type_parameters(definition),
    }


def _is_routine(member: object) -> bool:
    return not isinstance(member, type) and hasattr(member, "__get__")


def type_parameters(definition: Any) -> dict[str, Any]:
    return {variable.__name__: variable for variable in getattr(definition, "__type_params__", ())}


def bind(definition: Any, arguments: Sequence[Any]) -> Bindings:
    variables = getattr(definition, "__parameters__", ())
    return dict(zip(variables, arguments, strict=False))


def substitute(annotation: Any, bindings: Bindings) -> Any:
    if isinstance(annotation, TypeVar):
        return bindings.get(annotation, annotation)
    # A bare generic class has parameters too, but they are its own.
    if bindings and get_origin(annotation) and getattr(annotation, "__parameters__", ()):
        return annotation[tuple(bindings.get(v, v) for v in annotation.__parameters__)]
    return annotation


def declarations(cls: type, arguments: Sequence[Any]) -> dict[str, tuple[Any, type, Bindings]]:
    """Each annotated name, with its annotation, the class that wrote it and that class's types."""
    lineage = dict(_lineage(cls, bind(cls, arguments)))
    found: dict[str, tuple[Any, type, Bindings]] = {}
    for owner in reversed(lineage if is_typeddict(cls) else cls.__mro__):
        for name, annotation in get_annotations(owner, format=Format.FORWARDREF).items():
            # A TypedDict repeats the annotations of its bases as its own.
            if not (is_typeddict(cls) and name in found and found[name][0] == annotation):
                found[name] = (annotation, owner, lineage.get(owner, {}))
    return found


def _lineage(cls: type, bindings: Bindings) -> Iterator[tuple[type, Bindings]]:
    yield cls, bindings
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(origin := get_origin(base) or base, type):
            arguments = [substitute(argument, bindings) for argument in get_args(base)]
            yield from _lineage(origin, bind(origin, arguments))
