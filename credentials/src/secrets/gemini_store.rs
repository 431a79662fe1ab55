//! The API key that gemini saves when it is typed at its prompt: in the desktop's keyring, or else in a file.
//!
//! The file is JSON under AES-256-GCM, with a key that is derived from the names of the machine and the user alone. The
//! jail has the same names, so it gets a file of the same kind with the placeholder in it.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use aes_gcm::aead::{AeadInOut, KeyInit, consts::U16};
use aes_gcm::{Aes256Gcm, AesGcm, aes::Aes256};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{NoValue, keyring};
use host::places::{absolute_variable, account};
use host::store;

const SERVICE: &str = "gemini-cli-api-key";
const ACCOUNT: &str = "default-api-key";
/// Larger settings are not searched for the way to sign in.
const MAX_SETTINGS_BYTES: usize = 4 << 20;

/// The key in the file's text. gemini too goes on without a file that it cannot decrypt.
pub(super) fn key_in(text: &str) -> Result<String, NoValue> {
    let saved = decrypt(text).and_then(|store| key_of(store[SERVICE][ACCOUNT].as_str()?));
    saved.ok_or_else(|| NoValue::Unset("has no key that this user on this machine saved".into()))
}

/// Whether the keyring is worth asking: the user signs in with a key, exports none, and has a session's D-Bus.
pub(super) fn may_be_in_keyring(file: &Path) -> bool {
    let has_bus = std::env::var_os("DBUS_SESSION_BUS_ADDRESS").is_some()
        || absolute_variable("XDG_RUNTIME_DIR").is_some_and(|folder| folder.join("bus").exists());
    let uses_key = || {
        let settings = store::read(&file.with_file_name("settings.json"), MAX_SETTINGS_BYTES).ok()??;
        Some(host::json::parse_json(&settings)?["security"]["auth"]["selectedType"] == "gemini-api-key")
    };
    has_bus && std::env::var_os("GEMINI_API_KEY").is_none() && uses_key() == Some(true)
}

pub(super) fn read_keyring(wait: Duration) -> Result<String, NoValue> {
    let attributes =
        [("service", SERVICE), ("account", ACCOUNT)].map(|(name, value)| (name.into(), value.into()));
    let item = keyring::read(&attributes, wait).map_err(|(NoValue::Unset(why) | NoValue::Broken(why))| {
        NoValue::Broken(format!(
            "has no key, and the keyring's item {why}; or save a key in gemini, outside the jail"
        ))
    })?;
    key_of(&item).ok_or_else(|| NoValue::Broken("has no key, and nor has the keyring's item".into()))
}

/// A file that gemini reads as having `placeholder` for its key.
pub fn stub(placeholder: &str) -> Option<Vec<u8>> {
    let item = json!({"serverName": ACCOUNT, "token": {"accessToken": placeholder, "tokenType": "ApiKey"}});
    let mut data = json!({SERVICE: {ACCOUNT: item.to_string()}}).to_string().into_bytes();
    // It follows from the text, so that no two texts share one.
    let nonce: [u8; 12] = *digest(&SHA256, &data).as_ref().first_chunk()?;
    let cipher = Aes256Gcm::new(file_key()?.into());
    let tag = cipher.encrypt_inout_detached(&nonce.into(), b"", data.as_mut_slice().into()).ok()?;
    Some([&nonce[..], &tag[..], &data[..]].map(hex::encode).join(":").into())
}

fn key_of(item: &str) -> Option<String> {
    Some(serde_json::from_str::<Value>(item).ok()?["token"]["accessToken"].as_str()?.into())
}

fn decrypt(text: &str) -> Option<Value> {
    let parts: Vec<_> = text.trim().split(':').map(|part| hex::decode(part).ok()).collect::<Option<_>>()?;
    let [nonce, tag, data] = &parts[..] else { return None };
    // Older versions wrote a nonce of 16 bytes, and gemini still reads those files.
    let open = if nonce.len() == 16 { open::<AesGcm<Aes256, U16>> } else { open::<Aes256Gcm> };
    serde_json::from_slice(&open(file_key()?, [nonce, tag, data])?).ok()
}

fn open<C: KeyInit + AeadInOut>(key: &[u8], [nonce, tag, data]: [&[u8]; 3]) -> Option<Vec<u8>> {
    let (cipher, mut data) = (C::new_from_slice(key).ok()?, data.to_vec());
    let (nonce, tag) = (nonce.try_into().ok()?, tag.try_into().ok()?);
    cipher.decrypt_inout_detached(nonce, b"", data.as_mut_slice().into(), tag).ok()?;
    Some(data)
}

/// Deriving the key takes tens of milliseconds, so it is done once.
fn file_key() -> Option<&'static [u8; 32]> {
    static KEY: OnceLock<Option<[u8; 32]>> = OnceLock::new();
    let derive = || {
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let salt = format!("{machine}-{}-gemini-cli", account()?.name);
        let mut key = [0; 32];
        // Node's default costs.
        scrypt::scrypt(b"gemini-cli-oauth", salt.as_bytes(), &scrypt::Params::new(14, 8, 1).ok()?, &mut key)
            .ok()?;
        Some(key)
    };
    KEY.get_or_init(derive).as_ref()
}
