//! Why an operation on the queue failed.

use std::fmt::Display;

use super::item::Status;
use crate::policy::Named;
use crate::text::errors::without_error_numbers;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store is not keeping up")]
    Busy,
    /// The database is away, locked or full.
    #[error("{0}")]
    Unavailable(String),
    /// What is stored is not what retryd wrote.
    #[error("the store is damaged: {0}")]
    Damaged(String),
}

impl StoreError {
    pub fn unavailable(error: impl Display) -> Self {
        Self::Unavailable(without_error_numbers(&error.to_string()))
    }

    /// Whether the same operation could succeed later.
    pub fn is_retryable(&self) -> bool {
        !matches!(self, Self::Damaged(_))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum IntakeError {
    #[error("a different request was already queued under this key")]
    KeyReused,
    #[error(
        "the same request was already queued under this key with other credentials or by an unnamed caller, and this may be a repeat or another \
         customer's. Set `tenant` to what tells customers apart, or `delivery.key_scope = \"upstream\"` if keys are unique"
    )]
    SenderUnclear,
    #[error("its order is taken from `{order_by}` (delivery.order_by), but {problem}")]
    NoOrderKey { order_by: String, problem: &'static str },
    #[error("the queue is full (queue.max_size), or has room left only for smaller backlogs than this one")]
    Full,
    #[error("the queue cannot take it now: {0}")]
    Store(#[from] StoreError),
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum EditedPart {
    Path,
    Headers,
    Body,
}

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error("there is no such delivery")]
    NotFound,
    #[error("the delivery has changed since you saw it. Look at it again")]
    Conflict,
    #[error("that cannot be done to a delivery that is {}", .0.name())]
    WrongStatus(Status),
    #[error(
        "this delivery may already have arrived, so sending it again could make a duplicate. Confirm to go on"
    )]
    Unconfirmed,
    /// With the part of an edit that is at fault, if one is.
    #[error("{1}")]
    Invalid(Option<EditedPart>, String),
    #[error("the body is larger than `delivery.max_body`")]
    TooLarge,
    #[error("the queue's store is not available: {0}")]
    Store(#[from] StoreError),
}
