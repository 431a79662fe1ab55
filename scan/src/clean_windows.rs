//! Remembers windows in which one scanner has found nothing. Each turn of a conversation repeats all of the last.
//!
//! A window is known by its AES-GCM tag under a random key, which is several times faster than a search or SHA-256.
//! Neither the key nor any tag leaves this crate, so two windows share a tag by a chance of less than one in 2^110.

use std::collections::HashSet;
use std::sync::{LazyLock, Mutex, PoisonError};

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};

/// A gigabyte of text. Then all are forgotten.
const MAX_WINDOWS: usize = 4096;

static KEY: LazyLock<Option<LessSafeKey>> = LazyLock::new(|| {
    let key: [u8; 16] = generate(&SystemRandom::new()).ok()?.expose();
    UnboundKey::new(&AES_128_GCM, &key).ok().map(LessSafeKey::new)
});

#[derive(PartialEq, Eq, Hash)]
pub struct WindowTag([u8; 16]);

impl WindowTag {
    /// `None` if the system gives no random key.
    pub fn of(window: &[u8]) -> Option<Self> {
        // Equal windows must get equal tags. One nonce for all is safe, since no ciphertext or tag is shown.
        let nonce = Nonce::assume_unique_for_key([0; NONCE_LEN]);
        // ring encrypts four times as fast as it takes in associated data, which more than pays for the copy.
        let tag = KEY.as_ref()?.seal_in_place_separate_tag(nonce, Aad::empty(), &mut window.to_vec()).ok()?;
        tag.as_ref().try_into().ok().map(Self)
    }
}

#[derive(Default)]
pub struct CleanWindows(Mutex<HashSet<WindowTag>>);

impl CleanWindows {
    pub fn contains(&self, tag: &WindowTag) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).contains(tag)
    }

    pub fn insert(&self, tag: WindowTag) {
        let mut tags = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if tags.len() == MAX_WINDOWS {
            tags.clear();
        }
        tags.insert(tag);
    }
}
