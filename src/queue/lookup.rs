//! A search that first gives what an index finds, however old that is, and then scans for the rest.

use std::str::FromStr;

use strum::{Display, EnumString, VariantArray};

use super::Queue;
use super::browse::Detail;
use super::error::StoreError;
use super::item::Item;
use super::store::Filter;
use super::view::{Listing, Summary};

/// In the order in which a search takes them.
#[derive(Clone, Copy, PartialEq, PartialOrd, Display, EnumString, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Lookup {
    Id,
    Key,
    Order,
    Batch,
    Scan,
}

/// Where a listing goes on.
pub struct Cursor(Lookup, i64);

impl FromStr for Cursor {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (lookup, number) = text.split_once('.').unwrap_or(("scan", text));
        Ok(Self(lookup.parse()?, number.parse()?))
    }
}

impl Lookup {
    fn first_to_find(item: &Summary, text: &str) -> Self {
        let names = [Some(&item.id), item.key.as_ref(), item.order.as_ref(), item.batch.as_ref()];
        let mut lookups = Self::VARIANTS.iter().zip(names);
        lookups.find(|(_, name)| name.is_some_and(|name| name == text)).map_or(Self::Scan, |(own, _)| *own)
    }

    fn narrow(self, filter: &Filter) -> Filter {
        let (text, filter) = (filter.text.clone(), filter.clone());
        match self {
            Self::Key => Filter { key: text, ..filter },
            Self::Order => Filter { order: text, ..filter },
            Self::Batch => Filter { batch: text, ..filter },
            Self::Id | Self::Scan => filter,
        }
    }
}

impl Queue {
    /// As [`Self::list`], but those whose id, key, order key or batch is exactly the filter's text come first.
    pub async fn look_up(
        &self,
        filter: Filter,
        cursor: Option<Cursor>,
        limit: usize,
    ) -> Result<Listing, StoreError> {
        let has_index = filter.key.is_some() || filter.order.is_some() || filter.batch.is_some();
        let Some(text) = filter.text.as_deref().filter(|_| !has_index) else {
            return self.listing(filter, cursor.map(|Cursor(_, number)| number), limit, Detail::Path).await;
        };
        let Cursor(first, mut below) = cursor.unwrap_or(Cursor(Lookup::Id, i64::MAX));
        let mut all = Listing { items: Vec::new(), next: None, snapshot: self.snapshot().await?.to_string() };
        for &lookup in Lookup::VARIANTS.iter().filter(|lookup| **lookup >= first) {
            let (mut from, mut room) = (std::mem::replace(&mut below, i64::MAX), limit - all.items.len());
            if room == 0 {
                return Ok(Listing { next: Some(format!("{lookup}.{from}")), ..all });
            }
            if lookup == Lookup::Id {
                let Some(number) = Item::number_of(text) else { continue };
                (from, room) = (number.saturating_add(1), 1);
            }
            let page = self.listing(lookup.narrow(&filter), Some(from), room, Detail::Path).await?;
            all.items
                .extend(page.items.into_iter().filter(|item| Lookup::first_to_find(item, text) == lookup));
            if let Some(next) = page.next.filter(|_| lookup != Lookup::Id) {
                return Ok(Listing { next: Some(format!("{lookup}.{next}")), ..all });
            }
        }
        Ok(all)
    }
}
