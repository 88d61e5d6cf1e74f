"""Logging in, through the SDK, and the HTTP client that all MCP and OAuth requests use."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2
import platformdirs
from mcp.client import oauth as sdk

from uaifx.llm import UnsupportedError
from uaifx.wire._transport._proxy import proxy_for

from ._messages import RequestFailed
from ._servers import HttpServer, OAuth

LOGIN_TIMEOUT = 300.0
LOG_IN = "Log in with `uaifx login` or login()"

# A call holds its connection until it is answered. Many servers close one that was idle for 5 s,
# and a call that crossed with that could not be sent again.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3)


def has_tokens_to_try(server: HttpServer) -> bool:
    """A program that never logs in gets no file, and pays for no look-up."""
    if "authorization" in map(str.lower, server.headers) or httpx2.URL(server.url).userinfo:
        return False
    return server.oauth.open_url is not None or _directory(server.oauth).exists()


async def authorization_for(
    server: HttpServer, *, in_browser: bool, open_url: Callable[[str], Awaitable[object]] | None
) -> sdk.UserAuth:
    """With `in_browser`, it may start a login. Raises `OAuthError`."""
    oauth = server.oauth
    handler = partial(sdk.authorize_in_browser, open_url=open_url, timeout=LOGIN_TIMEOUT)

    def authorization(issuer: str | None) -> sdk.UserAuth:
        try:
            app = sdk.OAuthApp(
                "uaifx",
                store=sdk.FileOAuthStore(_directory(oauth), encryption_key=None),
                authorization_handler=handler if in_browser else None,
                client_metadata_url=oauth.client_metadata_url,
                server_settings={server.url: _settings(oauth, issuer)},
                steps=_LoginSteps(),
                http_client_factory=new_http_client,
            )
            return app.auth(server.url, user_id=oauth.user)
        except ValueError as error:
            raise sdk.OAuthError(str(error)) from None

    found = authorization(oauth.issuer)
    if oauth.client_id and not oauth.issuer:  # hosts' files give only the id, which is no secret
        return authorization((await found.discover()).authorization_server.issuer)
    return found


class _LoginSteps(sdk.OAuthSteps):
    async def discover(self, ctx: sdk.StepContext, /) -> sdk.Discovery:
        """A server of 2025-03-26 is its own authorization server, and may misname its issuer.

        That is harmless as long as every endpoint is the MCP server's own.
        """
        try:
            return await super().discover(ctx)
        except sdk.OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lenient = replace(ctx.settings, skip_issuer_metadata_validation=True)
            found = await super().discover(replace(ctx, settings=lenient))
            it = found.authorization_server
            urls = [ctx.server_url, it.issuer, it.authorization_endpoint, it.token_endpoint]
            urls += [it.registration_endpoint, it.revocation_endpoint]
            if len({_origin(httpx2.URL(url)) for url in urls if url}) > 1:
                raise
            return found


def _origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _settings(oauth: OAuth, issuer: str | None) -> sdk.ServerSettings:
    client = None
    if oauth.client_id and issuer:
        secret = oauth.client_secret.reveal() if oauth.client_secret else None
        client = sdk.RegisteredClient(
            issuer=issuer, client_id=oauth.client_id, client_secret=secret
        )
    return sdk.ServerSettings(
        client=client,
        issuer=None if client else issuer,
        scopes=oauth.scopes,
        redirect_uri=oauth.redirect_uri,
        allow_fixed_redirect_uri=oauth.redirect_uri is not None,
    )


def _directory(oauth: OAuth) -> Path:
    default = platformdirs.user_state_path("uaifx", appauthor=False) / "mcp"
    return Path(oauth.directory or default).expanduser()


def login_failure(error: sdk.OAuthError) -> RequestFailed:
    """The SDK raises before it sends a request, or after the server has refused it."""
    if isinstance(error, sdk.PreRegistrationRequiredError):
        advice = f"Register one at {error.issuer}, and give its id in the server's oauth settings."
        return RequestFailed("does not let clients register themselves", advice)
    if not isinstance(error, sdk.AuthorizationRequiredError):
        passing = isinstance(error, sdk.OAuthUnavailableError)
        return RequestFailed(f"could not be logged in to: {error}", passing=passing)
    if error.challenge and error.challenge.insufficient_scope:
        scopes = " ".join(error.challenge.scopes)
        advice = "Add them to the scopes in its oauth settings, and log in again."
        return RequestFailed(f"needs more scopes: {scopes}", advice)
    return RequestFailed("needs a login", f"{LOG_IN}, or check its headers.")


def new_http_client() -> httpx2.AsyncClient:
    logging.getLogger("httpx2").addFilter(_without_our_paths)
    return httpx2.AsyncClient(transport=_ByProxyRule(), trust_env=False)


class _PrivateUrl(httpx2.URL):
    """Hosted servers put keys in their URLs, and httpx2 logs each one at info level."""


def _without_our_paths(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            _origin(arg) if isinstance(arg, _PrivateUrl) else arg for arg in record.args
        )
    return True


class _ByProxyRule(httpx2.AsyncBaseTransport):
    """Sends each request the way that one to a provider would go."""

    def __init__(self) -> None:
        self._routes: dict[str, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url = _PrivateUrl(request.url)
        if (origin := _origin(url)) not in self._routes:
            try:
                route = httpx2.AsyncHTTPTransport(proxy=proxy_for(str(url)), limits=_LIMITS)
            except (ImportError, ValueError, httpx2.InvalidURL, UnsupportedError):
                # Their messages quote the setting, which may hold a password.
                raise httpx2.UnsupportedProtocol("the environment's proxy is unusable") from None
            self._routes[origin] = route
        return await self._routes[origin].handle_async_request(request)

    async def aclose(self) -> None:
        for route in self._routes.values():
            await route.aclose()
