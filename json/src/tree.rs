//! Builds a tree, for a text that is edited or read throughout.

use serde_json::{Map, Value};

use crate::{JsonError, Reader};

/// As deep as serde_json reads. It copies, writes and drops a tree by recursion.
const MAX_TREE_DEPTH: usize = 127;

/// Accepts exactly one value, in which no object has a key twice. Each value in a tree takes about 100 bytes, however
/// short its text is, so `max_values` bounds the memory.
pub fn tree(text: &[u8], max_values: usize) -> Result<Value, JsonError> {
    Reader::whole(text, |reader| TreeBuilder { values: 0, max_values }.read(reader, 0))
}

struct TreeBuilder {
    values: usize,
    max_values: usize,
}

impl TreeBuilder {
    fn read(&mut self, reader: &mut Reader, depth: usize) -> Result<Value, JsonError> {
        if self.values == self.max_values {
            return Err(JsonError::TooManyValues(self.max_values));
        }
        self.values += 1;
        if !reader.is_at_array() && !reader.is_at_object() {
            return serde_json::from_str(reader.value()?.text()).map_err(|_| JsonError::BrokenValue);
        }
        if depth == MAX_TREE_DEPTH {
            return Err(JsonError::TooDeep(MAX_TREE_DEPTH));
        }
        if reader.is_at_array() {
            let mut items = Vec::new();
            reader.items(|reader| self.read(reader, depth + 1).map(|item| items.push(item)))?;
            return Ok(items.into());
        }
        let mut members = Map::new();
        reader.members(|key, reader| {
            let key = key.string().ok_or(JsonError::BrokenKey)?;
            match members.insert(key.into(), self.read(reader, depth + 1)?) {
                Some(_) => Err(JsonError::DuplicateKey),
                None => Ok(()),
            }
        })?;
        Ok(members.into())
    }
}
