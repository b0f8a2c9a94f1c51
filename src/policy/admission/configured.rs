//! The rates that the user wrote down for an upstream, `rate_limits`, `limits.rate` and stored tenants' rates, with an account
//! for each owner.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::account::{Account, Rate};
use super::demand::Reserve;
use super::obstacle::{DenialReason, Obstacle};
use super::table::Table;
use super::ticket::{Owner, Ticket};
use crate::policy::cost::{Cost, REQUESTS};
use crate::policy::lease::Leases;
use crate::text::digest::mix;

/// A slow reply is mostly the upstream's own work, so at most this share of a period is put down to a late arrival.
const MOST_JITTER: f64 = 0.1;
/// Stands for a [`RateLimit::id`].
const TENANT_RATE: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    /// The same on every instance, and after a reload that changes only its amount.
    pub id: u64,
    pub rate: Rate,
    /// Stands for its `per`.
    pub per: u64,
    pub is_per_key: bool,
}

#[derive(Debug)]
pub struct Owned {
    pub account: Account,
    pub owner: Owner,
}

/// What a call took from one account.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub account: u64,
    cost: Cost,
}

#[derive(Debug, Default)]
pub struct ConfiguredRates {
    /// Each with its accounts.
    limits: Vec<(RateLimit, Table<Owned>)>,
    tenants: Table<Owned>,
    fastest_reply: Option<Duration>,
}

impl ConfiguredRates {
    pub fn reconfigure(&mut self, limits: &[RateLimit], leases: &Leases, now: Instant) {
        let mut earlier = std::mem::take(&mut self.limits);
        for limit in limits {
            let known = earlier.iter_mut().find(|(known, _)| known.id == limit.id);
            let mut accounts = known.map(|(_, accounts)| std::mem::take(accounts)).unwrap_or_default();
            for (id, Owned { account, .. }) in accounts.iter_mut() {
                account.resize(limit.rate, leases.of(*id, limit.rate.amount), now);
            }
            self.limits.push((*limit, accounts));
        }
        for (id, Owned { account, .. }) in self.tenants.iter_mut() {
            account.resize(account.rate, leases.of(*id, account.rate.amount), now);
        }
    }

    pub fn accounts(&self) -> impl Iterator<Item = (u64, &Owned)> {
        let tables = self.limits.iter().map(|(_, accounts)| accounts).chain([&self.tenants]);
        tables.flat_map(|accounts| accounts.iter().map(|(id, owned)| (*id, owned)))
    }

    pub fn account(&self, id: u64) -> Option<&Owned> {
        self.limits
            .iter()
            .map(|(_, accounts)| accounts)
            .chain([&self.tenants])
            .find_map(|table| table.get(&id))
    }

    fn tables(&mut self) -> impl Iterator<Item = &mut Table<Owned>> {
        self.limits.iter_mut().map(|(_, accounts)| accounts).chain([&mut self.tenants])
    }

    /// Why the request could not go even if nothing else did.
    pub fn never_fits(&self, costs: &[Cost]) -> Option<DenialReason> {
        self.limits.iter().find_map(|(RateLimit { rate: Rate { amount, unit, period, .. }, .. }, _)| {
            // A correction may be wrong, and only a call that is sent can show that.
            let Cost { estimate, expected, .. } = Cost::in_unit(unit, costs);
            let cost = estimate.min(expected);
            (cost > amount.max(1.0)).then_some(DenialReason::TooLarge {
                cost,
                unit,
                limit: *amount,
                period: *period,
            })
        })
    }

    /// Of the accounts that hold the request back, the one that does so longest.
    pub fn obstacle(
        &mut self,
        ticket: &Ticket,
        costs: &[Cost],
        (leases, reserve): (&Leases, Reserve),
        is_behind: impl Fn(u64) -> bool,
        now: Instant,
    ) -> Option<(u64, Obstacle)> {
        let obstacles = self.charged(ticket, costs, leases, now).filter_map(|(id, account, cost)| {
            let own = account.obstacle(cost.expected, ticket.priority, reserve, now);
            Some((id, own.or_else(|| is_behind(id).then(|| Obstacle::in_line(now)))?))
        });
        obstacles.max_by_key(|(_, obstacle)| (obstacle.opens, obstacle.look_again))
    }

    pub fn take(&mut self, ticket: &Ticket, costs: &[Cost], leases: &Leases, now: Instant) -> Vec<Turn> {
        let take = |(id, account, cost): (u64, &mut Account, Cost)| {
            account.take(cost.expected, ticket.priority, now);
            if ticket.is_observed {
                account.forgive_debt();
            }
            Turn { account: id, cost }
        };
        let turns = self.charged(ticket, costs, leases, now).map(take).collect();
        for accounts in self.tables() {
            accounts.sweep(now, |_, owned| owned.account.is_needed(now));
        }
        turns
    }

    /// An upstream counts calls as they arrive, so one that may have arrived late counts for that much longer.
    pub fn record_reply(&mut self, turns: &[Turn], sent: Instant, left: Instant, now: Instant) {
        let (connecting, replying) =
            (left.saturating_duration_since(sent), now.saturating_duration_since(left));
        // At first, even the fastest reply may have been late.
        let slower = replying.saturating_sub(self.fastest_reply.unwrap_or_default());
        self.fastest_reply = Some(self.fastest_reply.map_or(replying, |fastest| fastest.min(replying)));
        self.amend(turns, |account, _| {
            let period = account.rate.period;
            account.amend(sent, 0.0, connecting.min(period) + slower.min(period.mul_f64(MOST_JITTER)), now);
        });
    }

    /// `actual` gives what a call really cost, where that is known.
    pub fn settle(
        &mut self,
        turns: &[Turn],
        actual: impl Fn(&Cost) -> Option<f64>,
        sent: Instant,
        now: Instant,
    ) {
        self.amend(turns, |account, cost| {
            actual(cost).inspect(|actual| account.amend(sent, actual - cost.expected, Duration::ZERO, now));
        });
    }

    fn amend(&mut self, turns: &[Turn], mut change: impl FnMut(&mut Account, &Cost)) {
        for turn in turns {
            let found = self.tables().find_map(|accounts| accounts.get_mut(&turn.account));
            found.into_iter().for_each(|owned| change(&mut owned.account, &turn.cost));
        }
    }

    /// The accounts that the request takes something from.
    fn charged(
        &mut self,
        ticket: &Ticket,
        costs: &[Cost],
        leases: &Leases,
        now: Instant,
    ) -> impl Iterator<Item = (u64, &mut Account, Cost)> {
        let configured = self.limits.iter_mut().map(|(limit, accounts)| {
            (limit.id, limit.rate, ticket.owner(limit.per, limit.is_per_key), accounts)
        });
        let own = ticket.spending.as_ref().and_then(|spending| spending.tenant_rate.clone());
        let own = own.map(|(rate, owner)| (TENANT_RATE, rate, owner, &mut self.tenants));
        configured.chain(own).filter_map(move |(limit, rate, owner, accounts)| {
            let cost = Some(Cost::in_unit(rate.unit, costs))
                .filter(|cost| cost.estimate > 0.0 || cost.is_provisional)
                .filter(|cost| !(ticket.has_turn && cost.unit == REQUESTS))?;
            let cost = Cost { expected: cost.expected.min(rate.amount.max(1.0)), ..cost };
            let id_of = |owner: &Owner| mix(leases.lane, mix(limit, owner.id));
            // Owners that find the table full share one account.
            let owner = Some(owner).filter(|owner| accounts.has_room_for(id_of(owner)));
            let owner = owner.unwrap_or_else(|| Owner { label: Arc::from("all others"), ..Owner::default() });
            let id = id_of(&owner);
            let lease = || leases.of(id, rate.amount);
            let new = || Owned { account: Account::new(rate, lease(), now), owner };
            let account = &mut accounts.entry(id).or_insert_with(new).account;
            if account.rate != rate {
                account.resize(rate, lease(), now);
            }
            Some((id, account, cost))
        })
    }
}
