//! Statements on one connection to PostgreSQL. Those whose results nobody needs share the next one's round trip.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Error, Statement};

use super::deferred::{Deferred, joined_sql};
use crate::fleet::Session;
use crate::queue::store::database::{Cell, Param, Row};
use crate::transport::BoxError;

pub struct Link {
    pub session: Session,
    /// The failovers that were known of when it was made.
    pub failovers: u64,
    /// Stays empty behind a pooler, which may give each transaction another server.
    statements: RefCell<HashMap<String, Statement>>,
    pub deferred: Deferred,
}

impl Link {
    pub fn new(session: Session, failovers: u64) -> Self {
        Self { session, failovers, statements: RefCell::default(), deferred: Deferred::default() }
    }

    pub fn has_prepared(&self, sql: &str) -> bool {
        self.statements.borrow().contains_key(sql)
    }

    /// Sends what was deferred and then `call`, before it waits for any answer. If the server refuses one of them it
    /// refuses the rest, and takes a `COMMIT` for a `ROLLBACK`.
    pub async fn after_deferred<T>(
        &mut self,
        call: impl AsyncFnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (Deferred(writes), mut prepared) = (std::mem::take(&mut self.deferred), Vec::new());
        for write in &writes {
            let (statement, columns) = (self.statement(&write.sql).await?, write.columns());
            let joined = match write.joinable.filter(|_| write.rows.len() > 1) {
                Some(write) => Some(self.statement(&joined_sql(write, statement.params())).await?),
                None => None,
            };
            prepared.push((statement, joined, columns));
        }
        let mut under_way = Vec::new();
        for (statement, joined, columns) in &prepared {
            let params: Vec<&(dyn ToSql + Sync)> = match joined {
                Some(_) => columns.iter().map(|column| column as _).collect(),
                None => columns.iter().flatten().map(|param| param as _).collect(),
            };
            let mut answer =
                Box::pin(self.session.client.execute_raw(joined.as_ref().unwrap_or(statement), params));
            // One that could not be sent must end this here, since the server knows nothing of it.
            if start(answer.as_mut()).await?.is_none() {
                under_way.push(answer);
            }
        }
        let mut last = pin!(call(self));
        let early = start(last.as_mut()).await?;
        for answer in under_way {
            answer.await?;
        }
        match early {
            Some(result) => Ok(result),
            None => last.await,
        }
    }

    pub async fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<u64, Error> {
        match self.session.is_pooled {
            true => self.session.client.execute_typed(sql, &typed(params)).await,
            false => self.session.client.execute_raw(&self.statement(sql).await?, params).await,
        }
    }

    pub async fn query(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>, Error> {
        let untyped: Vec<_> = params.iter().map(|param| param as &(dyn ToSql + Sync)).collect();
        let rows = match self.session.is_pooled {
            true => self.session.client.query_typed(sql, &typed(params)).await?,
            false => self.session.client.query(&self.statement(sql).await?, &untyped).await?,
        };
        rows.iter().map(read_row).collect()
    }

    async fn statement(&self, sql: &str) -> Result<Statement, Error> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.session.client.prepare(sql).await?;
        self.statements.borrow_mut().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

/// Polls once. tokio-postgres sends requests in the order in which they are first polled.
async fn start<T>(mut request: Pin<&mut impl Future<Output = Result<T, Error>>>) -> Result<Option<T>, Error> {
    match poll_fn(|cx| Poll::Ready(request.as_mut().poll(cx))).await {
        Poll::Ready(result) => result.map(Some),
        Poll::Pending => Ok(None),
    }
}

/// A statement that is not prepared must be told its parameters' types.
fn typed<'a>(params: &'a [Param<'_>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let kind = |param: &Param<'_>| match param {
        Param::Null => Type::UNKNOWN,
        Param::Int(_) => Type::INT8,
        Param::Text(_) => Type::TEXT,
        Param::Bytes(_) => Type::BYTEA,
    };
    params.iter().map(|param| (param as _, kind(param))).collect()
}

fn read_row(row: &tokio_postgres::Row) -> Result<Row, Error> {
    let cell = |(index, column): (usize, &tokio_postgres::Column)| {
        let cell = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<_>>(index)?.map(Cell::Int),
            Type::BYTEA => row.try_get::<_, Option<_>>(index)?.map(Cell::Bytes),
            _ => row.try_get::<_, Option<_>>(index)?.map(Cell::Text),
        };
        Ok(cell.unwrap_or(Cell::Null))
    };
    Ok(Row(row.columns().iter().enumerate().map(cell).collect::<Result<Vec<_>, _>>()?.into_iter()))
}

impl ToSql for Param<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
