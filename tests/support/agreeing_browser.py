"""Stands in for a browser: it fetches a loopback URL, and follows the redirects."""

import sys
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

assert urlsplit(sys.argv[1]).hostname in ("127.0.0.1", "localhost")
build_opener(ProxyHandler({})).open(sys.argv[1], timeout=60).read()
