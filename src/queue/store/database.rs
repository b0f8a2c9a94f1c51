//! What the store needs of a database.

use super::{Result, StoreError};

/// One connection. Statements have `?1`-style parameters, and may end in `FOR UPDATE [SKIP LOCKED]`.
///
/// They may name an index with `INDEXED BY`. Left to itself, SQLite prefers `by_status` to most partial indexes,
/// and so reads every item of a status.
pub trait Database: Send {
    fn begin(&mut self, writing: bool) -> Result<()>;

    /// Returns once the changes would survive a power cut.
    fn commit(&mut self) -> Result<()>;

    fn rollback(&mut self);

    /// Returns how many rows were changed.
    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64>;

    /// For a change whose result is not needed. It may wait to be sent together with the next call, which then reports
    /// its failure.
    fn write(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        self.execute(sql, params).map(drop)
    }

    /// A [`Self::write`] of one row of the delivery `?1`, which may be joined with the like for other deliveries. It is
    /// `INSERT INTO table VALUES (?1, ?2, ...) ...` or `UPDATE table SET (...) = (?2, ...) WHERE number = ?1`.
    fn write_row(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        self.write(sql, params)
    }

    /// A [`Self::write`] of each of these rows in turn, with such an `INSERT`. No two have the same key.
    fn write_rows(&mut self, sql: &str, rows: &[&[Param<'_>]]) -> Result<()> {
        rows.iter().try_for_each(|row| self.write(sql, row))
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>>;

    /// The rows of a query with `number = ?1`, for all of `numbers` and in no order.
    fn query_each(&mut self, sql: &str, numbers: &[i64]) -> Result<Vec<Row>> {
        let rows: Result<Vec<_>> =
            numbers.iter().map(|number| self.query(sql, &[(*number).into()])).collect();
        Ok(rows?.into_iter().flatten().collect())
    }

    /// Until this transaction ends, no other gets past this call.
    fn lock_sequences(&mut self) -> Result<()>;

    /// Likewise, for those that give the same number.
    fn lock(&mut self, _number: i64) -> Result<()> {
        Ok(())
    }

    /// Runs a migration, after filling in its `{words}`.
    fn migrate(&mut self, script: &str) -> Result<()>;

    /// 0 for a new store.
    fn format(&mut self) -> Result<usize>;

    fn set_format(&mut self, format: usize) -> Result<()>;

    /// What counts against `queue.max_size`. `unwritten` is this transaction's change to the bytes in `totals`.
    fn used_bytes(&mut self, unwritten: i64) -> Result<u64>;
}

#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    Null,
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

macro_rules! param_from {
    ($($type:ty => |$value:ident| $param:expr,)+) => {$(
        impl<'a> From<$type> for Param<'a> {
            fn from($value: $type) -> Self {
                $param
            }
        }
    )+};
}

param_from! {
    i64 => |value| Self::Int(value),
    u32 => |value| Self::Int(value.into()),
    u16 => |value| Self::Int(value.into()),
    bool => |value| Self::Int(value.into()),
    usize => |value| Self::Int(value as i64),
    &'a str => |value| Self::Text(value),
    &'a String => |value| Self::Text(value),
    &'a [u8] => |value| Self::Bytes(value),
    &'a Vec<u8> => |value| Self::Bytes(value),
}

impl<'a, T: Into<Param<'a>>> From<Option<T>> for Param<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::queue::store::database::Param::from($value)),*] };
}
pub(super) use params;

pub enum Cell {
    Null,
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
    /// Of a kind that retryd never writes.
    Invalid,
}

impl Cell {
    pub fn copy_of(param: &Param<'_>) -> Self {
        match *param {
            Param::Null => Self::Null,
            Param::Int(number) => Self::Int(number),
            Param::Text(text) => Self::Text(text.to_owned()),
            Param::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
        }
    }

    pub fn as_param(&self) -> Param<'_> {
        match self {
            Self::Null | Self::Invalid => Param::Null,
            Self::Int(number) => Param::Int(*number),
            Self::Text(text) => Param::Text(text),
            Self::Bytes(bytes) => Param::Bytes(bytes),
        }
    }
}

/// Read from left to right.
pub struct Row(pub std::vec::IntoIter<Cell>);

impl Row {
    pub fn take<T: FromCell>(&mut self) -> Result<T> {
        self.0
            .next()
            .and_then(T::from_cell)
            .ok_or_else(|| StoreError::Damaged("a row cannot be read".to_owned()))
    }
}

pub trait FromCell: Sized {
    fn from_cell(cell: Cell) -> Option<Self>;
}

macro_rules! from_cell {
    ($($type:ty => $pattern:pat => $value:expr,)+) => {$(
        impl FromCell for $type {
            fn from_cell(cell: Cell) -> Option<Self> {
                if let $pattern = cell { $value } else { None }
            }
        }
    )+};
}

from_cell! {
    i64 => Cell::Int(value) => Some(value),
    u32 => Cell::Int(value) => value.try_into().ok(),
    u16 => Cell::Int(value) => value.try_into().ok(),
    bool => Cell::Int(value) => Some(value != 0),
    String => Cell::Text(value) => Some(value),
    Vec<u8> => Cell::Bytes(value) => Some(value),
    http::HeaderValue => Cell::Text(value) => value.try_into().ok(),
    http::Method => Cell::Text(value) => value.parse().ok(),
    crate::queue::Status => Cell::Text(value) => crate::policy::Named::from_name(&value),
    crate::policy::schedule::Reason => Cell::Text(value) => crate::policy::Named::from_name(&value),
    crate::config::OnStuck => Cell::Text(value) => crate::policy::Named::from_name(&value),
    crate::policy::class::Class => Cell::Text(value) => crate::policy::Named::from_name(&value),
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Cell) -> Option<Self> {
        if matches!(cell, Cell::Null) { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}
