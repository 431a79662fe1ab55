//! Keeps the jail from asking the terminal for the clipboard, which often holds a password. Copying still works.

const BELL: u8 = 0x07;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
const ESCAPE: u8 = 0x1b;
/// `ESC ]` as one character.
const COMMAND: u8 = 0x9d;
const XTERMS: u32 = 52;
const KITTYS: u32 = 5522;

/// Where the output stands. Nothing is held back, so a request is spoiled in place, however it is split.
#[derive(Clone, Copy, Default)]
pub enum Clipboard {
    #[default]
    Text,
    Escape,
    Number(u32),
    Arguments,
}

impl Clipboard {
    pub fn spoil_requests(&mut self, output: &mut [u8]) {
        for byte in output {
            *self = match (*self, *byte) {
                (_, ESCAPE) => Self::Escape,
                (_, CANCEL | SUBSTITUTE) | (Self::Number(_) | Self::Arguments, BELL) => Self::Text,
                (Self::Arguments, b'?') => {
                    *byte = b'!';
                    Self::Arguments
                }
                (Self::Arguments, _) => Self::Arguments,
                (Self::Escape, b']') | (_, COMMAND) => Self::Number(0),
                // Terminals skip these inside a sequence.
                (state, 0..0x20 | 0x7f) => state,
                (Self::Number(number), b'0'..=b'9') => {
                    Self::Number(number.wrapping_mul(10).wrapping_add(u32::from(*byte - b'0')))
                }
                (Self::Number(XTERMS), b';') => Self::Arguments,
                (Self::Number(KITTYS), b';') => {
                    *byte = CANCEL;
                    Self::Text
                }
                _ => Self::Text,
            };
        }
    }
}
