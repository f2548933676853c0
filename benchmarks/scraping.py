"""Reading a served graph's metrics, as Prometheus would."""

from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener


def scrape_series(url: str) -> int:
    """How many series the server at `url` exports."""
    address = urlsplit(url)._replace(path="/metrics").geturl()
    with build_opener(ProxyHandler({})).open(address, timeout=30) as response:
        return sum(not line.startswith(b"#") for line in response)
