"""What a function's signature and docstring say about it as a tool."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

from uaifx._frozen import frozen
from uaifx.effect._requirements import signature_of

from ._codec import Codec, codec_of
from ._compile import Compiler
from ._docstrings import split_docstring
from ._errors import unsupported
from ._fields import ABSENT, Field
from ._hints import enclosing_names, own_names, resolve, type_parameters
from ._records import Record

_NOT_BY_NAME = {
    Parameter.VAR_POSITIONAL: "*args has no schema; take a list",
    Parameter.VAR_KEYWORD: "**kwargs has no schema; take a dict",
    Parameter.POSITIONAL_ONLY: "a model passes arguments by name, so none can be positional-only",
}


@frozen
class Signature:
    """A function as a model sees it.

    Attributes:
        name: The function's name.
        description: Its docstring, without the sections on parameters and results.
        arguments: Decodes to keyword arguments, leaving out those that were not given.
        returns: The resolved return annotation, or `Any` if there is none.
    """

    name: str
    description: str
    arguments: Codec[dict[str, Any]]
    returns: Any


def describe(function: Callable[..., Any], *, skip: int = 0) -> Signature:
    """Describe a function, ignoring its first `skip` parameters.

    Arguments that a `functools.partial` has bound are not parameters: the model can neither see
    nor replace them. Raises `UnsupportedType` if a parameter cannot be given as JSON.

    The description leaves out the docstring's sections on parameters, results and exceptions. With
    postponed annotations, a type that is local to a function is found while that function runs.
    """
    layers = list(_layers(function))
    name = _name(layers)
    description, documented = split_docstring(_docstring(layers))
    try:
        signature = signature_of(function)
    except (TypeError, ValueError) as error:
        raise unsupported(name, f"cannot read the signature: {error}") from error

    module, names = getattr(layers[-1], "__globals__", {}), _local_names(layers)
    bound = {key for layer in layers if isinstance(layer, partial) for key in layer.keywords}
    fields = []
    for parameter in [p for p in signature.parameters.values() if p.name not in bound][skip:]:
        where = f"{name}.{parameter.name}"
        if parameter.kind in _NOT_BY_NAME:
            raise unsupported(where, _NOT_BY_NAME[parameter.kind])
        if parameter.annotation is Parameter.empty:
            raise unsupported(where, "the parameter needs a type annotation")
        required = parameter.default is Parameter.empty
        fields.append(
            Field(
                parameter.name,
                required=required,
                annotation=resolve(parameter.annotation, module, names, where),
                default=ABSENT if required else parameter.default,
                description=documented.get(parameter.name),
            )
        )
    arguments = codec_of(Record(name, None, Compiler("arguments").fields(fields, name)))

    returns: Any = Any
    if classes := [layer for layer in layers if isinstance(layer, type)]:
        returns = classes[0]
    elif signature.return_annotation is not Parameter.empty:
        returns = resolve(signature.return_annotation, module, names, f"the result of {name}")
    return Signature(name, description, arguments, returns)


def _layers(function: Any) -> Iterator[Any]:
    """From a callable inwards to the function whose annotations it has."""
    yield function
    if isinstance(function, partial):
        yield from _layers(function.func)
    elif inspect.ismethod(function):
        yield from _layers(function.__func__)
    elif hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)
    elif isinstance(function, type):
        yield inspect.getattr_static(function, "__init__")
    elif inspect.isfunction(call := inspect.getattr_static(type(function), "__call__", None)):
        yield from _layers(call)


def _name(layers: list[Any]) -> str:
    for layer in layers:
        if hasattr(layer, "__name__"):
            return str(layer.__name__)
        if not isinstance(layer, partial):
            break
    return type(layer).__name__


def _docstring(layers: list[Any]) -> str | None:
    for index, layer in enumerate(layers):
        if isinstance(layer, partial) and "__doc__" not in vars(layer):
            continue
        if hasattr(layer, "__name__") or isinstance(layer, partial):
            return inspect.getdoc(layer)
        # A callable object: what `__call__` says comes before what its class says.
        return next(filter(None, (inner.__doc__ for inner in [*layers[index + 1 :], layer])), None)
    return None


def _local_names(layers: list[Any]) -> dict[str, Any]:
    """What an annotation may name besides the module's globals, as far as it can be recovered."""
    names = enclosing_names(layers[-1])
    for layer in layers:
        if inspect.ismethod(layer):
            owner = layer.__self__
            names |= own_names(owner if isinstance(owner, type) else type(owner))
        elif not isinstance(layer, partial) and not hasattr(layer, "__name__"):
            names |= own_names(type(layer))
    function = layers[-1]
    if inspect.isfunction(function):
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # not assigned yet
                names[name] = cell.cell_contents
    return names | type_parameters(function)
