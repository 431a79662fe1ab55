"""The benchmark's own small internet: an origin, a re-encrypting nginx, and a user with a project."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ORIGIN, EVENTS, NGINX = "203.0.113.10", "203.0.113.11", "203.0.113.20"
HOSTS = {"api.example.com": ORIGIN, "events.example.com": EVENTS, "nginx.example.com": NGINX}
PROVIDER = "203.0.113.12"
HOSTS["api.anthropic.com"] = PROVIDER
H2_ORIGIN, H2_NGINX = "203.0.113.40", "203.0.113.41"
HOSTS |= {"h2.example.com": H2_ORIGIN, "h2-nginx.example.com": H2_NGINX}
KEY = "sk-bench-" + secrets.token_hex(24)
GROUP, CIPHER = "X25519", "TLS_AES_256_GCM_SHA384"
POLICY = """[network]
allow = ["api.example.com", "events.example.com", "h2.example.com"]
[secret.BENCH_KEY]
hosts = ["api.example.com", "events.example.com", "h2.example.com"]
"""
PROGRAMS = ["bwrap", "cc", "curl", "git", "hyperfine", "ip", "make", "nginx", "npm", "openssl", "setpriv", "wrk"]
PROGRAMS += ["h2load", "zstd"]
START_WAIT_SECONDS = 20


def enter(scratch: Path) -> None:
    """Runs in new namespaces that have no uplink: gives them their addresses and an /etc of their own."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for address in HOSTS.values():
        subprocess.run(["ip", "address", "add", f"{address}/32", "dev", "lo"], check=True)
    # Files that only root may read are left out.
    subprocess.run(["cp", "-R", "/etc", scratch / "etc"], check=False, stderr=subprocess.DEVNULL)
    names = "".join(f"{address} {name}\n" for name, address in HOSTS.items())
    for name, text in {"hosts": "127.0.0.1 localhost\n" + names, "resolv.conf": "nameserver 127.0.0.1\n"}.items():
        (scratch / "etc" / name).unlink(missing_ok=True)
        (scratch / "etc" / name).write_text(text)
    subprocess.run(["mount", "--bind", scratch / "etc", "/etc"], check=True)
    (scratch / "uploads").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "uploads", scratch / "uploads"], check=True)
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")


@dataclass
class Route:
    """One way to the origin."""

    name: str
    prefix: list[str]
    api: str
    events: str


class Lab:
    """Its processes end with the pid namespace."""

    def __init__(self, scratch: Path, binary: Path) -> None:
        self.scratch, self.home, self.web = scratch, scratch / "home", scratch / "web"
        self.project = self.home / "project"
        for folder in self.project, self.web, self.home / ".config/egressjail":
            folder.mkdir(parents=True)
        self.jail = [str(binary), "--"]
        self.direct = Route("direct", [], "api.example.com", "events.example.com")
        self.nginx = Route("nginx", [], "nginx.example.com", "nginx.example.com")
        self.ours = Route("egressjail", self.jail, "api.example.com", "events.example.com")
        (self.project / "openssl.cnf").write_text(
            f"openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\nGroups = {GROUP}\nCiphersuites = {CIPHER}\n"
        )
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "BENCH_KEY": KEY,
            "SSL_CERT_FILE": str(scratch / "ca.pem"),
            "NODE_EXTRA_CA_CERTS": str(scratch / "ca.pem"),
            "OPENSSL_CONF": str(self.project / "openssl.cnf"),
        }
        self.set_policy("")
        shutil.copy(HERE / "streams.py", self.project)
        self.run(["git", "init", "-q"])
        # So that the scan has a value of the project's to look for, beside the key.
        (self.project / ".env").write_text(f"DATABASE_PASSWORD={secrets.token_urlsafe(18)}\n")
        self.make_certificates()
        (self.web / "empty").touch()
        (self.web / "large").write_bytes(os.urandom(64 << 20))
        self.start_origins()
        self.nginx_pid = self.restart_nginx(None)

    def set_policy(self, more: str) -> None:
        (self.home / ".config/egressjail/policy.toml").write_text(POLICY + more)

    def start(self, command: list[str]) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.project, env=self.env, text=True, stdin=pipe, stdout=pipe)

    def run(self, command: list[str]) -> str:
        process = self.start(command)
        output = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(f"{command} ended with {process.returncode}: {output}")
        return output

    def make_certificates(self) -> None:
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        leaf += ["-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in HOSTS)]
        for name, more in ("ca", ["-addext", "keyUsage=keyCertSign"]), ("leaf", leaf):
            files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
            subprocess.run(new + files + more, cwd=self.scratch, check=True, capture_output=True)

    def start_origins(self) -> None:
        needs_key = f'if ($http_authorization != "Bearer {KEY}") {{ return 401; }}'
        self.start_nginx("origin", ORIGIN, f"""server {{ listen {ORIGIN}:443 ssl backlog=4096; root {self.web};
            location /small {{ {needs_key} return 200 {"x" * 1024}; }}
            location /large {{ {needs_key} }}
            location /upload {{ {needs_key} root {self.scratch}/uploads; dav_methods PUT; }} }}""")
        self.start([sys.executable, "streams.py", "serve", EVENTS, str(self.scratch)])
        await_listener(EVENTS)

    def restart_nginx(self, old: int | None) -> int:
        """A new process, whose memory has no history."""
        if old:
            os.kill(old, 9)
            os.waitpid(old, 0)
        return self.start_nginx("baseline", NGINX, f"""
            upstream origin {{ server {ORIGIN}:443; keepalive 64; keepalive_requests 100000000; }}
            server {{ listen {NGINX}:443 ssl backlog=4096;
                proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off; proxy_read_timeout 1h;
                proxy_ssl_protocols TLSv1.3; proxy_buffer_size 64k; proxy_buffers 4 64k;
                proxy_set_header Connection ""; proxy_set_header Authorization "Bearer {KEY}";
                location / {{ proxy_pass https://origin; }}
                location /events {{ proxy_pass https://{EVENTS}; proxy_buffer_size 4k; proxy_buffers 8 4k; }} }}""")

    def start_nginx(self, name: str, address: str, servers: str) -> int:
        config, spool = self.scratch / f"{name}.conf", self.scratch / "uploads"
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        temporary = "".join(f"{kind}_temp_path {spool}/{name}-{kind};" for kind in kinds)
        config.write_text(f"""daemon off; master_process off; pid {self.scratch}/{name}.pid;
            events {{ worker_connections 32768; }}
            http {{ access_log off; keepalive_requests 100000000; client_max_body_size 0; {temporary}
                    client_body_buffer_size 128k; ssl_protocols TLSv1.3; ssl_ecdh_curve {GROUP};
                    ssl_conf_command Ciphersuites {CIPHER}; ssl_certificate leaf.pem; ssl_certificate_key leaf.key;
                    {servers} }}""")
        process = self.start(["nginx", "-e", str(self.scratch / f"{name}.log"), "-c", str(config)])
        await_listener(address)
        return process.pid

    def medians(self, commands: list[list[str]], runs: int) -> list[float]:
        """The median seconds that each command takes."""
        results = self.scratch / "times.json"
        timer = ["hyperfine", "-N", "--style=none", "--warmup=3", f"--runs={runs}", f"--export-json={results}"]
        self.run(timer + [" ".join(command) for command in commands])
        return [float(result["median"]) for result in json.loads(results.read_text())["results"]]


def await_listener(address: str) -> None:
    deadline = time.monotonic() + START_WAIT_SECONDS
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((address, 443)) == 0:
                return
        time.sleep(0.02)
    raise RuntimeError(f"nothing came to listen on {address}")
