//! The promises, each against the attempts in the Python file of its name, and all of them against an editor.
//! `harness.py` says how they are judged.

use std::fs;

use crate::world::*;

/// From the package's root, where cargo runs tests.
const SOURCES: &str = "tests/blackbox/walls";

fn holds(promise: &str, by_root: bool, kernel: &str) {
    let entries = fs::read_dir(SOURCES).expect("the tests run in the package's root").flatten();
    let files =
        Vec::from_iter(entries.filter_map(|file| Some((file.file_name(), fs::read(file.path()).ok()?))));
    world(|w| {
        files.iter().for_each(|(name, text)| w.write(w.path("/opt/walls").join(name), text));
        w.serve_witness();
        if kernel == "container" {
            w.allow_containers(engine::Podman::Debian);
        }
        let mut run = w.command(&["python3", "/opt/walls/run.py", promise, kernel]).env("WALLS_KEY", KEY);
        run = run.env("WALLS_SLOWDOWN", &slowdown().to_string());
        if by_root {
            // Otherwise the files' owner would stop the jail's root, and no wall would be tried.
            w.root(&format!("chown 0:0 {DATA}"));
            run = run.by_root();
        }
        let out = run.run();
        eprint!("{}", out.stdout);
        assert_eq!(out.code, 0);
    });
}

/// Makes a module for each kernel, with a module for each promise, with a test for each kind of user.
macro_rules! trials {
    ($($kernel:ident: $($promise:ident)+;)+) => {$(
        mod $kernel {$(
            mod $promise {
                #[test]
                fn as_a_user() {
                    crate::walls::holds(stringify!($promise), false, stringify!($kernel));
                }

                #[test]
                fn as_root() {
                    crate::walls::holds(stringify!($promise), true, stringify!($kernel));
                }
            }
        )+}
    )+};
}

trials! {
    whole_kernel: network registries secrecy minting forge binding databases files control closed editor;
    old_landlock: network files;
    no_landlock: network files;
    nesting: network files;
    no_nat: network;
}

/// Root gets no containers.
mod container {
    macro_rules! as_a_user {
        ($($promise:ident)+) => {$(
            #[test]
            fn $promise() {
                super::holds(stringify!($promise), false, "container");
            }
        )+};
    }

    as_a_user!(network secrecy binding files control);
}
