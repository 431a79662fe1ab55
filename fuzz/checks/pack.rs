//! Every entry of a pack reaches the search for secrets, and every object that git could rebuild is rebuilt.

use std::io::{self, Cursor};
use std::time::{Duration, Instant};

use proxy::git::{Hash, Id, ObjectKind, Store};
use proxy::parsers::{Object, Objects, PackReader, tree_entries};
use scan::{Coding, Wrapper};

const KINDS: [ObjectKind; 4] = [ObjectKind::Commit, ObjectKind::Tree, ObjectKind::Blob, ObjectKind::Tag];

struct Project(Vec<Object>);

impl Store for Project {
    fn read(&mut self, id: &Id, _: &[ObjectKind]) -> io::Result<Option<(ObjectKind, Vec<u8>)>> {
        Ok(self.0.iter().find(|object| object.id == *id).map(|object| (object.kind, object.data.clone())))
    }
}

/// No fuzzer gets past zlib's checksum, so the input is also a recipe, with `|` between entries.
pub fn check(input: &[u8]) {
    read(input, Hash::Sha1, Vec::new());

    // Each object, and its place in `late` if it has one. Deltas by id go in `early`, ahead of their bases.
    let mut made: Vec<(Object, Option<usize>)> = Vec::new();
    let (mut early, mut late, mut count) = (Vec::new(), Vec::new(), 0_u32);
    let (mut project, mut expected) = (Vec::new(), Vec::new());
    for recipe in input.split(|byte| *byte == b'|').take(40) {
        let [form, which, data @ ..] = recipe else { continue };
        let (form, which, place) = (form % 8, usize::from(*which), late.len());
        let base = made.get(which % made.len().max(1));
        let (object, place) = match (form, base) {
            (0, _) => {
                let [object, copy] = [(); 2].map(|()| Object::new(Hash::Sha1, KINDS[which % 4], data.into()));
                project.push(copy);
                made.push((object, None));
                continue;
            }
            (1..=4, _) => {
                late.extend(entry(form, &[], data));
                (Object::new(Hash::Sha1, KINDS[usize::from(form) - 1], data.into()), Some(place))
            }
            (_, None) => continue,
            (5, Some((base, _))) => {
                // A delta that may be anything.
                late.extend(entry(7, &raw(base.id), &[&number(base.data.len()), data].concat()));
                count += 1;
                continue;
            }
            (6, Some((base, Some(at)))) => {
                let (delta, object) = changed(base, data);
                late.extend(entry(6, &distance(place - at), &delta));
                (object, Some(place))
            }
            (_, Some((base, _))) => {
                let (delta, object) = changed(base, data);
                early.extend(entry(7, &raw(base.id), &delta));
                (object, None)
            }
        };
        count += 1;
        expected.push(object.id);
        made.push((object, place));
    }
    let pack = [&b"PACK\0\0\0\x02"[..], &count.to_be_bytes(), &early, &late, &[0; 20]].concat();
    let rebuilt = read(&pack, Hash::Sha1, project).unwrap();
    assert!(expected.iter().all(|id| rebuilt.contains(id)));
}

/// The ids of what was rebuilt. `None` if the gate would not have taken the pack.
pub fn read(pack: &[u8], hash: Hash, project: Vec<Object>) -> Option<Vec<Id>> {
    PackReader::new(hash).skim(&mut &pack[..]).ok()?;
    let (mut project, deadline) = (Project(project), Instant::now() + Duration::from_secs(3600));
    let mut objects = Objects::new(Cursor::new(pack), hash, &KINDS, &mut project, deadline).unwrap();
    let mut ids = Vec::new();
    while let Some(object) = objects.next() {
        let object = object.unwrap();
        let _ = (object.tree(), object.parents().count(), tree_entries(&object));
        assert_eq!(objects.packed(&object.id).unwrap().unwrap().data, object.data);
        ids.push(object.id);
    }
    let mut rest = objects.leftovers();
    let left = std::iter::from_fn(|| objects.next_leftover(&mut rest, |_| {}).unwrap()).count();
    assert_eq!(pack[8..12], ((ids.len() + left) as u32).to_be_bytes());
    Some(ids)
}

/// A delta that keeps the end of `base` and adds `data`, and what it makes.
fn changed(base: &Object, data: &[u8]) -> (Vec<u8>, Object) {
    let from = data.len().min(base.data.len());
    let kept = &base.data[from..];
    let mut delta = [number(base.data.len()), number(kept.len() + data.len())].concat();
    if !kept.is_empty() {
        delta.extend([&[0xff][..], &(from as u32).to_le_bytes(), &kept.len().to_le_bytes()[..3]].concat());
    }
    delta.extend(data.chunks(127).flat_map(|piece| [&[piece.len() as u8], piece].concat()));
    (delta, Object::new(Hash::Sha1, base.kind, [kept, data].concat()))
}

fn entry(kind: u8, base: &[u8], data: &[u8]) -> Vec<u8> {
    let first = 0x80 | kind << 4 | data.len() as u8 & 0xf;
    [&[first], &number(data.len() >> 4)[..], base, &Wrapper::new(Coding::Deflate).wrap(data, true)].concat()
}

fn number(value: usize) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], number(value >> 7)].concat() }
}

fn distance(mut value: usize) -> Vec<u8> {
    let mut bytes = vec![value as u8 & 0x7f];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        bytes.insert(0, value as u8 | 0x80);
    }
    bytes
}

fn raw(id: Id) -> Vec<u8> {
    let hex = id.to_string();
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}
