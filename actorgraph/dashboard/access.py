"""Who may read, and who may act."""

from collections.abc import Collection
from hmac import compare_digest
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from actorgraph.dashboard.exchange import Refusal, Request
from actorgraph.errors import GraphConfigError

_REMEDY = "Pass token=, such as one made by secrets.token_urlsafe()."


class Access:
    def __init__(self, token: str | None, controls: bool, allowed_hosts: Collection[str]) -> None:
        if token is not None and not (isinstance(token, str) and token and all("!" <= each <= "~" for each in token)):
            raise GraphConfigError(f"a token is printable ASCII without spaces, and is not empty.\n{_REMEDY}")
        self.token, self.controls = token, controls
        names = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        self._hosts = {_name_in(each) or each for each in names}
        if controls:
            self._need_token("controls=True lets requests change the running graph")
        if self._hosts:
            self._need_token("allowed_hosts opens the dashboard to other machines")

    def _need_token(self, because: str) -> None:
        if self.token is None:
            raise GraphConfigError(f"{because}, so it needs a token.\n{_REMEDY}")

    def check_binding(self, host: str) -> None:
        if not _is_loopback(host):
            self._need_token(f"host={host!r} can be reached from other machines")

    def check_source(self, request: Request) -> None:
        """Refuse other sites' pages, including those whose name was made to resolve to this machine."""
        host = request.headers.get("host", "").lower()
        name = _name_in(host)
        if not (_is_loopback(name) or name in self._hosts or (self.token and _address(name))):
            raise Refusal(403, f"the host {host!r} is not allowed.\nName it in allowed_hosts=, with a token.")
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, f"requests from pages of {origin!r} are not allowed.")
        # An ASGI server's binding is not ours to choose, so the client's address is checked too.
        client = _address(request.client or "")
        if self.token is None and client and not client.is_loopback:
            raise Refusal(403, "without a token, only this machine may connect.\nPass token= to the dashboard.")

    def check_token(self, request: Request) -> None:
        if self.token is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = compare_digest(given.strip().encode("utf-8", "replace"), self.token.encode())
        if scheme.lower() != "bearer" or not is_right:
            raise Refusal(401, "the token is missing or wrong.\nSend it as 'Authorization: Bearer TOKEN'.")

    def check_control(self, request: Request) -> None:
        if not self.controls:
            raise Refusal(403, "this dashboard is read-only.\nServe it with controls=True and a token.")
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "a control is JSON.\nSend it with 'Content-Type: application/json'.")


def _name_in(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _address(name: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(name)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"
