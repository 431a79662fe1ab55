"""The figures for HTTP/2. The origin speaks both versions, and nginx uses HTTP/1.1 with it, as it must."""

import functools
import re

from lab import H2_NGINX, H2_ORIGIN, KEY, Lab, Route
from measures import run_load

# Each takes about two seconds.
REQUESTS, DOWNLOADS = 60_000, 16


@functools.cache
def start_servers(lab: Lab) -> None:
    """They have addresses of their own, so that curl still gets HTTP/1.1 in the other figures."""
    lab.start_nginx("h2-origin", H2_ORIGIN, f"""server {{ listen {H2_ORIGIN}:443 ssl http2; root {lab.web};
        if ($http_authorization != "Bearer {KEY}") {{ return 401; }}
        location /small {{ return 200 {"x" * 1024}; }} }}""")
    lab.start_nginx("h2-baseline", H2_NGINX, f"""
        upstream origin {{ server {H2_ORIGIN}:443; keepalive 64; keepalive_requests 100000000; }}
        server {{ listen {H2_NGINX}:443 ssl http2;
            proxy_http_version 1.1; proxy_buffering off; proxy_ssl_protocols TLSv1.3;
            proxy_buffer_size 64k; proxy_buffers 4 64k;
            proxy_set_header Connection ""; proxy_set_header Authorization "Bearer {KEY}";
            location / {{ proxy_pass https://origin; }} }}""")


def requests_per_second(lab: Lab, route: Route, path: str, options: str) -> float:
    start_servers(lab)
    url = f"https://{'h2-nginx' if route is lab.nginx else 'h2'}.example.com{path}"
    report, _ = run_load(lab, route, f'h2load {options} -H "Authorization: Bearer $BENCH_KEY" {url}')
    rate = re.search(r"([\d.]+) req/s", report)
    is_clean = all(text in report for text in ("protocol: h2", " 0 failed, 0 errored", " 0 3xx, 0 4xx, 0 5xx"))
    if not (rate and is_clean):
        raise RuntimeError(f"{route.name} failed requests:\n{report}")
    return float(rate[1])


def requests(lab: Lab, route: Route) -> float:
    """As many at once as over HTTP/1.1, on one connection."""
    return requests_per_second(lab, route, "/small", f"-m32 -n{REQUESTS}")


def download(lab: Lab, route: Route) -> float:
    mib = (lab.web / "large").stat().st_size / (1 << 20)
    return requests_per_second(lab, route, "/large", f"-m1 -n{DOWNLOADS}") * mib
