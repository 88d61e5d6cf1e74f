"""Finds what `--tools`, `--env`, `--plugin`, `--middleware` and `--output-type` name."""

import functools
import importlib
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from uaifx.effect import Layer
from uaifx.structured._shape import Shape
from uaifx.tools import Tool, Toolkit

from .._errors import UsageError, crash


def load_tools(spec: str) -> list[Tool[Any]]:
    return _tools_in(load_attribute("--tools", spec, _is_tools), spec)


def load_plugin(kind: Literal["tools", "middleware"], name: str) -> Any:
    from uaifx.integrations import plugins

    try:
        return plugins.load_tools(name) if kind == "tools" else plugins.load_middleware(name)
    except plugins.PluginError as error:
        raise UsageError(str(error)) from error


def load_layer(spec: str) -> Layer[Any, Any]:
    value = found = load_attribute("--env", spec, _is_layer)
    if inspect.isfunction(found) and not inspect.iscoroutinefunction(found):
        try:
            value = found()
        except Exception as error:
            raise UsageError(crash(f"Calling --env {spec} failed", error)) from error
    if not isinstance(value, Layer):
        raise UsageError(
            f"--env {spec} is of type {type(found).__name__}. "
            "Name a Layer, or an @layer function without arguments."
        )
    return value


def load_output_type(spec: str) -> object:
    """A type, or the JSON Schema in a file."""
    try:
        if spec.lower().endswith(".json"):
            kind = json.loads(Path(spec).expanduser().read_bytes())
        else:
            kind = load_attribute("--output-type", spec, inspect.isclass)
        Shape(kind)
    except OSError as error:
        raise UsageError(f"Cannot read --output-type {spec}: {error.strerror}.") from None
    except (TypeError, ValueError) as error:
        raise UsageError(f"Cannot use --output-type {spec}: {error}") from None
    return kind


def _is_tools(value: object) -> bool:
    return isinstance(value, Tool | Toolkit)


def _is_layer(value: object) -> bool:
    return isinstance(value, Layer) or (
        inspect.isfunction(value) and inspect.iscoroutinefunction(inspect.unwrap(value))
    )


def _tools_in(value: object, spec: str) -> list[Tool[Any]]:
    if isinstance(value, Tool):
        return [value]
    if isinstance(value, Toolkit):
        return list(value.values())
    if isinstance(value, list | tuple):
        return [tool for item in value for tool in _tools_in(item, spec)]
    raise UsageError(
        f"--tools {spec} holds a value of type {type(value).__name__}. "
        "Name a Toolkit, a function decorated with @tool, or a list of them."
    )


def load_attribute(flag: str, spec: str, fits: Callable[[object], bool]) -> object:
    """What `module:attribute` names. `fits` picks the names to suggest after a typo."""
    place, _, attribute = spec.rpartition(":")
    if not place or not all(part.isidentifier() for part in attribute.split(".")):
        raise UsageError(f"Cannot read {flag} {spec!r}. Write module:attribute or file.py:name.")
    try:
        module = _import(place)
    except (Exception, SystemExit) as error:
        if isinstance(error, _NotFound):
            raise UsageError(f"{flag} {spec}: {error}") from None
        raise UsageError(crash(f"Importing {place} for {flag} failed", error)) from error
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if fits(value)]
        advice = f"Did you mean {' or '.join(names[:5])}?" if names else "Check the name."
        raise UsageError(f"{flag} {spec}: {place} has no {attribute!r}. {advice}") from None


class _NotFound(Exception):
    pass


def _import(place: str) -> ModuleType:
    # Last, so that a stray file here cannot replace a library that is imported later.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if place.endswith(".py") or "/" in place or os.sep in place:
        path = Path(place).expanduser()
        if path.suffix != ".py" or not path.is_file():
            raise _NotFound(f"there is no Python file {place}. Check the path.")
        return _import_file(path.absolute())
    if all(parts := place.split(".")):
        for path in (Path(*parts, "__init__.py"), Path(*parts[:-1], f"{parts[-1]}.py")):
            if path.is_file():
                return _import_from(Path.cwd(), place, path.absolute())
        try:
            return importlib.import_module(place)
        except ModuleNotFoundError as error:
            if not f"{place}.".startswith(f"{error.name}."):
                raise
    raise _NotFound(
        f"there is no module {place} in this directory or installed beside uaifx. "
        "Check the name, or give the path of a .py file."
    )


def _import_file(path: Path) -> ModuleType:
    """Import a file under the name that its neighbours know it by."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    return _import_from(root, name, path)


def _import_from(root: Path, name: str, path: Path) -> ModuleType:
    # Services are keyed by class, so a file that is named twice must run only once.
    for module in list(sys.modules.values()):
        file = inspect.getattr_static(module, "__file__", None)
        if isinstance(file, str) and file.endswith(path.name) and _same_file(file, path):
            return module
    sys.path.insert(0, str(root))
    try:
        found = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        found = None
    if found is not None and found.origin and _same_file(found.origin, path):
        return importlib.import_module(name)
    # Another module has the name already, as with a file called signal.py.
    name = name.replace(".", "_")
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _same_file(one: str, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)
