//! Lists and searches deliveries. However many the store holds, one page touches a bounded number.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::future::try_join_all;

use super::browse::{contents, explain};
use super::database::Param;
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
/// So many requests with bodies of up to this size are fetched at once, to save round trips to the database.
const AT_ONCE: usize = 100;
const SMALL: i64 = 32 << 10;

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

/// The deliveries whose numbers leave the remainder `index` when divided by `count`.
#[derive(Clone, Copy)]
struct Shard {
    index: usize,
    count: usize,
}

pub struct ListPage {
    /// Each with why it matched, if the filter has a text.
    pub items: Vec<(Item, Option<Match>)>,
    pub next: Option<i64>,
}

impl ListPage {
    /// It ends where the shard that got least far did.
    fn of_shards(pages: Vec<Self>, direction: Direction, limit: usize) -> Self {
        let mut next = pages.iter().filter_map(|page| page.next).min_by_key(|next| direction.rank(*next));
        let mut items: Vec<_> = pages.into_iter().flat_map(|page| page.items).collect();
        items.retain(|(item, _)| next.is_none_or(|next| direction.rank(item.number) <= direction.rank(next)));
        items.sort_by_key(|(item, _)| direction.rank(item.number));
        if items.len() > limit {
            items.truncate(limit);
            next = items.last().map(|(item, _)| item.number);
        }
        Self { items, next }
    }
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
        // A search is bound by the CPU, so it takes every reader but one.
        let count = if filter.text.is_some() { self.runner.readers().max(2) - 1 } else { 1 };
        let pages = (0..count).map(|index| {
            let (filter, shard) = (filter.clone(), Shard { index, count });
            self.runner.read(move |transaction| list(transaction, &filter, shard, direction, cursor, limit))
        });
        Ok(ListPage::of_shards(try_join_all(pages).await?, direction, limit))
    }
}

fn list(
    transaction: &mut Transaction<'_>,
    filter: &Filter,
    Shard { index, count }: Shard,
    direction: Direction,
    cursor: Option<i64>,
    limit: usize,
) -> Result<ListPage> {
    let first_at = |time| Item::first_number_at(millis_at(time));
    let (above, below) = (filter.since.map_or(0, first_at) - 1, filter.until.map_or(i64::MAX, first_at));
    let (above, below, sorting) = match direction {
        Direction::NewestFirst => (above, below.min(cursor.unwrap_or(below)), "DESC"),
        Direction::OldestFirst => (above.max(cursor.unwrap_or(above)), below, "ASC"),
    };
    // Only what one index covers goes into the query. The rest is tested here, over a bounded stretch.
    let (indexed, has_status) = filter.indexed();
    let is_exact = filter.conditions() == indexed.len() && (has_status || filter.status().is_none());
    let stretch = if is_exact { limit + 1 } else { (SEARCHED_ITEMS / count).max(limit + 1) };
    let statuses = match filter.status() {
        _ if !has_status => vec![None],
        None if !indexed.is_empty() => Status::ALL.iter().copied().map(Some).collect(),
        status => vec![status],
    };

    let (columns, mut values): (Vec<_>, Vec<_>) = indexed.into_iter().unzip();
    values.splice(..0, [above.into(), below.into()]);
    // The index of keys is not in order of numbers. With a sum, no planner walks through all numbers to save the sort.
    let number = if filter.key.is_some() { "number + 0" } else { "number" };
    let shard = if count > 1 { format!(" AND number % {count} = {index}") } else { String::new() };
    let mut candidates = Vec::new();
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
        let tail = format!(
            "WHERE {number} > $1 AND {number} < $2{equal}{shard} ORDER BY {}{number} {sorting} LIMIT {stretch}",
            first.unwrap_or_default()
        );
        candidates.extend(transaction.items(&tail, &values)?);
    }
    candidates.sort_by_key(|item| direction.rank(item.number));
    candidates.truncate(stretch);

    let mut page = ListPage { items: Vec::new(), next: candidates.get(stretch - 1).map(|last| last.number) };
    candidates.retain(|item| filter.admits(item));
    let (mut search, mut fetched) = (filter.text.as_deref().map(Search::new), BTreeMap::new());
    for (place, item) in candidates.iter().enumerate() {
        let is_spent = search.as_ref().is_some_and(|search| search.effort > SEARCHED_BYTES / count);
        if page.items.len() == limit || is_spent {
            page.next = Some(item.number.saturating_sub(direction.step()));
            break;
        }
        let Some(search) = &mut search else {
            page.items.push((item.clone(), None));
            continue;
        };
        if is_fetched_with_others(item) && !fetched.contains_key(&item.number) {
            fetched = fetch(transaction, &candidates[place..])?;
        }
        let sealed = fetched
            .remove(&item.number)
            .map_or_else(|| transaction.request(item.number, item.edited), |sealed| Ok(Some(sealed)))?;
        let request =
            sealed.and_then(|sealed| StoredRequest::open(sealed, transaction.sealer, &item.id, &item.method));
        search.effort += item.body_size as usize;
        if search.may_find(item, request.as_ref()) {
            let sealed = contents(transaction, &[item])?.pop().unwrap_or_default();
            let Contents { request, hidden, .. } = Contents::open(item, sealed, transaction.sealer);
            page.items.extend(
                search.find(item, request.as_ref(), &hidden).map(|found| (item.clone(), Some(found))),
            );
        }
    }
    explain(transaction, page.items.iter_mut().map(|(item, _)| item))?;
    Ok(page)
}

fn is_fetched_with_others(item: &Item) -> bool {
    !item.edited && item.body_size <= SMALL
}

fn fetch(transaction: &mut Transaction<'_>, items: &[Item]) -> Result<BTreeMap<i64, SealedRequest>> {
    let numbers = items.iter().filter(|item| is_fetched_with_others(item)).map(|item| item.number);
    transaction.requests(&numbers.take(AT_ONCE).collect::<Vec<_>>(), false)
}
