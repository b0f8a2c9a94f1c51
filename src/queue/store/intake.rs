//! Storing a new delivery.

use super::room::has_room_for;
use super::transaction::Transaction;
use super::transaction::insert::{Admitted, Claimant, KeyDigests, NewItem, find, put_new};
use super::{Result, Store};
use crate::text::digest::Digest;

impl Store {
    pub async fn accept(&self, mut new: NewItem, max_size: u64) -> Result<Admitted> {
        self.runner.write(move |transaction| accept(transaction, &mut new, max_size)).await
    }

    pub async fn find(&self, claimant: Claimant) -> Result<Option<Admitted>> {
        self.runner.read(move |transaction| find(transaction, Some(&claimant))).await
    }
}

fn accept(transaction: &mut Transaction<'_>, new: &mut NewItem, max_size: u64) -> Result<Admitted> {
    // The index keeps apart only the same sender's repeats, and not those with another token.
    if let Some(Claimant { digests: KeyDigests { key, content, .. }, .. }) = &new.claimant {
        transaction.database.lock(Digest::default().with(key).with(content).finish().cast_signed())?;
    }
    match find(transaction, new.claimant.as_ref())? {
        Some(existing) => Ok(existing),
        None if has_room_for(transaction, &new.item, max_size)? => put_new(transaction, new),
        None => Ok(Admitted::Full),
    }
}
