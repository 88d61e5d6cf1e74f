"""Which proxy, if any, the environment names for an address. All our traffic follows this rule."""

import base64
import ipaddress
import re
from urllib.parse import unquote, urlsplit

from uaifx.llm import UnsupportedError

from ._connection import Address, Proxy

# It does not quote the setting, which may hold a password.
BAD_PROXY = (
    "The proxy in the environment must look like http://host:port. It may also be https:// or, "
    "with the socksio package, socks5://."
)

_IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


def proxy_for(url: str) -> str | None:
    """The URL of the proxy through which to reach `url`, or None to go there directly."""
    return proxy_url(Address.of(urlsplit(url)))


def proxy_url(address: Address) -> str | None:
    host = address.host.rstrip(".")
    ip = _ip_address(host)
    if (ip.is_loopback or ip.is_unspecified) if ip else f".{host}".endswith(".localhost"):
        return None
    from urllib.request import getproxies, getproxies_environment, proxy_bypass

    proxies = getproxies()
    if not (url := (proxies.get(address.scheme) or proxies.get("all") or "").strip()):
        return None
    if variables := getproxies_environment():
        entries = re.findall(r"[^\s,;]+", variables.get("no", "").lower())
        if any(_exempts(entry, address._replace(host=host), ip) for entry in entries):
            return None
    elif proxy_bypass(host):  # the settings of macOS or Windows
        return None
    return url if "://" in url else f"http://{url}"


def _exempts(entry: str, address: Address, ip: _IpAddress | None) -> bool:
    """Whether one entry of NO_PROXY covers `address`.

    An entry is `*`, a domain with all below it, an IP address or a network. It may also name a
    scheme and a port.
    """
    scheme, _, place = entry.rpartition("://")
    if scheme not in ("", "all", address.scheme):
        return False
    place = place.rstrip("/")
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", place):
        if int(with_port[2]) != address.port:
            return False
        place = with_port[1]
    if place == "*":
        return True
    try:
        if ip is not None:
            return ip in ipaddress.ip_network(re.sub(r"[][]", "", place), strict=False)
        domain = place.lstrip("*").strip(".").encode("idna").decode()
    except ValueError:
        return False
    return f".{address.host}".endswith(f".{domain}")


def _ip_address(host: str) -> _IpAddress | None:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(ip, "ipv4_mapped", None) or ip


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
