//! Runs each check on its seeds and on damaged copies of them, the same every time.

use std::path::Path;

use crate::pieces::Dice;

const COPIES: usize = 60;

pub fn inputs(target: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
    let mut inputs = Vec::new();
    for file in folder.read_dir().unwrap() {
        let seed = std::fs::read(file.unwrap().path()).unwrap();
        let mut dice = Dice::of(&seed);
        inputs.push(seed.clone());
        for _ in 0..COPIES {
            let [at, from] = [(); 2].map(|()| dice.below(seed.len()));
            let (cut, length) = (dice.below(4).min(seed.len() - at), dice.below(8).min(seed.len() - from));
            let other = if length == 0 { &[dice.below(256) as u8] } else { &seed[from..from + length] };
            inputs.push([&seed[..at], other, &seed[at + cut..]].concat());
        }
    }
    assert!(!inputs.is_empty(), "{folder:?} has no seed");
    inputs
}

macro_rules! targets {
    ($($target:ident)*) => {
        $(#[test]
        fn $target() {
            for input in inputs(stringify!($target)) {
                let checked = std::panic::catch_unwind(|| crate::$target::check(&input));
                assert!(checked.is_ok(), "on the input \"{}\"", input.escape_ascii());
            }
        })*

        /// The targets are built only for fuzzing, so this keeps them to one line that cannot go stale.
        #[test]
        fn each_check_has_its_target() {
            let manifest: toml::Table = include_str!("../.crate/Cargo.toml").parse().unwrap();
            let built = manifest["bin"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
            assert_eq!(Vec::from_iter(built), [$(stringify!($target)),*]);
            $(let call = concat!("egressjail_fuzz::", stringify!($target), "::check(input)");
            assert!(include_str!(concat!("../targets/", stringify!($target), ".rs")).contains(call));)*
        }
    };
}

targets!(cloud database decoders dns dotenv editor forge git_config http json mcp pack policy push registry scan scrub shell ssh terminal tls_hello websocket);
