//! Walks a text once, and checks its syntax (RFC 8259) on the way.

use crate::{Json, JsonError, MAX_JSON_DEPTH, string};

/// Stands before a value, which the caller either passes over or looks inside.
pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    /// How many arrays and objects the caller is inside.
    depth: usize,
    /// The brackets that will close what is being passed over.
    closers: Vec<u8>,
}

impl<'a> Reader<'a> {
    /// Has `read` read the one value that `text` must be.
    pub fn whole<T>(
        text: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<T, JsonError>,
    ) -> Result<T, JsonError> {
        let not_utf8 = |error: simdutf8::compat::Utf8Error| JsonError::syntax(&text[..error.valid_up_to()]);
        let mut reader = Self::new(simdutf8::compat::from_utf8(text).map_err(not_utf8)?);
        let value = read(&mut reader)?;
        match reader.peek() {
            None => Ok(value),
            Some(_) => Err(reader.fault()),
        }
    }

    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0, closers: Vec::new() }
    }

    /// Whether the next value is an array.
    pub fn is_at_array(&mut self) -> bool {
        self.peek() == Some(b'[')
    }

    /// Whether the next value is an object.
    pub fn is_at_object(&mut self) -> bool {
        self.peek() == Some(b'{')
    }

    /// Reads an array. `each` must read one value, the item.
    pub fn items(
        &mut self,
        each: impl FnMut(&mut Self) -> Result<(), JsonError>,
    ) -> Result<Json<'a>, JsonError> {
        self.children(b'[', b']', each)
    }

    /// Reads an object. `each` gets a key, and must read one value, that key's.
    pub fn members(
        &mut self,
        mut each: impl FnMut(Json<'a>, &mut Self) -> Result<(), JsonError>,
    ) -> Result<Json<'a>, JsonError> {
        self.children(b'{', b'}', |reader| each(reader.key()?, reader))
    }

    /// Passes over a value of any depth.
    pub fn value(&mut self) -> Result<Json<'a>, JsonError> {
        let start = self.next_token();
        self.closers.clear();
        loop {
            let closer = self.scalar_or_opening()?;
            match closer.filter(|closer| !self.take(*closer)) {
                Some(closer) => self.closers.push(closer),
                None => self.close_up_to_comma()?,
            }
            match self.closers.last() {
                None => return Ok(self.since(start)),
                Some(b'}') => drop(self.key()?),
                Some(_) => {}
            }
        }
    }

    /// For the end of a value that was passed over.
    fn close_up_to_comma(&mut self) -> Result<(), JsonError> {
        while let Some(&closer) = self.closers.last()
            && !self.take(b',')
        {
            self.expect(closer)?;
            self.closers.pop();
        }
        Ok(())
    }

    fn children(
        &mut self,
        opener: u8,
        closer: u8,
        mut each: impl FnMut(&mut Self) -> Result<(), JsonError>,
    ) -> Result<Json<'a>, JsonError> {
        let start = self.next_token();
        self.expect(opener)?;
        // Callers recurse, so this bounds the stack.
        if self.depth == MAX_JSON_DEPTH {
            return Err(JsonError::TooDeep(MAX_JSON_DEPTH));
        }
        self.depth += 1;
        if !self.take(closer) {
            each(self)?;
            while self.take(b',') {
                each(self)?;
            }
            self.expect(closer)?;
        }
        self.depth -= 1;
        Ok(self.since(start))
    }

    /// Reads a key and its colon.
    fn key(&mut self) -> Result<Json<'a>, JsonError> {
        let start = self.next_token();
        self.string()?;
        let key = self.since(start);
        self.expect(b':').map(|()| key)
    }

    /// Reads a scalar, or else an opening bracket, for which it returns the closing one.
    fn scalar_or_opening(&mut self) -> Result<Option<u8>, JsonError> {
        match self.peek() {
            Some(b'[') => return self.expect(b'[').map(|()| Some(b']')),
            Some(b'{') => return self.expect(b'{').map(|()| Some(b'}')),
            Some(b'"') => self.string()?,
            Some(b't') => self.word(b"true")?,
            Some(b'f') => self.word(b"false")?,
            Some(b'n') => self.word(b"null")?,
            _ => self.number()?,
        }
        Ok(None)
    }

    fn string(&mut self) -> Result<(), JsonError> {
        self.expect(b'"')?;
        let text = self.text.as_bytes();
        self.at = string::end(text, self.at).map_err(|at| JsonError::syntax(&text[..at]))?;
        Ok(())
    }

    fn word(&mut self, word: &[u8]) -> Result<(), JsonError> {
        if !self.rest().starts_with(word) {
            return Err(self.fault());
        }
        self.at += word.len();
        Ok(())
    }

    fn number(&mut self) -> Result<(), JsonError> {
        self.take_adjacent(b"-");
        if !self.take_adjacent(b"0") {
            self.digits()?;
        }
        if self.take_adjacent(b".") {
            self.digits()?;
        }
        if self.take_adjacent(b"eE") {
            self.take_adjacent(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), JsonError> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.fault()) } else { Ok(()) }
    }

    /// Takes the very next byte, if it is one of `bytes`.
    fn take_adjacent(&mut self, bytes: &[u8]) -> bool {
        let is_there = self.rest().first().is_some_and(|byte| bytes.contains(byte));
        self.at += usize::from(is_there);
        is_there
    }

    /// Takes the next token, if it is `byte`.
    fn take(&mut self, byte: u8) -> bool {
        let is_there = self.peek() == Some(byte);
        self.at += usize::from(is_there);
        is_there
    }

    fn expect(&mut self, byte: u8) -> Result<(), JsonError> {
        if self.take(byte) { Ok(()) } else { Err(self.fault()) }
    }

    /// The first byte of the next token.
    fn peek(&mut self) -> Option<u8> {
        self.text.as_bytes().get(self.next_token()).copied()
    }

    /// Passes over white space, and returns where it ends.
    fn next_token(&mut self) -> usize {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.text.as_bytes().get(self.at) {
            self.at += 1;
        }
        self.at
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// A value starts and ends with ASCII, so this cuts no character.
    fn since(&self, start: usize) -> Json<'a> {
        Json(&self.text[start..self.at])
    }

    #[cold]
    fn fault(&self) -> JsonError {
        JsonError::syntax(&self.text.as_bytes()[..self.at])
    }
}
