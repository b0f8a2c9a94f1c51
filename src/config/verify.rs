//! `verify`: how to look up whether a write was carried out.

use std::time::Duration;

use super::dialect::{CONDITION_KEYS, read_condition};
use super::node::{Node, Result};
use super::template::{Template, refuse_placeholders};
use crate::policy::condition::Condition;

pub struct Verify {
    pub path: Template,
    pub settle: Duration,
    pub found: Condition,
    pub absent: Condition,
}

impl Verify {
    pub(super) fn read(verify: &Node) -> Result<Self> {
        verify.table(&["path", "settle", "found", "absent"])?;
        let condition = |key| {
            refuse_placeholders(verify.required(key)?)?;
            let mut condition = read_condition(verify.required(key)?.table(CONDITION_KEYS)?)?;
            // An error's body lacks the record too, which must not read as "absent".
            if condition.statuses.is_empty() {
                condition.statuses.push(200..=299);
            }
            Ok(condition)
        };
        Ok(Self {
            path: Template::read(verify.required("path")?)?,
            settle: verify.required("settle")?.duration()?,
            found: condition("found")?,
            absent: condition("absent")?,
        })
    }
}
