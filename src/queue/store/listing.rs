//! Lists and searches deliveries. However many the store holds, one page touches a bounded number.

use std::time::SystemTime;

use futures_util::future::try_join_all;

use super::browse::{contents, explain};
use super::database::{Param, Row};
use super::transaction::Transaction;
use super::{Result, Store};
use crate::policy::Named;
use crate::policy::schedule::Reason;
use crate::queue::hidden::Contents;
use crate::queue::item::{Item, Order, Status, millis_at};
use crate::queue::message::{SealedRequest, StoredRequest};
use crate::queue::search::{Match, Search};

/// How far one page of a search looks, in deliveries and in bytes.
const SEARCHED_ITEMS: usize = 2000;
const SEARCHED_BYTES: usize = 16 << 20;

#[derive(Clone, Default, PartialEq)]
pub struct Filter {
    pub status: Option<Status>,
    pub upstream: Option<String>,
    /// `name:port`.
    pub host: Option<String>,
    pub caller: Option<String>,
    pub tenant: Option<String>,
    /// When it was accepted: at or after the one, and before the other.
    pub since: Option<SystemTime>,
    pub until: Option<SystemTime>,
    pub batch: Option<String>,
    pub key: Option<String>,
    pub order: Option<String>,
    pub reason: Option<Reason>,
    /// 0 stands for no reply.
    pub last_status: Option<u16>,
    /// See [`Search`].
    pub text: Option<String>,
}

impl Filter {
    /// A reason implies a status.
    fn status(&self) -> Option<Status> {
        self.status.or(self.reason.map(|_| Status::NeedsAttention))
    }

    /// The columns that one index covers, and whether that index has the status after them.
    fn indexed(&self) -> (Vec<(&'static str, Param<'_>)>, bool) {
        match self {
            Self { key: Some(key), .. } => (vec![("key", key.into())], false),
            Self { order: Some(order), .. } => (vec![("order_name", order.into())], false),
            Self { tenant: Some(tenant), .. } => (vec![("tenant", tenant.into())], true),
            Self { host: Some(host), .. } => (vec![("host", host.into())], true),
            Self { batch: Some(batch), .. } => (vec![("batch", batch.into())], true),
            Self { upstream: Some(upstream), reason: Some(reason), last_status: Some(last), .. } => (
                vec![
                    ("upstream", upstream.into()),
                    ("reason", reason.name().into()),
                    ("last_status", (*last).into()),
                ],
                true,
            ),
            Self { upstream, .. } => {
                (upstream.iter().map(|upstream| ("upstream", upstream.into())).collect(), true)
            }
        }
    }

    /// How many conditions it has beside the status and the times.
    fn conditions(&self) -> usize {
        let Self { upstream, host, caller, tenant, batch, key, order, text, .. } = self;
        let texts = [upstream, host, caller, tenant, batch, key, order, text].into_iter().flatten().count();
        texts + usize::from(self.reason.is_some()) + usize::from(self.last_status.is_some())
    }

    /// Whether one index covers all of it.
    fn is_exact(&self) -> bool {
        let (indexed, has_status) = self.indexed();
        self.conditions() == indexed.len() && (has_status || self.status().is_none())
    }

    /// Everything but the text.
    fn admits(&self, item: &Item) -> bool {
        let is = |wanted: &Option<String>, own: Option<&str>| wanted.is_none() || wanted.as_deref() == own;
        self.status().is_none_or(|status| item.status == status)
            && is(&self.upstream, Some(&item.upstream))
            && is(&self.host, item.host.as_deref())
            && is(&self.caller, item.caller.as_deref())
            && is(&self.tenant, item.tenant.as_deref())
            && is(&self.batch, item.batch.as_deref())
            && is(&self.order, item.order.as_ref().map(Order::name))
            && (self.reason.is_none() || item.reason == self.reason)
            && self.last_status.is_none_or(|status| item.last_status.unwrap_or(0) == status)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    NewestFirst,
    OldestFirst,
}

impl Direction {
    fn step(self) -> i64 {
        if self == Self::NewestFirst { -1 } else { 1 }
    }

    /// Grows along a listing.
    fn rank(self, number: i64) -> i64 {
        number.saturating_mul(self.step())
    }
}

pub struct ListPage {
    /// Each with why it matched, if the filter has a text.
    pub items: Vec<(Item, Option<Match>)>,
    pub next: Option<i64>,
}

impl Store {
    /// From beyond `cursor`.
    pub async fn list(
        &self,
        filter: Filter,
        direction: Direction,
        cursor: Option<i64>,
        limit: usize,
    ) -> Result<ListPage> {
        // Only what one index covers goes into the query. The rest is tested afterwards, over a bounded stretch.
        let stretch = if filter.is_exact() { limit + 1 } else { SEARCHED_ITEMS.max(limit + 1) };
        let own = filter.clone();
        let numbers = self
            .runner
            .read(move |transaction| candidates(transaction, &own, direction, cursor, stretch))
            .await?;
        let end_of_stretch = numbers.get(stretch - 1).copied();
        let mut page = if let Some(text) = &filter.text {
            self.search(&filter, text, &numbers, direction, limit).await?
        } else {
            let read = move |transaction: &mut Transaction<'_>| {
                let mut items = admitted(transaction, &filter, &numbers, direction)?;
                items.truncate(limit + 1);
                explain(transaction, items.iter_mut())?;
                Ok(ListPage { items: items.into_iter().map(|item| (item, None)).collect(), next: None })
            };
            self.runner.read(read).await?
        };
        page.next = page.next.or(end_of_stretch);
        if page.items.len() > limit {
            page.items.truncate(limit);
            page.next = page.items.last().map(|(item, _)| item.number);
        }
        Ok(page)
    }

    /// The matches among these deliveries. `next` is set if it did not get through them all.
    async fn search(
        &self,
        filter: &Filter,
        text: &str,
        numbers: &[i64],
        direction: Direction,
        limit: usize,
    ) -> Result<ListPage> {
        let mut page = ListPage { items: Vec::new(), next: None };
        // It is bound by the CPU, so it takes every reader but one.
        let readers = self.runner.readers().max(2) - 1;
        let share_of = |count: usize| count.div_ceil(readers).max(1);
        let loads = numbers.chunks(share_of(numbers.len())).map(|part| {
            let (filter, part) = (filter.clone(), part.to_vec());
            self.runner.read(move |transaction| load(transaction, &filter, &part, direction))
        });
        let mut loaded = Vec::from_iter(try_join_all(loads).await?.into_iter().flatten());
        let mut bytes = 0;
        let last = loaded.iter().position(|(item, _)| {
            bytes += item.body_size as usize;
            bytes >= SEARCHED_BYTES
        });
        if let Some(last) = last.filter(|last| last + 1 < loaded.len()) {
            loaded.truncate(last + 1);
            page.next = Some(loaded[last].0.number);
        }
        let (share, mut loaded) = (share_of(loaded.len()), loaded.into_iter());
        let searches = (0..readers).map(|_| {
            let (text, mut part) = (text.to_owned(), Vec::from_iter(loaded.by_ref().take(share)));
            self.runner.read(move |transaction| matches(transaction, &text, &mut part, direction, limit))
        });
        for ListPage { items, next } in try_join_all(searches).await? {
            page.items.extend(items);
            if next.is_some() {
                page.next = next;
                break;
            }
        }
        Ok(page)
    }
}

/// The next `most` numbers in the index that suits the filter.
fn candidates(
    transaction: &mut Transaction<'_>,
    filter: &Filter,
    direction: Direction,
    cursor: Option<i64>,
    most: usize,
) -> Result<Vec<i64>> {
    let first_at = |time| Item::first_number_at(millis_at(time));
    let (above, below) = (filter.since.map_or(0, first_at) - 1, filter.until.map_or(i64::MAX, first_at));
    let (above, below, sorting) = match direction {
        Direction::NewestFirst => (above, below.min(cursor.unwrap_or(below)), "DESC"),
        Direction::OldestFirst => (above.max(cursor.unwrap_or(above)), below, "ASC"),
    };
    let (indexed, has_status) = filter.indexed();
    let statuses = match filter.status() {
        _ if !has_status => vec![None],
        None if filter.conditions() > 0 => Status::ALL.iter().copied().map(Some).collect(),
        status => vec![status],
    };
    let (columns, mut values): (Vec<_>, Vec<_>) = indexed.into_iter().unzip();
    values.splice(..0, [above.into(), below.into()]);
    // The index of keys is not in order of numbers. With a sum, no planner walks through all numbers to save the sort.
    let number = if filter.key.is_some() { "number + 0" } else { "number" };
    let mut numbers = Vec::new();
    for status in statuses {
        let given = (3..).zip(&columns).map(|(index, column)| (*column, format!("${index}")));
        // Written out, since a partial index is chosen by the text of the query.
        let mut equal: Vec<_> =
            given.chain(status.map(|status| ("status", format!("'{}'", status.name())))).collect();
        let first = equal.first_mut().map(|(column, value)| {
            *value = (transaction.database.syntax().leading)(value);
            format!("{column} {sorting}, ")
        });
        let equal: String = equal.iter().map(|(column, value)| format!(" AND {column} = {value}")).collect();
        let sql = format!(
            "SELECT number FROM deliveries WHERE {number} > $1 AND {number} < $2{equal} \
             ORDER BY {}{number} {sorting} LIMIT {most}",
            first.unwrap_or_default()
        );
        numbers.extend(transaction.database.rows(&sql, &values, Row::take::<i64>)?);
    }
    numbers.sort_by_key(|number| direction.rank(*number));
    // One whose status changed between two of the queries may be in both.
    numbers.dedup();
    numbers.truncate(most);
    Ok(numbers)
}

/// Those of the deliveries that pass the filter but for its text, in the listing's order.
fn admitted(
    transaction: &mut Transaction<'_>,
    filter: &Filter,
    numbers: &[i64],
    direction: Direction,
) -> Result<Vec<Item>> {
    let mut items = transaction.items_by_number(numbers, "")?;
    items.retain(|item| filter.admits(item));
    items.sort_by_key(|item| direction.rank(item.number));
    Ok(items)
}

/// Each with its request, if that is small and has not been edited.
fn load(
    transaction: &mut Transaction<'_>,
    filter: &Filter,
    numbers: &[i64],
    direction: Direction,
) -> Result<Vec<(Item, Option<SealedRequest>)>> {
    // The system reads ahead only where a file is read forwards and densely. So the oldest come first, and the requests,
    // which fill most of SQLite's file, before the items that lie among them.
    let mut ascending = numbers.to_vec();
    ascending.sort_unstable();
    let mut requests = transaction.small_requests(&ascending, SEARCHED_BYTES / SEARCHED_ITEMS)?;
    let with_request = |item: Item| {
        let request = requests.remove(&item.number).filter(|_| !item.edited);
        (item, request)
    };
    Ok(admitted(transaction, filter, &ascending, direction)?.into_iter().map(with_request).collect())
}

/// `next` is set if it stopped at `limit`, or because compressed bodies held too much text.
fn matches(
    transaction: &mut Transaction<'_>,
    text: &str,
    loaded: &mut [(Item, Option<SealedRequest>)],
    direction: Direction,
    limit: usize,
) -> Result<ListPage> {
    let (mut search, mut page) = (Search::new(text), ListPage { items: Vec::new(), next: None });
    for (item, sealed) in loaded {
        if page.items.len() == limit || search.effort > SEARCHED_BYTES {
            page.next = Some(item.number.saturating_sub(direction.step()));
            break;
        }
        let sealed = match sealed.take() {
            None => transaction.request(item.number, item.edited)?,
            sealed => sealed,
        };
        let request =
            sealed.and_then(|sealed| StoredRequest::open(sealed, transaction.sealer, &item.id, &item.method));
        if search.may_find(item, request.as_ref()) {
            let sealed = contents(transaction, &[item])?.pop().unwrap_or_default();
            let Contents { request, hidden, .. } = Contents::open(item, sealed, transaction.sealer);
            let found = search.find(item, request.as_ref(), &hidden);
            page.items.extend(found.map(|found| (item.clone(), Some(found))));
        }
    }
    explain(transaction, page.items.iter_mut().map(|(item, _)| item))?;
    Ok(page)
}
