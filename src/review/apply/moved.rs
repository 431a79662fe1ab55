//! A move is a deletion and an addition, of which `apply` may take only the first.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;

use crate::review::changes::same_bytes;
use crate::review::{Change, Layer, State, quoted, tracked};

const MAX_COMPARISONS: usize = 1000;

/// A line for each untracked file that is deleted while its copy is left out. `discard` would drop the last one.
pub fn warnings(layer: &Layer, chosen: &[Change], left_out: &[Change]) -> Vec<String> {
    let mut copies = HashMap::<u64, Vec<&Change>>::new();
    for change in left_out {
        if let State::File { size: size @ 1.., .. } = change.new {
            copies.entry(size).or_default().push(change);
        }
    }
    let tracked = std::cell::LazyCell::new(|| tracked::names(layer.root()));
    let alike = |gone: &Change| match (&gone.base, &gone.new) {
        (Some(State::File { size, .. }), State::Absent) => {
            copies.get(size).filter(|_| !tracked.contains(gone.path.as_os_str().as_bytes()))
        }
        _ => None,
    };
    let pairs =
        chosen.iter().flat_map(|gone| alike(gone).into_iter().flatten().map(move |copy| (gone, *copy)));
    let is_move = |(gone, copy): &(&Change, &Change)| {
        layer.open_base(gone).and_then(|old| same_bytes(old, layer.open_new(copy)?)).unwrap_or(false)
    };
    let warn = |(gone, copy): (&Change, &Change)| {
        let (gone, copy) = (quoted(&gone.path), quoted(&copy.path));
        format!(
            "{gone} was moved to {copy}, which is left out. git has no copy, so apply that too before you discard"
        )
    };
    pairs.take(MAX_COMPARISONS).filter(is_move).map(warn).collect()
}
