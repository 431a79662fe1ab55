//! Finds the values at several fields of a JSON text, in one pass.

use json::{Json, JsonError, Reader};

use crate::network::provider_fetch::{FieldPath, fold};

/// Lists within lists, on the way to a field. No API has even two.
const MAX_LIST_DEPTH: usize = 4;

/// The values at a group of fields, in the order of the text. `None` if a broken key or too many lists lay on the way.
pub type Found<'a> = Option<Vec<Json<'a>>>;

/// A field that the reader is on the way to.
#[derive(Clone, Copy)]
struct Wanted<'f> {
    group: usize,
    /// The keys that are still to come.
    rest: &'f [String],
}

/// Reads one value, and returns what each of `groups` has in it. A key that is repeated counts each time, since servers
/// differ on which one wins. Nulls count as absent.
pub fn find<'a>(reader: &mut Reader<'a>, groups: &[&[FieldPath]]) -> Result<Vec<Found<'a>>, JsonError> {
    let mut wanted = Vec::new();
    for (group, fields) in groups.iter().enumerate() {
        wanted.extend(fields.iter().map(|rest| Wanted { group, rest }));
    }
    let mut found = vec![Some(Vec::new()); groups.len()];
    search(reader, &wanted, 0, &mut found)?;
    for values in found.iter_mut().flatten() {
        // An object is found when it ends, after the values in it. Two fields of a group may be the same.
        values.sort_by_key(|value| value.text().as_ptr());
        values.dedup_by_key(|value| value.text().as_ptr());
    }
    Ok(found)
}

fn search<'a>(
    reader: &mut Reader<'a>,
    wanted: &[Wanted],
    lists: usize,
    found: &mut [Found<'a>],
) -> Result<(), JsonError> {
    if !wanted.is_empty() && reader.is_at_array() {
        if lists < MAX_LIST_DEPTH {
            return reader.items(|reader| search(reader, wanted, lists + 1, found)).map(drop);
        }
        for field in wanted {
            found[field.group] = None;
        }
    }
    let value = match wanted.iter().any(|field| !field.rest.is_empty()) && reader.is_at_object() {
        true => reader.members(|key, reader| search(reader, &below(key, wanted, found), 0, found))?,
        false => reader.value()?,
    };
    for field in wanted.iter().filter(|field| field.rest.is_empty() && value.text() != "null") {
        if let Some(values) = &mut found[field.group] {
            values.push(value);
        }
    }
    Ok(())
}

/// Those of `wanted` that go on through `key`.
fn below<'f>(key: Json, wanted: &[Wanted<'f>], found: &mut [Found]) -> Vec<Wanted<'f>> {
    let key = key.string();
    let (key, mut below) = (key.as_deref().map(fold), Vec::new());
    for &Wanted { group, rest } in wanted {
        match (rest.split_first(), &key) {
            (Some((first, rest)), Some(key)) if first == key => below.push(Wanted { group, rest }),
            (Some(_), None) => found[group] = None,
            _ => {}
        }
    }
    below
}
