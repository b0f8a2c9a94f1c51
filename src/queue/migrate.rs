//! Moves a SQLite queue into this one.

use std::path::Path;

use anyhow::{Context, ensure};

use super::item::Status;
use super::message::{SealedContents, StoredRequest};
use super::seal::Sealer;
use super::store::{self, Change, KeyDigests, Move, Record};
use super::{DeliveryOptions, Queue};
use crate::config::Caller;

impl Queue {
    /// Returns how many deliveries there were. A move that was cut short goes on when it is run again.
    pub async fn absorb(&self, file: &Path, key: Option<&str>) -> anyhow::Result<usize> {
        ensure!(file.is_file(), "there is no store at {}. Name the SQLite file with --from", file.display());
        let (source, sealer) = store::open_file(file, key, true)?;
        ensure!(source.moved().await? != Some(Move::Done), "{} has been moved already", file.display());
        self.store.holds().await.context("cannot use the queue's store in PostgreSQL")?;
        source.set_moved(Move::Begun).await?;
        for hold in source.holds().await? {
            self.store.set_hold(hold, true).await?;
        }
        for (name, sealed) in source.export_grants().await? {
            let resealed = sealer.open(&name, &*sealed).map(|plain| self.sealer.seal(&name, plain));
            self.store.import_grant(&name, &resealed.unwrap_or_default()).await?;
        }
        let mut last = (String::new(), String::new());
        while let tenants = source.export_tenants(last).await?
            && let Some(tenant) = tenants.last()
        {
            last = (tenant.upstream.clone(), tenant.id.clone());
            self.store
                .import_tenants(tenants)
                .await
                .context("the move was cut short. Run it again to go on")?;
        }
        let (mut after, mut count) = (-1, 0);
        loop {
            let records = source.export(after).await?;
            let Some(last) = records.last() else { break };
            (after, count) = (last.item.number, count + records.len());
            let records = records.into_iter().map(|record| self.rekeyed(record, &sealer)).collect();
            self.store.import(records).await.context("the move was cut short. Run it again to go on")?;
        }
        source.set_moved(Move::Done).await?;
        Ok(count)
    }

    fn rekeyed(&self, mut record: Record, old: &Sealer) -> (Record, Option<KeyDigests>) {
        let identity = self.identity_of(&record, old);
        let id = &record.item.id;
        // What the old key cannot open is carried over as it is, and shows as unreadable.
        for sealed in [&mut record.contents.request, &mut record.contents.original].into_iter().flatten() {
            if let Some(request) = StoredRequest::open(sealed.clone(), old, id, &record.item.method) {
                *sealed = request.seal(&self.sealer, id);
            }
        }
        if let Some(plain) = record.contents.reply.as_deref().and_then(|sealed| old.open(id, sealed)) {
            record.contents.reply = Some(self.sealer.seal(id, plain));
        }
        if record.item.status == Status::Sending {
            record.item = record.item.orphaned(self.store.now());
        }
        if record.item.needs_setting_aside() {
            record.item = Change::damaged(&record.item, &record.item.damaged.join(", ")).item;
        }
        (record, identity)
    }

    /// The digests depend on the key, so they are made anew from the request as it was accepted.
    fn identity_of(
        &self,
        Record { item, contents: SealedContents { request, original, .. }, .. }: &Record,
        old: &Sealer,
    ) -> Option<KeyDigests> {
        let options = DeliveryOptions { key: Some(item.key.clone()?), ..DeliveryOptions::default() };
        let mut request = StoredRequest::open(
            original.as_ref().or(request.as_ref())?.clone(),
            old,
            &item.id,
            &item.method,
        )?;
        request.call.caller = item.caller.as_deref().map(|name| Caller::removed(name).into());
        let destinations = self.destinations();
        let target = destinations.get(&item.upstream)?.route_blocking(&request.call);
        Some(self.identity(target, &request.call, options.key?.as_bytes(), &request))
    }
}
