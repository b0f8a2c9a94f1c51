//! What the store needs of a database.

use super::{Result, StoreError};

/// The store's current format. A released migration is never changed: add one for each database, and a file of the new
/// format to `tests/stores/`.
pub const FORMAT: usize = 7;

/// "retryd", as the number of the lock under which instances take turns to migrate.
pub const MIGRATION_LOCK: i64 = 0x7265_7472_7964;
pub const SEQUENCE_LOCK: i64 = MIGRATION_LOCK + 1;
pub const ROOM_LOCK: i64 = MIGRATION_LOCK + 2;

/// The SQL that each database has its own words for.
pub struct SqlSyntax {
    /// Ends a query whose rows are about to be changed.
    pub for_update: &'static str,
    /// Likewise, and leaves out the rows that another transaction is changing.
    pub skip_locked: &'static str,
    /// Follows `FROM deliveries` in a query that one index was made for.
    pub indexed_by: fn(&str) -> String,
    /// The value that an index's first column must equal, in a query that is also ordered by that column.
    pub leading: fn(&str) -> String,
}

/// A write of one row, which a database may join with others of its kind.
pub struct RowWrite {
    pub table: &'static str,
    pub sql: String,
    pub kind: RowWriteKind,
}

pub enum RowWriteKind {
    Insert { on_conflict: &'static str },
    Update { columns: String },
}

impl RowWrite {
    pub fn insert(table: &'static str, columns: usize, on_conflict: &'static str) -> Self {
        let sql =
            format!("INSERT INTO {table} VALUES ({}) ON CONFLICT {on_conflict}", placeholders(1, columns));
        Self { table, sql, kind: RowWriteKind::Insert { on_conflict } }
    }

    /// Of the delivery whose number is the first parameter.
    pub fn update(columns: String) -> Self {
        let values = placeholders(2, columns.split(',').count());
        let sql = format!("UPDATE deliveries SET ({columns}) = ({values}) WHERE number = $1");
        Self { table: "deliveries", sql, kind: RowWriteKind::Update { columns } }
    }
}

pub fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|index| format!("${index}")).collect::<Vec<_>>().join(", ")
}

/// One connection. Statements have `$1`-style parameters, which both databases understand.
pub trait Database: Send {
    fn syntax(&self) -> &'static SqlSyntax;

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

    /// A [`Self::write`] of one row of the delivery `$1`.
    fn write_row(&mut self, write: &'static RowWrite, params: &[Param<'_>]) -> Result<()> {
        self.write(&write.sql, params)
    }

    /// A [`Self::write`] of each of these rows in turn. No two have the same key.
    fn write_rows(&mut self, write: &'static RowWrite, rows: &[&[Param<'_>]]) -> Result<()> {
        rows.iter().try_for_each(|row| self.write(&write.sql, row))
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>>;

    /// The rows with these numbers, in no order. `select` has no `WHERE`, and `lock` is empty or from the [`SqlSyntax`].
    fn query_each(&mut self, select: &str, numbers: &[i64], lock: &str) -> Result<Vec<Row>> {
        let sql = format!("{select} WHERE number = $1 {lock}");
        let rows: Result<Vec<_>> =
            numbers.iter().map(|number| self.query(&sql, &[(*number).into()])).collect();
        Ok(rows?.into_iter().flatten().collect())
    }

    /// Until this transaction ends, no other that gives the same number gets past this call.
    fn lock(&mut self, number: i64) -> Result<()>;

    /// Takes the store from `format` to the next.
    fn migrate(&mut self, format: usize) -> Result<()>;

    /// 0 for a new store.
    fn format(&mut self) -> Result<usize>;

    fn set_format(&mut self, format: usize) -> Result<()>;

    /// What counts against `queue.max_size`. `unwritten` is this transaction's change to the bytes in `totals`.
    fn used_bytes(&mut self, unwritten: i64) -> Result<u64>;
}

impl dyn Database + '_ {
    pub fn indexed_by(&self, index: &str) -> String {
        (self.syntax().indexed_by)(index)
    }

    /// The rows that `read` can make sense of.
    pub fn rows<T>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        read: impl Fn(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.query(sql, params)?.iter_mut().filter_map(|row| read(row).ok()).collect())
    }

    /// The first value of the first row, unless that is null or damaged.
    pub fn value<T: FromCell>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Option<T>> {
        Ok(self.rows(sql, params, Row::take)?.into_iter().next())
    }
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
    crate::queue::tenant::TenantStatus => Cell::Text(value) => crate::policy::Named::from_name(&value),
    crate::queue::tenant::DisabledReason => Cell::Text(value) => crate::policy::Named::from_name(&value),
    crate::config::OnStuck => Cell::Text(value) => crate::policy::Named::from_name(&value),
    crate::policy::class::Class => Cell::Text(value) => crate::policy::Named::from_name(&value),
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Cell) -> Option<Self> {
        if matches!(cell, Cell::Null) { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}
