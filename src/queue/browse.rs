//! Reads deliveries, batches and counts for the API and the console.

use std::collections::BTreeMap;

use super::Queue;
use super::counts::StatusCounts;
use super::display::{ReplyView, RequestView, shown_path};
use super::error::StoreError;
use super::hidden::Contents;
use super::hold::Hold;
use super::intake::key_owner;
use super::item::{Item, Millis, Status, millis, millis_at};
use super::message::{StoredReply, StoredRequest};
use super::store::{Backlog, Batch, Direction, Filter, Predecessor, Standing, Total};
use super::view::{
    AttemptView, BatchView, DeliveryView, Description, Event, Listing, PredecessorView, Receipt, Summary,
};
use crate::config::Caller;
use crate::text::errors::without_error_numbers;
use crate::text::mask::masked;

/// How many bytes of bodies and replies are read for one page of a listing, and how much of a body a row shows.
const DESCRIBED_BYTES: i64 = 1 << 20;
const EXCERPT: usize = 100;

/// How much a listing tells of each delivery that is small enough to read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Unread,
    /// Its path, without what the rest of it shows to be secret.
    Path,
    Description,
}

impl Queue {
    /// Newest first. `cursor` is a listing's `next`.
    pub async fn list(
        &self,
        filter: Filter,
        cursor: Option<i64>,
        limit: usize,
    ) -> Result<Listing, StoreError> {
        self.listing(filter, cursor, limit, Detail::Unread).await
    }

    /// As [`Self::list`], with a [`Description`] of each that is small enough.
    pub async fn list_described(
        &self,
        filter: Filter,
        cursor: Option<i64>,
        limit: usize,
    ) -> Result<Listing, StoreError> {
        self.listing(filter, cursor, limit, Detail::Description).await
    }

    pub(super) async fn listing(
        &self,
        filter: Filter,
        cursor: Option<i64>,
        limit: usize,
        detail: Detail,
    ) -> Result<Listing, StoreError> {
        let mut budget = if detail == Detail::Unread { 0 } else { DESCRIBED_BYTES };
        let snapshot = self.store.snapshot().await?.to_string();
        let page = self.store.list(filter, Direction::NewestFirst, cursor, limit).await?;
        let fits = |item: &&Item| {
            let left = Some(budget - item.body_size - item.reply_size).filter(|left| *left > 0);
            left.inspect(|left| budget = *left).is_some()
        };
        let small: Vec<_> = page.items.iter().map(|(item, _)| item).filter(fits).cloned().collect();
        let numbers: Vec<_> = small.iter().map(|item| item.number).collect();
        let sealed = if small.is_empty() { Vec::new() } else { self.store.contents(small).await? };
        let mut sealed: BTreeMap<_, _> = numbers.into_iter().zip(sealed).collect();
        let items = page.items.into_iter().map(|(item, matched)| {
            let contents =
                sealed.remove(&item.number).map(|sealed| Contents::open(&item, sealed, &self.sealer));
            Summary { matched, ..contents.map_or_else(|| (&item).into(), |own| summary(&item, &own, detail)) }
        });
        Ok(Listing { items: items.collect(), next: page.next.map(|next| next.to_string()), snapshot })
    }

    pub async fn show(&self, id: &str) -> Result<Option<DeliveryView>, StoreError> {
        let Some((predecessor, record)) = self.store.record(id).await? else { return Ok(None) };
        let item = &record.item;
        let contents = Contents::open(item, record.contents, &self.sealer);
        let shown = |request: &StoredRequest| RequestView::new(request, &contents.hidden);
        let concealed = |text: String| contents.hidden.text(without_error_numbers(&text)).shown();
        let attempts = record.attempts.into_iter().map(|attempt| AttemptView {
            number: attempt.number,
            at: millis_at(attempt.at).into(),
            duration_ms: attempt.class.map(|_| millis(attempt.took)),
            status: attempt.status,
            class: attempt.class,
            error: attempt.error.map(concealed),
        });
        let accepted = Event {
            at: item.accepted_at.into(),
            action: "accepted".to_owned(),
            detail: None,
            by: item.caller.clone(),
        };
        let later = record.history.into_iter().map(|(at, note)| Event {
            at: at.into(),
            action: note.action,
            detail: note.detail.map(concealed),
            by: note.operator,
        });
        let request = contents.request.as_ref().map(shown);
        let hidden: Vec<_> = request.iter().flat_map(|request| request.content.decoded.hidden()).collect();
        Ok(Some(DeliveryView {
            hidden_digest: hex::encode(self.sealer.digest(
                "hidden",
                [id].into_iter().chain(hidden.iter().map(String::as_str)).map(str::as_bytes),
            )),
            not_before: item.progress.not_before,
            summary: summary(item, &contents, Detail::Description),
            waiting_behind: predecessor.map(PredecessorView::from),
            request,
            original: contents.original.as_ref().map(shown),
            generated_key: item.generated_key().map(str::to_owned),
            reply: contents.reply.as_ref().map(|reply| ReplyView::new(reply, &contents.hidden)),
            revised: record.revised,
            attempts: attempts.collect(),
            history: [accepted].into_iter().chain(later).collect(),
        }))
    }

    /// A named caller gets its own, and those of its upstreams that were accepted before callers had names.
    pub async fn receipt(&self, id: &str, caller: Option<&Caller>) -> Result<Option<Receipt>, StoreError> {
        let is_theirs = |Standing { item, .. }: &Standing| {
            caller.is_none_or(|caller| {
                item.caller.as_ref().map_or(caller.may_call(&item.upstream), |own| *own == caller.name)
            })
        };
        let Some(Standing { item, reply, predecessor }) = self.store.standing(id).await?.filter(is_theirs)
        else {
            return Ok(None);
        };
        // An id lets its holder read the delivery's reply, and any caller can choose any order key.
        let is_foreign = match &predecessor {
            Some(Predecessor::Delivery(other)) => {
                self.tenant_of(other).await? != self.tenant_of(&item).await?
            }
            _ => false,
        };
        let waiting_behind = predecessor
            .map(PredecessorView::from)
            .map(|shown| if is_foreign { PredecessorView { id: None, key: None, ..shown } } else { shown });
        let Summary { id, status, reason, attempt_count, next_run_at, order, .. } = (&item).into();
        let reply = reply
            .and_then(|sealed| StoredReply::open(&sealed, &self.sealer, &id))
            .map(|reply| ReplyView::whole(&reply));
        Ok(Some(Receipt {
            id,
            status,
            reason,
            attempts: attempt_count,
            next_run_at,
            reply,
            order,
            waiting_behind,
        }))
    }

    /// A digest of whose the item is. One that cannot be told is nobody else's.
    async fn tenant_of(&self, item: &Item) -> Result<Vec<u8>, StoreError> {
        let (head, destinations) = (self.store.request_head(item.number).await?, self.destinations());
        let request =
            head.and_then(|sealed| StoredRequest::open(sealed, &self.sealer, &item.id, &item.method));
        Ok(match request.zip(destinations.get(&item.upstream)) {
            Some((StoredRequest { call, .. }, destination)) => {
                self.sealer.digest("tenant", key_owner(destination.route_blocking(&call), &call))
            }
            None => item.id.clone().into(),
        })
    }

    /// Of the whole queue or of one batch.
    pub async fn totals(&self, batch: Option<&str>) -> Result<Vec<Total>, StoreError> {
        self.store.totals(batch.map(str::to_owned)).await
    }

    /// Those that need attention, grouped by upstream, reason and last status. The largest group is first.
    pub async fn causes(&self, batch: Option<&str>) -> Result<Vec<Total>, StoreError> {
        let mut causes = self.totals(batch).await?;
        causes.retain(|total| total.status == Status::NeedsAttention);
        causes.sort_by_key(|cause| -cause.count);
        Ok(causes)
    }

    /// The worst `most` of an upstream's hosts whose names hold `text`, and also each of `also`.
    pub async fn backlogs(
        &self,
        upstream: &str,
        text: &str,
        most: usize,
        mut also: Vec<String>,
    ) -> Result<BTreeMap<String, Backlog>, StoreError> {
        let mut backlogs = self.store.backlogs(upstream.to_owned(), text, most).await?;
        // A list that is not full lacks only hosts that have no backlog.
        also.retain(|host| backlogs.len() == most && !backlogs.contains_key(host));
        let found = self.store.backlogs_of(upstream.to_owned(), also.clone()).await?;
        backlogs.extend(also.into_iter().zip(found));
        Ok(backlogs)
    }

    /// Oldest first.
    pub async fn oldest_queued(&self, upstream: &str, most: usize) -> Result<Vec<Summary>, StoreError> {
        let filter =
            Filter { upstream: Some(upstream.to_owned()), status: Some(Status::Queued), ..Filter::default() };
        let page = self.store.list(filter, Direction::OldestFirst, None, most).await?;
        Ok(page.items.iter().map(|(item, _)| item.into()).collect())
    }

    pub async fn holds(&self) -> Result<Vec<Hold>, StoreError> {
        self.store.holds().await
    }

    /// In order of name, beginning after `after`.
    pub async fn batches(&self, after: &str, limit: usize) -> Result<Vec<BatchView>, StoreError> {
        let (holds, batches) = (self.holds().await?, self.store.batches(after.to_owned(), limit).await?);
        Ok(batches.into_iter().map(|batch| BatchView::of(batch, &holds)).collect())
    }

    /// Those whose names hold `text`, with the cursor of the next page.
    pub async fn newest_batches(
        &self,
        text: &str,
        cursor: &str,
        limit: usize,
    ) -> Result<(Vec<BatchView>, Option<String>), StoreError> {
        let before = cursor.split_once(' ').and_then(|(at, name)| Some((at.parse().ok()?, name.to_owned())));
        let (batches, next) =
            self.store.newest_batches(text, before.unwrap_or((Millis::MAX, String::new())), limit).await?;
        let holds = self.holds().await?;
        Ok((
            batches.into_iter().map(|batch| BatchView::of(batch, &holds)).collect(),
            next.map(|(at, name)| format!("{at} {name}")),
        ))
    }

    pub async fn batch(&self, name: &str) -> Result<Option<BatchView>, StoreError> {
        let view = BatchView::of(self.store.batch(name.to_owned()).await?, &self.holds().await?);
        Ok(Some(view).filter(|view| !name.is_empty() && (view.total > 0 || view.paused)))
    }
}

fn summary(item: &Item, contents: &Contents, detail: Detail) -> Summary {
    let path = masked(&shown_path(&item.path, &contents.hidden));
    let description = (detail == Detail::Description).then(|| describe(contents)).flatten();
    Summary { description, path, ..item.into() }
}

fn describe(Contents { request, hidden, .. }: &Contents) -> Option<Description> {
    let request = request.as_ref()?;
    let start = hidden.body(request.decoded()).text(2 * EXCERPT);
    let words = Vec::from_iter(start.split_whitespace().take(EXCERPT)).join(" ");
    Some(Description {
        path: shown_path(request.path(), hidden),
        excerpt: words.chars().take(EXCERPT).collect(),
    })
}

impl BatchView {
    fn of(Batch { name, dates, totals }: Batch, holds: &[Hold]) -> Self {
        let counts = StatusCounts::ever(&totals);
        Self {
            paused: holds.contains(&Hold::Batch(name.clone())),
            name,
            first_accepted_at: dates.map(|(first, _)| first.into()),
            last_accepted_at: dates.map(|(_, last)| last.into()),
            waiting_at: (totals
                .iter()
                .filter(|total| total.count > 0 && matches!(total.status, Status::Queued | Status::Sending)))
            .map(|total| total.upstream.clone())
            .collect(),
            total: counts.total(),
            totals: counts,
            success_rate: counts.success_rate(),
        }
    }
}
