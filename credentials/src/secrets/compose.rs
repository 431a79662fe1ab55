//! The names of a project's Compose services, which are servers on this machine although they are not loopback.

use std::collections::HashSet;
use std::path::PathBuf;

use host::places::Places;
use host::store;

/// Further Compose files name no service.
const MAX_COMPOSE_FILES: usize = 64;
/// A larger Compose file names no service.
const MAX_COMPOSE_BYTES: usize = 1 << 20;

/// A name with a dot is left out, since a jail can write the file and could name any real server so.
pub(super) fn services(places: &Places) -> HashSet<String> {
    let is_compose = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.trim_start_matches("docker-").starts_with("compose.")
            && [".yml", ".yaml"].iter().any(|it| name.ends_with(it))
    };
    let entries =
        [&places.project.root, &places.current].into_iter().flat_map(|folder| folder.read_dir()).flatten();
    let files = entries.flatten().map(|entry| entry.path()).filter(is_compose).take(MAX_COMPOSE_FILES);
    let texts = files.filter_map(|file| store::read_no_follow(&file, MAX_COMPOSE_BYTES).ok()?);
    texts
        .flat_map(|text| names_in(&host::text::decode(&text).text))
        .filter(|name| !name.contains('.'))
        .collect()
}

/// The keys directly below `services:`, in YAML's block style.
fn names_in(text: &str) -> Vec<String> {
    let lines = text
        .split(['\r', '\n'])
        .filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
    let below = lines.skip_while(|line| !line.starts_with("services:")).skip(1);
    let below = Vec::from_iter(below.take_while(|line| line.starts_with(' ')));
    let depth = |line: &str| line.len() - line.trim_start().len();
    let keys = below.iter().filter(|line| depth(line) == depth(below[0]));
    keys.filter_map(|line| Some(line.split_once(':')?.0.trim_matches([' ', '"', '\'']).to_lowercase()))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_keys_below_services_are_names() {
        let text = "name: x\r\nservices: # all\r\n\r\n  db:\r\n    image: pg\r\n# off\r\n  'Cache': {}\r\nvolumes:\r\n  data:\r\n";
        assert_eq!(super::names_in(text), ["db", "cache"]);
    }
}
