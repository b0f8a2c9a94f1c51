//! A delivery's next state, and what is stored with it.

use crate::engine::Attempt;
use crate::policy::Named;
use crate::policy::schedule::Reason;
use crate::queue::item::{Item, Status};
use crate::queue::message::SealedRequest;

/// A line of an item's history.
#[derive(Clone)]
pub struct Note {
    pub action: String,
    pub detail: Option<String>,
    /// Who did it, if that was a named person.
    pub operator: Option<String>,
}

impl Note {
    pub fn new(action: &str, detail: Option<&str>) -> Self {
        Self { action: action.to_owned(), detail: detail.map(str::to_owned), operator: None }
    }

    pub fn by(self, operator: Option<&str>) -> Self {
        Self { operator: operator.map(str::to_owned), ..self }
    }
}

/// An item's next state and what goes with it. It applies only if the item still has `item.version`.
#[derive(Clone)]
pub struct Change {
    pub item: Item,
    pub note: Option<Note>,
    pub attempts: Vec<Attempt>,
    pub reply: Option<Vec<u8>>,
    /// An edit. The request as it was accepted stays beside it.
    pub request: Option<SealedRequest>,
}

impl Change {
    pub fn to(item: Item) -> Self {
        Self { item, note: None, attempts: Vec::new(), reply: None, request: None }
    }

    pub fn attention(item: &Item, reason: Reason) -> Self {
        let note = Some(Note::new(Status::NeedsAttention.name(), Some(reason.name())));
        Self { note, ..Self::to(item.settled(Status::NeedsAttention, Some(reason))) }
    }

    pub fn forbidden(item: &Item, why: &str) -> Self {
        let detail = format!("{}: {why}", Reason::Forbidden.name());
        Self {
            note: Some(Note::new(Status::NeedsAttention.name(), Some(&detail))),
            ..Self::attention(item, Reason::Forbidden)
        }
    }

    /// Also logs which `part` of the item cannot be read.
    pub fn damaged(item: &Item, part: &str) -> Self {
        tracing::error!(id = item.id, part, "a stored delivery is damaged, and needs attention");
        Self::attention(item, Reason::Unreadable)
    }
}
