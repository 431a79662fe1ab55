//! `--containers`: ordinary work with docker, podman, compose and Testcontainers.

use crate::world::engine::{CONTAINERS, LOAD, Podman};
use crate::world::image_registry::{self, REGISTRY};
use crate::world::*;

pub const COMPOSE: &str = r#"
services:
  db:
    image: box
    command:
      - sh
      - -ec
      - |
        chown postgres /data; chmod 700 /data; exec su postgres -c '
        PATH=$$(echo /usr/lib/postgresql/*/bin):/bin
        [ -f /data/PG_VERSION ] || { initdb -NA trust /data; echo host all all all trust >> /data/pg_hba.conf; }
        exec postgres -D /data -h 0.0.0.0 -k /tmp -c fsync=off'
    ports: ["5432:5432"]
    volumes: ["data:/data"]
    mem_limit: 1g
    healthcheck: {test: "/usr/lib/postgresql/*/bin/pg_isready -h 127.0.0.1", interval: 300ms, retries: 300}
  seed:
    image: box
    command: sh -c "/usr/lib/postgresql/*/bin/psql -h db -U postgres -c 'create table t as select 42'"
    depends_on: {db: {condition: service_healthy}}
volumes: {data: {}}
"#;

fn builds_and_runs(podman: Podman, version: &str) {
    world(|w| {
        w.allow_containers(podman);
        w.make_image("/usr/bin/curl");
        w.hold_key();
        w.write(
            "Dockerfile",
            "FROM box\nRUN curl -sS https://www.example.com/ > /page; cp $SSL_CERT_FILE /dev/null\n",
        );
        let script = format!(
            "{LOAD} docker build -qt built . >/dev/null; docker version -f '{{{{.Server.Version}}}}' | cut -c1
            docker run --rm -u 999 built sh -c 'cat /page; curl -sS https://www.example.com/'; echo
            podman run --rm built curl -sSo /dev/null -H \"Authorization: Bearer $EXAMPLE_KEY\" https://api.example.com/
            docker run --rm built curl -s https://unlisted.example.org/ | grep -c 'egressjail allow'
            echo in | docker run --rm -i built sh -c 'cat; exit 3' || echo $?
            docker run -d --name slow built sh -c 'trap \"sleep 0.3; exit 7\" TERM; : > /up; sleep 60 & wait' >/dev/null
            until docker exec slow test -e /up; do :; done; docker stop slow >/dev/null; docker wait slow
            docker save built > saved.tar; sed -n 2p $SSL_CERT_FILE > authority"
        );
        assert_eq!(w.jail(CONTAINERS, &script).success(), format!("{version}\nhellohello\n1\nin\n3\n7\n"));
        assert!(w.requests().iter().any(|request| request.mentions(KEY)), "the proxy puts the real key in");
        assert!(!w.questions().iter().any(|name| name.contains("unlisted")));
        let traces = w.outside("grep -caF -e \"$(cat authority)\" -e egressjail saved.tar || true");
        assert_eq!(traces, "0\n", "nothing of the run's authority is in the image");
        // The image lasts, and trusts the next run's authority.
        assert_eq!(
            w.jail(CONTAINERS, "docker run --rm built curl -sS https://www.example.com/").success(),
            "hello"
        );
    });
}

#[test]
fn debians_podman_builds_and_runs_behind_the_proxy() {
    builds_and_runs(Podman::Debian, "4");
}

#[test]
fn a_current_podman_builds_and_runs_behind_the_proxy() {
    builds_and_runs(Podman::Current, "5");
}

pub fn make_postgres_image(w: &World) {
    w.make_image("/usr/lib/postgresql/*/bin/{postgres,initdb,psql,pg_isready} /usr/lib/postgresql/*/lib/{plpgsql,dict_snowball}.so \
            /usr/share/postgresql/*/{*.*,extension/plpgsql*,timezonesets,tsearch_data} /usr/share/zoneinfo/UTC");
}

fn composes_postgres(podman: Podman) {
    world(|w| {
        w.allow_containers(podman);
        make_postgres_image(w);
        w.write("compose.yaml", COMPOSE);
        let ask = "psql -h localhost -U postgres -Atc 'table t'";
        let script = format!("{LOAD} docker compose run --rm seed >&2; {ask}; read");
        let mut jail = w.jailed(CONTAINERS, &script).start();
        jail.wait_for("42");
        assert!(
            std::net::TcpStream::connect("127.0.0.1:5432").is_err(),
            "a published port is the jail's alone"
        );
        jail.send("\n");
        jail.finish().success();
        let again = format!("docker compose up -d --wait db && {ask}");
        assert_eq!(w.jail(CONTAINERS, &again).success(), "42\n", "the volume lasts");
    });
}

#[test]
fn compose_waits_for_postgres_and_finds_it_by_name_with_debians_podman() {
    composes_postgres(Podman::Debian);
}

#[test]
fn compose_waits_for_postgres_and_finds_it_by_name_with_a_current_podman() {
    composes_postgres(Podman::Current);
}

fn pulls_and_pushes(podman: Podman) {
    world(|w| {
        w.allow_containers(podman);
        w.policy("network.defaults = false");
        let registry = w.image_registry();
        registry.seed(w, &format!("tarball:{DATA}/box.tar"), "private/box:1");
        registry.log_in(w);
        w.write("image/Dockerfile", format!("FROM {REGISTRY}/private/box:1\nRUN echo built > /made\n"));
        let options = [CONTAINERS, &w.approver("[[ $request != *refused/* ]]")].concat();
        let script = format!(
            "set -e; docker run -q --rm {REGISTRY}/private/box:1 echo pulled
            docker build -qt {REGISTRY}/team/app:1 -t {REGISTRY}/refused/app:1 image >&2; docker push {REGISTRY}/team/app:1 >&2
            cat ~/.docker/config.json; ! podman push {REGISTRY}/refused/app:1 2>&1"
        );
        let out = w.jail(&options, &script).success();
        assert_has(&out, "pulled\n");
        assert_has(&out, "needs approval");
        assert_lacks(&out, &image_registry::auth());
        let verbs = Vec::from_iter(
            w.asked().iter().map(|it| it["summary"].as_str().unwrap_or_default()[..4].to_owned()),
        );
        assert_eq!(verbs[..3], ["Pull", "Push", "Push"]);
        assert!(registry.has_tag(w, "team/app", "1") && !registry.has_tag(w, "refused/app", "1"));
    });
}

#[test]
fn a_private_pull_takes_one_answer_and_a_push_asks_with_debians_podman() {
    pulls_and_pushes(Podman::Debian);
}

#[test]
fn a_private_pull_takes_one_answer_and_a_push_asks_with_a_current_podman() {
    pulls_and_pushes(Podman::Current);
}

#[test]
fn testcontainers_needs_no_settings() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        w.write(
            "test.py",
            r#"
from urllib.request import urlopen
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import HttpWaitStrategy
server = DockerContainer("box", command=["sh", "-c", "echo served > /tmp/index.html; httpd -f -h /tmp"])
with server.with_exposed_ports(80).waiting_for(HttpWaitStrategy(80)):
    print(urlopen(f"http://{server.get_container_host_ip()}:{server.get_exposed_port(80)}/").read().decode(), end="")
"#,
        );
        let out = w.jail(CONTAINERS, &format!("{LOAD} /opt/world/tools/python/bin/python test.py"));
        assert_eq!(out.success(), "served\n");
    });
}

#[test]
fn the_engine_starts_at_the_first_connection_and_without_the_flag_both_sides_are_told() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        let out = w.jail(&[], "docker ps 2>&1");
        assert_has(&out.stdout, "--containers");
        assert_has(&out.stderr, "--containers");
        w.policy("jail.containers = true");
        let out = w.jail(&[], "pgrep -c podman; docker ps -q; pgrep -c podman");
        assert_lacks(&out.stderr, "--containers");
        assert_eq!(out.stdout, "0\n1\n");
    });
}

#[test]
fn a_project_gets_containers_only_once_it_is_trusted() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        w.write(".egressjail.toml", "jail.containers = true");
        assert_eq!(w.jail(&[], "test -S /run/docker.sock").code, 1);
        w.egressjail(&["trust"]).run().success();
        assert_eq!(w.jail(&[], "test -S /run/docker.sock").code, 0);
    });
}

#[test]
fn what_is_missing_is_named_by_the_error_and_by_doctor() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        w.egressjail(&["--containers", "true"]).by_root().run().assert_refused(&["ordinary user"]);
        for (damage, fix) in [
            ("echo other:200000:65536 > /etc/subgid", "dev:265536:65536"),
            ("mount --bind /dev/null /usr/bin/newuidmap", "package uidmap"),
            ("mount --bind /dev/null /usr/bin/podman", "package podman"),
        ] {
            w.root(damage);
            w.egressjail(&["--containers", "true"]).run().assert_refused(&[fix]);
        }
        assert_has(&w.egressjail(&["doctor"]).run().success(), "package podman");
    });
}

#[test]
fn a_client_hears_why_the_engine_has_ended_and_reset_mends_it() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        w.jail(CONTAINERS, "docker ps").success();
        w.outside("cd ~/.local/state/egressjail/jails/*/containers/0/files/data/containers/storage; echo x > libpod/bolt_state.db");
        // docker's first request is a ping, whose failure it ignores.
        for client in
            ["curl -s --unix-socket /run/docker.sock http://docker/containers/json", "docker ps 2>&1"]
        {
            let out = w.jail(CONTAINERS, client);
            assert_has(&out.stdout, "egressjail reset");
            assert_has(&out.stderr, "the container engine has ended");
        }
        w.egressjail(&["reset"]).run().success();
        w.jail(CONTAINERS, "docker ps").success();
    });
}

#[test]
fn files_end_up_the_users_and_stores_are_counted_and_removed() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        w.mkdir("~/.cache/pip");
        let fill = "mkdir -p $d/own/in; head -c 9000000 /dev/zero > $d/own/in/file; chown -R 999:999 $d/own; chmod 700 $d/own";
        let mounts = "-v $PWD:/project -v ~/.cache/pip:/cache -v kept:/volume";
        let script = format!(
            "{LOAD} docker run --rm {mounts} box sh -ec 'for d in /project /cache /volume; do {fill}; done'"
        );
        let out = w.jail(CONTAINERS, &format!("{script}; stat -c %u own"));
        assert_eq!(out.success(), "200998\n");
        assert_eq!([w.owner("own"), w.owner("own/in/file")], [UID; 2]);
        assert_eq!(w.jail(&[], "wc -c < ~/.cache/pip/own/in/file").success(), "9000000\n");
        let bytes =
            || w.outside("egressjail jails --json | jq .bytes").trim().parse::<u64>().expect("a number");
        assert!(bytes() > 2 * 9_000_000, "the volume counts beside the cache");
        w.egressjail(&["reset"]).run().success();
        assert!(bytes() < 1_000_000);
        assert_eq!(w.jail(CONTAINERS, "docker images -q; docker volume ls -q").success(), "");
    });
}

#[test]
fn two_jails_both_work_and_one_that_ends_leaves_the_others_files_alone() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        let script = |name| {
            format!(
                "{LOAD} docker run --rm -v $PWD:/p box sh -c 'mkdir /p/{name}; chown 999 /p/{name}'; echo made"
            )
        };
        let mut first = w.jailed(CONTAINERS, &format!("{}; read", script("first"))).start();
        first.wait_for("made");
        w.jail(CONTAINERS, &script("second")).success();
        assert_ne!(w.owner("first"), UID, "a running database needs its own owner");
        first.send("\n");
        first.finish().success();
        assert_eq!([w.owner("first"), w.owner("second")], [UID; 2]);
    });
}

#[test]
fn after_a_kill_no_container_is_left_and_the_store_opens_again() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        let run = "docker run --name left -v $PWD:/p box sh -c 'mkdir /p/own; chown 999 /p/own; echo up; exec sleep 4321'";
        let jail = w.jailed(CONTAINERS, &format!("{LOAD} {run}")).start();
        jail.wait_for("up");
        wait_until("the container sleeps", || !w.processes("sleep 4321").is_empty());
        jail.signal(Signal::KILL);
        wait_until("the container has ended", || w.processes("sleep 4321").is_empty());
        wait_until("the launcher has ended", || w.processes("egressjail-launcher").is_empty());
        let out = w
            .jail(CONTAINERS, "stat -c %u own; docker ps -q; docker rm left; docker run --rm box echo again");
        assert_eq!(out.success(), format!("{UID}\nleft\nagain\n"));
    });
}
