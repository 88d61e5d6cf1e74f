"""Finds AWS credentials with botocore, in one thread for any number of tasks."""

import importlib
import math
import os
from typing import Any

import attrs
import trio

from uaifx._extras import missing_extra
from uaifx.effect import Secret
from uaifx.llm import AuthenticationError, ModelConnectionError, ModelError

# botocore renews credentials once they have 15 minutes left, so it is asked more often than that.
_RECHECK_SECONDS = 300.0
_EXPIRY_MARGIN_SECONDS = 30
# A change to one of these takes effect at once.
_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
)


@attrs.frozen
class AwsKeys:
    access_key: str = attrs.field(repr=False)
    secret_key: Secret
    token: Secret | None


@attrs.frozen(eq=False)
class _Lookup:
    """What one trip to the thread gave."""

    settings: tuple[str | None, ...] = attrs.field(repr=False)
    outcome: AwsKeys | tuple[type[ModelError], str]
    renewable: Any = attrs.field(default=None, repr=False)
    """botocore's credentials, if they are of a kind that expires."""


class _Chain:
    def __init__(self) -> None:
        self._lock = trio.Lock()
        # An abandoned thread keeps its token, so cancelled tasks cannot pile up threads.
        self._one_thread = trio.CapacityLimiter(1)
        self._latest: _Lookup | None = None
        self._recheck_at = -math.inf

    async def keys(self, region: str) -> AwsKeys:
        settings = tuple(map(os.environ.get, _VARIABLES))
        lookup = before = self._latest
        if lookup is None or not self._is_fresh(lookup, settings):
            async with self._lock:
                # Those who waited share the outcome, a failure too.
                if (lookup := self._newer_than(before, settings)) is None:
                    lookup = await trio.to_thread.run_sync(
                        self._look_up,
                        before,
                        settings,
                        region,
                        trio.current_time(),
                        abandon_on_cancel=True,
                        limiter=self._one_thread,
                    )
        if isinstance(lookup.outcome, AwsKeys):
            return lookup.outcome
        kind, message = lookup.outcome
        raise kind(message)

    def _is_fresh(self, lookup: _Lookup, settings: tuple[str | None, ...]) -> bool:
        return (
            isinstance(lookup.outcome, AwsKeys)
            and lookup.settings == settings
            and trio.current_time() < self._recheck_at
            and not (lookup.renewable and lookup.renewable.refresh_needed(_EXPIRY_MARGIN_SECONDS))
        )

    def _newer_than(
        self, before: _Lookup | None, settings: tuple[str | None, ...]
    ) -> _Lookup | None:
        latest = self._latest
        return latest if latest and latest is not before and latest.settings == settings else None

    def _look_up(
        self, before: _Lookup | None, settings: tuple[str | None, ...], region: str, now: float
    ) -> _Lookup:
        """Runs in the thread, and stores what it finds even if its task has been cancelled."""
        if (lookup := self._newer_than(before, settings)) is None:
            renewable = before.renewable if before and before.settings == settings else None
            lookup = _ask_botocore(settings, region, renewable)
            self._recheck_at = now + _RECHECK_SECONDS
            self._latest = lookup
        return lookup


def _ask_botocore(settings: tuple[str | None, ...], region: str, credentials: Any) -> _Lookup:
    try:
        importlib.import_module("botocore.auth")  # here, so that signing never waits for it
        session = importlib.import_module("botocore.session").get_session()
    except ImportError:
        advice = missing_extra("bedrock", "Without a key, signing with AWS credentials")
        return _Lookup(settings, (AuthenticationError, advice))
    try:
        if credentials is None:
            if not session.get_config_variable("region"):
                session.set_config_variable("region", region)  # for STS, if a role is assumed
            credentials = session.get_credentials()
        if credentials is None:
            advice = (
                "There are no AWS credentials: set AWS_PROFILE or AWS_ACCESS_KEY_ID, or use a key."
            )
            return _Lookup(settings, (AuthenticationError, advice))
        frozen = credentials.get_frozen_credentials()
        access_key, secret_key, token = (
            (text or "").removeprefix("\N{BYTE ORDER MARK}").strip()
            for text in (frozen.access_key, frozen.secret_key, frozen.token)
        )
    except Exception as error:  # its providers raise anything from OSError to RuntimeError
        return _Lookup(settings, _failure(error))
    keys = AwsKeys(access_key, Secret(secret_key), Secret(token) if token else None)
    return _Lookup(settings, keys, credentials if hasattr(credentials, "refresh_needed") else None)


def _failure(error: Exception) -> tuple[type[ModelError], str]:
    errors = importlib.import_module("botocore.exceptions")
    if isinstance(error, errors.ConnectionError | errors.HTTPClientError):
        return ModelConnectionError, "The service that issues AWS credentials cannot be reached."
    # Only botocore's own wording is shown. What a program or a server printed may hold a key.
    if isinstance(error, errors.CredentialRetrievalError):
        cause = f"their source ({error.kwargs['provider']}) failed"
    elif isinstance(error, errors.ClientError):
        cause = f"{error.operation_name} gave {error.response.get('Error', {}).get('Code')}"
    elif isinstance(error, errors.ConfigParseError):
        cause = f"{error.kwargs['path']} must be an INI file, without a byte order mark"
    else:
        cause = str(error) if isinstance(error, errors.BotoCoreError) else type(error).__name__
    return AuthenticationError, f"AWS credentials could not be loaded: {cause}"


_chain = trio.lowlevel.RunVar[_Chain | None]("aws_credentials", default=None)


async def aws_keys(region: str) -> AwsKeys:
    """The current keys of the usual AWS credential chain, shared within this Trio run.

    Cancelling returns at once. A lookup that has begun ends in its thread, and its result is kept.
    """
    if (chain := _chain.get()) is None:
        _chain.set(chain := _Chain())
    return await chain.keys(region)
