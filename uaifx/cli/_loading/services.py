"""The environment that `--env`, `--shell` and `--middleware` describe."""

from argparse import Namespace
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import attrs

from uaifx.effect import Context, Env, Layer, Requirements, layer
from uaifx.integrations.local import LocalModel
from uaifx.tools import Middleware

from .._errors import CommandError, UsageError, crash
from .code import load_layer, load_plugin
from .reach import check_out_of_reach


@attrs.frozen
class Services:
    """Loaded and checked. No layer has been opened."""

    layers: list[tuple[str, Layer[Any, Any]]]
    middleware: list[Middleware[Any]]

    @asynccontextmanager
    async def open(
        self, env: Env[Any], embedded: Layer[Any, Any] | None = None
    ) -> AsyncIterator[Env[Any]]:
        layers: list[tuple[str | None, Layer[Any, Any]]] = list(self.layers)
        if embedded is not None:
            # As late as it can be, so that a broken --env shows before a long download.
            users = (at for at, (_, one) in enumerate(layers) if LocalModel in one.requires)
            layers.insert(next(users, len(layers)), (None, embedded))
        async with AsyncExitStack() as stack:
            for spec, one in layers:
                try:
                    env = await stack.enter_async_context(env.provide(one))
                except Exception as error:
                    if spec is None:
                        raise
                    raise CommandError(crash(f"Opening --env {spec} failed", error)) from error
            for middleware in self.middleware:
                env = env.with_middleware(middleware)
            yield env


def load_services(args: Namespace, needs: Requirements, built_in: Iterable[type]) -> Services:
    """Raises `UsageError` unless the layers and `built_in` meet `needs`, and their own."""
    layers = [(spec, load_layer(spec)) for spec in args.env]
    if args.shell is not None:
        sandbox = _sandbox(args.shell)
        for spec, other in layers:
            if other.provides & sandbox.provides:
                raise UsageError(f"--env {spec} would replace --shell's sandbox. Give only one.")
        layers.insert(0, ("--shell", sandbox))
    middleware = [load_plugin("middleware", name) for name in args.middleware]
    check_out_of_reach(args)
    provided: set[object] = set(built_in)
    for spec, one in layers:
        _check(one.requires.without(provided), f"an --env before {spec}")
        provided |= one.provides
    for required in (needs, *(one.requires for one in middleware)):
        _check(required.without(provided), "--env module:attribute")
    return Services(layers, middleware)


def _sandbox(folder: str) -> Layer[Any, Any]:
    from uaifx.tools.shell import Shell, ShellUnavailable

    if not folder:  # as from an unset variable; it would mean the working directory
        raise UsageError("--shell is empty. Name the folder that scripts may change.")
    try:
        shell = Shell.sandboxed(folder)
    except (ShellUnavailable, OSError, ValueError) as error:
        raise UsageError(f"Cannot use --shell {folder}: {error}") from None

    @layer
    async def sandbox(ctx: Context) -> Shell:
        return shell

    return sandbox()


def _check(missing: Requirements, way: str) -> None:
    if missing:
        needs = "; ".join(
            f"{name} (needed by {', '.join(users)})"
            for name, users in zip(missing.names, missing.values(), strict=True)
        )
        raise UsageError(f"Missing service: {needs}. Name a Layer that provides it with {way}.")
