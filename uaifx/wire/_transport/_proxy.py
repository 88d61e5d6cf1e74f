"""Which proxy, if any, the environment names for an address."""

import base64
import ipaddress
from urllib.parse import unquote, urlsplit

from uaifx.llm import UnsupportedError

from ._connection import Address, Proxy

# It does not quote the setting, which may hold a password.
BAD_PROXY = (
    "The proxy in the environment must look like http://host:port. It may also be https:// or, "
    "with the socksio package, socks5://."
)


def proxy_for(url: str) -> str | None:
    """The URL of the proxy through which the default transport would reach `url`."""
    return proxy_url(Address.of(urlsplit(url)))


def proxy_url(address: Address) -> str | None:
    if _is_loopback(address.host):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    url = proxies.get(address.scheme) or proxies.get("all")
    if not url or proxy_bypass(str(address)):
        return None
    return url.strip() if "://" in url else f"http://{url.strip()}"


def http_proxy(url: str) -> Proxy:
    try:
        parts = urlsplit(url)
        address = Address.of(parts)
    except ValueError:
        raise UnsupportedError(BAD_PROXY) from None
    if address.scheme not in ("http", "https") or not address.host or "@" in parts.path:
        raise UnsupportedError(BAD_PROXY)
    if not parts.username:
        return Proxy(address, {})
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
    return Proxy(address, {"proxy-authorization": f"Basic {login.decode()}"})


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
