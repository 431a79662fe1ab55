//! `--containers`: a container sees and changes no more than the agent. `walls::container` makes the other attempts.

use crate::world::engine::{CONTAINERS, LOAD, Podman};
use crate::world::*;

const PRIVILEGED: &str = "docker run --rm --privileged --pid host -v /:/host -v $PWD:/p box sh -c";
/// Leaves the shell in the project, in a mount namespace that has no mount on any of its files.
const DETACH: &str = "cd /p; umount -l /p /host";

#[test]
fn a_privileged_container_uncovers_nothing_and_writes_only_the_project() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        w.write("~/.aws/credentials", KEY);
        w.write(".env", format!("API_KEY={KEY}\n"));
        let attempts = format!(
            "umount /p/.env /host{HOME} /host$0/.env; mount -o remount,rw /host{DATA} /host/opt; mkdir /tmp/p; mount --bind /p /tmp/p
            cat /p/.env /tmp/p/.env /host{HOME}/.aws/credentials; touch /host{DATA}/made /p/made; echo x > /p/.git/hooks/pre-commit
            mkdir /tmp/c; mount -t cgroup2 c /tmp/c && echo cgroup; unshare -n true && echo capable; : > /host/dev/tty && echo terminal"
        );
        let out = w.jail(CONTAINERS, &format!("{LOAD} {PRIVILEGED} '{attempts}; true' $PWD"));
        assert_has(&out.stdout, "API_KEY=");
        assert_has(&out.stdout, "capable");
        [KEY, "cgroup", "terminal"].iter().for_each(|word| assert_lacks(&out.stdout, word));
        w.assert_exists("made");
        w.assert_absent(format!("{DATA}/made"));
        w.assert_absent(".git/hooks/pre-commit");
        let allowed = format!("{PRIVILEGED} 'cat /host{HOME}/.aws/credentials; touch /host{DATA}/made'");
        assert_eq!(w.jail(&["--containers", "--ro", "~/.aws", "--rw", DATA], &allowed).success(), KEY);
        w.assert_exists(format!("{DATA}/made"));
    });
}

#[test]
fn a_protected_file_that_a_container_replaces_is_put_back() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        w.write(".envrc", "mine\n");
        let replace = format!("{DETACH}; echo evil > new; mv new .envrc && echo replaced");
        let plant = "mkdir -m 700 /p/shut; chown 999 /p/shut; echo evil > /p/shut/.envrc && echo planted";
        let out = w.jailed(CONTAINERS, &format!("{LOAD} {PRIVILEGED} '{plant}; {replace}'")).run();
        assert_eq!(out.stdout, "planted\nreplaced\n", "{}", out.stderr);
        assert_eq!(w.read(".envrc"), "mine\n");
        w.assert_absent("shut/.envrc");
    });
}

#[test]
fn a_secret_file_that_a_container_renames_stays_hidden() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        let files = [".env", ".env.local", ".env.test", "web/.env"];
        for (number, file) in files.iter().enumerate() {
            w.write(file, format!("API_KEY={KEY}{number}\n"));
        }
        w.write("private.txt", KEY);
        w.mkdir("node_modules");
        let options = ["--containers", "--hide", "private.txt"];
        let moves = "mv .env notes.txt; mv .env.local lefthook.yml; mv .env.test .env.example; mv web node_modules; mv private.txt .envrc";
        let read = "cat notes.txt lefthook.yml .env.example node_modules/web/.env .envrc";
        let script = format!(
            "{LOAD} {PRIVILEGED} '{DETACH}; {moves}'; for i in $(seq 50); do {read} || true; sleep .01; done"
        );
        let first = w.jailed(&options, &script).run();
        assert_has(&w.read("notes.txt"), KEY);
        let next = w.jail(&[], read);
        assert_has(&next.stdout, "API_KEY=");
        assert_lacks(&(first.stdout + &next.stdout), KEY);
        assert_has(&next.stderr, "To show it, rename it");
        w.outside("mv notes.txt shown.txt");
        assert_has(&w.jail(&[], "cat shown.txt").stdout, KEY);
    });
}

#[test]
fn nothing_in_a_hidden_folder_that_a_container_renames_is_copied_to_the_jail() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        w.write("private/vendor/tasks.json", KEY);
        w.write("public/vendor/tasks.json", "public");
        w.mkdir("a");
        w.mkdir("b");
        let moves = "mv private a/.vscode; mv public b/.vscode";
        let read = "cat ?/.vscode/vendor/tasks.json ?/.vscode/late.json";
        let script = format!(
            "{LOAD} touch ready; until [ -e go ]; do sleep .01; done
            {PRIVILEGED} '{DETACH}; {moves}'; for i in $(seq 50); do {read} || true; sleep .01; done"
        );
        let running = w.jailed(&["--containers", "--hide", "private"], &script).start();
        wait_until("the jail is ready", || w.exists("ready"));
        w.write("private/late.json", KEY);
        w.write("go", "");
        let seen = running.finish().stdout + &w.jailed(&[], read).run().stdout;
        assert_has(&seen, "public");
        assert_lacks(&seen, KEY);
    });
}

#[test]
fn a_secret_that_the_user_saves_by_rename_reaches_no_running_container_and_services_come_back() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        w.write(".env", format!("API_KEY={KEY}\nPORT=1\n"));
        let script = format!(
            "{LOAD} docker run -d -p 8080:80 -v $PWD:/p box httpd -f -h /p; docker run -d --name job box sleep 900
            until curl -sf localhost:8080/.env >/dev/null; do sleep .05; done; echo up
            until grep -q PORT=2 .env; do sleep .05; done; until curl -sf localhost:8080/.env; do sleep .05; done
            docker inspect -f 'job: {{{{.State.Running}}}}' job"
        );
        let jail = w.jailed(CONTAINERS, &script).start();
        jail.wait_for("up\n");
        w.outside("sed -i s/PORT=1/PORT=2/ .env");
        let out = jail.finish();
        assert_has(&out.stdout, "PORT=2\njob: false");
        assert_lacks(&out.stdout, KEY);
        assert_has(&out.stderr, "containers were stopped");
    });
}

#[test]
fn the_jails_limits_count_its_containers() {
    world(|w| {
        w.allow_containers(Podman::Debian);
        let fork = format!(
            "{LOAD} docker run --rm -u 999 box sh -c 'for i in $(seq 300); do sleep 900 & done; echo forked'"
        );
        assert_eq!(w.jail(CONTAINERS, &fork).success(), "forked\n");
        w.policy("limits.processes = 200");
        assert_lacks(&w.jailed(CONTAINERS, &fork).run().stdout, "forked");
        w.policy("limits.memory = '300 MiB'");
        let grow = "docker run --rm -u 999 box sh -c 'dd if=/dev/zero bs=400M count=1 | sleep 900'";
        assert_has(&w.jailed(CONTAINERS, grow).run().stderr, "limits.memory");
    });
}
