//! Loopback ports, unix sockets and GPUs: closed between the jail and the host until the policy names them.

use crate::world::*;

/// Serves the project on `address` until stdin closes.
fn server(address: &str, port: u16) -> String {
    format!(
        "python3 -m http.server -b {address} {port} >/dev/null 2>&1 &
         until curl -sg -o /dev/null http://localhost:{port}/; do sleep 0.05; done; echo up; cat"
    )
}

fn connect_unix(path: &str) -> String {
    format!(
        "python3 -c 'import socket; s = socket.socket(1); s.connect(\"{path}\"); print(s.recv(8).decode())' 2>/dev/null\n"
    )
}

#[test]
fn the_jails_own_servers_work_on_any_port() {
    world(|w| {
        for port in [53, 80, 443, 3000] {
            let script =
                format!("({}) </dev/null; curl -s localhost:{port}/file.txt", server("0.0.0.0", port));
            assert_eq!(w.jail(&[], &script).success(), "up\none\n", "port {port}");
        }
        assert_eq!(w.connections(), [""; 0]);
    });
}

#[test]
fn only_a_published_port_answers_and_only_on_loopback() {
    world(|w| {
        w.policy("[local]\npublish = [8013]\n");
        for (options, address, port, seen) in [
            (&["--publish", "8012"][..], "127.0.0.1", 8012, "200 200 000 "),
            (&[], "::1", 8013, "200 200 000 "),
            (&[], "0.0.0.0", 8014, "000 000 000 "),
        ] {
            let jail = w.jailed(options, &server(address, port)).start();
            jail.wait_for("up");
            let tries = ["127.0.0.1", "[::1]", WEB].map(|host| status(&format!("-g http://{host}:{port}/")));
            assert_eq!(w.shell(&tries.concat()).run().stdout, seen, "port {port}");
            jail.finish().success();
        }
    });
}

#[test]
fn a_port_that_cannot_be_published_stops_the_run() {
    world(|w| {
        w.jailed(&["--publish", "80:8080"], "touch ran").run().assert_refused(&["--publish", "one number"]);
        w.jailed(&["--publish", "8013", "--host-port", "8013"], "touch ran").run().assert_refused(&["both"]);
        w.assert_absent("ran");
    });
}

#[test]
fn only_a_named_host_port_is_reached() {
    world(|w| {
        w.listen_tcp("127.0.0.1", 5001);
        w.listen_tcp("127.0.0.1", 5002);
        w.listen_tcp("::1", 5003);
        w.policy("[local]\nhost_ports = 5003\n");
        let script = "for port in 5001 5002 5003; do head -1 </dev/tcp/localhost/$port || echo refused; done";
        let seen = w.jail(&["--host-port", "5001", "--log", "/opt/data/log"], script).stdout;
        assert_eq!(seen, "greeting\nrefused\ngreeting\n");
        assert_eq!(w.connections(), ["127.0.0.1:5001", "::1:5003"]);
        assert_has(&w.jail(&["--allow", "localhost:5002"], "true").stderr, "--host-port");
        assert_has(&w.read("/opt/data/log"), r#""port":5001,"rule":"--host-port""#);
    });
}

#[test]
fn a_cloned_policy_opens_nothing_local_until_trusted() {
    world(|w| {
        w.listen_tcp("127.0.0.1", 5001);
        w.write(".egressjail.toml", "[local]\nhost_ports = [5001]\n");
        let script = "head -1 </dev/tcp/127.0.0.1/5001";
        assert_eq!(w.jail(&[], script).stdout, "");
        assert_has(&w.outside("egressjail trust"), "reach port 5001");
        assert_eq!(w.jail(&[], script).stdout, "greeting\n");
    });
}

#[test]
fn only_a_named_socket_is_reached() {
    world(|w| {
        for nesting in [false, true] {
            w.policy(&format!("[jail]\nnesting = {nesting}\n"));
            for folder in [DATA, HOME, "/run/user/4242", PROJECT] {
                let [named, other] = ["db", "other"].map(|name| format!("{folder}/{name}-{nesting}.sock"));
                w.listen_unix(&named);
                w.listen_unix(&other);
                let out = w.jail(&["--socket", &named], &(connect_unix(&named) + &connect_unix(&other)));
                assert_eq!((&*out.stdout, &*out.stderr), ("greeting\n", ""), "{named}");
            }
        }
        w.jailed(&["--socket", "file.txt"], "true").run().assert_refused(&["no socket"]);
    });
}

#[test]
fn a_socket_that_was_bound_by_a_relative_name_is_closed_too() {
    world(|w| {
        w.need("python3");
        let server = "import socket; s = socket.socket(socket.AF_UNIX); s.bind('run/a b.sock'); s.listen()
print('ready', flush=True); input()";
        let server = w.shell(&format!("mkdir -p api/run; cd api; exec python3 -c \"{server}\"")).start();
        server.wait_for("ready");
        let connect =
            "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('api/run/a b.sock')\"";
        assert_ne!(w.jail(&[], connect).code, 0);
        w.jail(&["--socket", "api/run/a b.sock"], connect).success();
    });
}

#[test]
fn a_socket_that_amounts_to_root_comes_with_a_warning_and_its_variable() {
    world(|w| {
        let socket = "/run/user/4242/docker.sock";
        w.listen_unix(socket);
        w.set_env("DOCKER_HOST", &format!("unix://{socket}"));
        assert_eq!(w.jail(&[], "echo $DOCKER_HOST").success(), "\n");
        w.policy(&format!("[local]\nsockets = ['{socket}']\n"));
        let out = w.jail(&[], "echo $DOCKER_HOST");
        assert_has(&out.stderr, "amounts to root");
        assert_eq!(out.stdout, format!("unix://{socket}\n"));
    });
}

#[test]
fn gpus_pass_through_only_by_policy() {
    world(|w| {
        // /dev/zero stands in for each device.
        w.root(
            "mkdir /run/dev; mount -t tmpfs none /run/dev; cd /run/dev; mkdir dri
             for name in null zero urandom; do touch $name; mount --bind /dev/$name $name; done
             for name in dri/renderD128 dri/card0 nvidia0; do touch $name; mount --bind /dev/zero $name; done
             mount --rbind /run/dev /dev",
        );
        let script = "for d in dri/renderD128 dri/card0 nvidia0; do head -c1 <>/dev/$d | wc -c; done";
        assert_eq!(w.jail(&[], script).stdout, "0\n0\n0\n");
        w.policy("[local]\ngpu = true\n");
        assert_eq!(w.jail(&[], script).stdout, "1\n0\n1\n");
    });
}
