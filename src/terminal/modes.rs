//! Follows the modes that a program switches by escape sequence, so that they can be undone if it is killed.

use std::collections::BTreeSet;

use vte::{Params, Parser, Perform};

const ALTERNATE_SCREENS: [u16; 3] = [47, 1047, 1049];
/// Cursor keys, reverse video, mouse and focus reports, bracketed paste, synchronised output, theme reports.
const NORMALLY_OFF: [u16; 14] = [1, 5, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031];
/// Line wrap and a visible cursor.
const NORMALLY_ON: [u16; 2] = [7, 25];
/// Terminals keep a stack of keyboard protocols about this deep.
const MAX_KEYBOARD_PUSHES: usize = 16;

#[derive(Default)]
pub struct Modes {
    parser: Parser,
    changed: Changed,
}

#[derive(Default)]
struct Changed {
    /// DEC private modes that are not in their normal state.
    private: BTreeSet<u16>,
    /// The flags pushed on the kitty keyboard protocol's stack.
    keyboard: Vec<u16>,
    /// xterm's modifyOtherKeys level.
    other_keys: u16,
    keypad: bool,
    styled: bool,
    margins: bool,
}

impl Modes {
    pub fn follow(&mut self, output: &[u8]) {
        self.parser.advance(&mut self.changed, output);
    }

    pub fn on_alternate_screen(&self) -> bool {
        ALTERNATE_SCREENS.iter().any(|mode| self.changed.private.contains(mode))
    }

    /// Empty if the program cleaned up after itself.
    pub fn undo(&self) -> String {
        let Changed { private, keyboard, other_keys, keypad, styled, margins } = &self.changed;
        // Each screen has its own keyboard stack, so pop before leaving the screen.
        let mut text = "\x1b[<u".repeat(keyboard.len());
        // Resetting the margins moves the cursor, so save and restore it.
        let flags = [
            (*other_keys != 0, "\x1b[>4m"),
            (*keypad, "\x1b>"),
            (*styled, "\x1b[m"),
            (*margins, "\x1b7\x1b[r\x1b8"),
        ];
        text.extend(flags.iter().filter(|(changed, _)| *changed).map(|(_, reset)| *reset));
        text.extend(private.iter().map(|mode| switch(*mode, NORMALLY_ON.contains(mode))));
        text
    }

    pub fn redo(&self) -> String {
        let Changed { private, keyboard, other_keys, keypad, .. } = &self.changed;
        let mut text: String =
            private.iter().map(|mode| switch(*mode, !NORMALLY_ON.contains(mode))).collect();
        text.extend(keyboard.iter().map(|flags| format!("\x1b[>{flags}u")));
        text.extend((*other_keys != 0).then(|| format!("\x1b[>4;{other_keys}m")));
        text.extend(keypad.then_some("\x1b="));
        text
    }
}

fn switch(mode: u16, on: bool) -> String {
    format!("\x1b[?{mode}{}", if on { 'h' } else { 'l' })
}

impl Perform for Changed {
    fn csi_dispatch(&mut self, parameters: &Params, prefix: &[u8], _overflowed: bool, action: char) {
        let mut numbers = parameters.iter().filter_map(|parts| parts.first().copied());
        match (prefix, action) {
            (b"?", 'h' | 'l') => {
                let followed = [&ALTERNATE_SCREENS[..], &NORMALLY_OFF, &NORMALLY_ON];
                for mode in numbers.filter(|mode| followed.iter().any(|list| list.contains(mode))) {
                    let normal = NORMALLY_ON.contains(&mode) == (action == 'h');
                    let _ = if normal { self.private.remove(&mode) } else { self.private.insert(mode) };
                }
            }
            (b">", 'u') if self.keyboard.len() < MAX_KEYBOARD_PUSHES => self.keyboard.extend(numbers.next()),
            (b"<", 'u') => {
                let count = usize::from(numbers.next().unwrap_or(1).max(1));
                self.keyboard.truncate(self.keyboard.len().saturating_sub(count));
            }
            (b">", 'm') if numbers.next() == Some(4) => self.other_keys = numbers.next().unwrap_or(0),
            (b"", 'm') => self.styled = numbers.any(|number| number != 0),
            (b"", 'r') => self.margins = numbers.any(|number| number != 0),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, prefix: &[u8], _overflowed: bool, action: u8) {
        match (prefix, action) {
            (b"", b'=' | b'>') => self.keypad = action == b'=',
            (b"", b'c') => *self = Self::default(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_left_changed_is_undone() {
        let mut modes = Modes::default();
        modes.follow(b"\x1b[?1049;2004h\x1b[?2");
        modes.follow(b"5l\x1b[>1u\x1b[?2004l");
        assert_eq!(modes.undo(), "\x1b[<u\x1b[?25h\x1b[?1049l");
        modes.follow(modes.undo().as_bytes());
        assert_eq!(modes.undo(), "");
    }
}
