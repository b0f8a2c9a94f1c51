//! Encrypts what may hold a caller's credentials.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;

#[derive(Clone)]
pub struct Sealer(hmac::Key);

impl Sealer {
    pub fn new(key: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()))
    }

    /// Keyed, so that a stored digest cannot be used to test guesses at what went into it.
    pub fn digest<'a>(&self, purpose: &'a str, parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut context = hmac::Context::with_key(&self.0);
        for part in [purpose.as_bytes()].into_iter().chain(parts) {
            context.update(&(part.len() as u64).to_le_bytes());
            context.update(part);
        }
        context.sign().as_ref().to_vec()
    }

    /// Stored, so that a wrong key is noticed before anything is written with it.
    pub fn check_value(&self) -> Vec<u8> {
        self.digest("check", [])
    }

    /// The ciphertext, its tag and then its nonce.
    pub fn seal(&self, id: &str, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let key = self.key_of(id);
        bytes.reserve_exact(CHACHA20_POLY1305.tag_len() + NONCE_LEN);
        let sealed = key.and_then(|key| {
            key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes).ok()
        });
        bytes.extend(nonce);
        // Only an input of over 256 GiB can fail.
        sealed.map(|()| bytes).unwrap_or_default()
    }

    pub fn open(&self, id: &str, sealed: impl Into<Vec<u8>>) -> Option<Vec<u8>> {
        let mut bytes = sealed.into();
        let (text, nonce) = bytes.split_last_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let length = self.key_of(id)?.open_in_place(nonce, Aad::empty(), text).ok()?.len();
        bytes.truncate(length);
        Some(bytes)
    }

    /// A key for each item, so that random nonces cannot collide and no item's secrets fit another's row.
    fn key_of(&self, id: &str) -> Option<LessSafeKey> {
        // The id's start is left out, since the store may renumber an item as it accepts it.
        let key = self.digest("seal", [id.get(16..)?.as_bytes()]);
        UnboundKey::new(&CHACHA20_POLY1305, &key).ok().map(LessSafeKey::new)
    }
}
