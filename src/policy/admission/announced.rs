//! Counts calls against the allowances that each scope's replies have announced.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::counted::{Counted, Mark, Witness};
use super::demand::Reserve;
use super::obstacle::{Basis, Obstacle};
use super::table::Table;
use super::ticket::{Owner, Scope, Ticket};
use super::usage::Usage;
use crate::policy::allowance::Allowance;
use crate::policy::cost::{Cost, REQUESTS, Unit};
use crate::policy::lease::Leases;
use crate::policy::{GAIN, MOST_SCOPES, Priority};
use crate::text::digest::mix;

/// Calls overtake each other, so retryd's count may be out by this share, in this share of replies.
const MOST_SHORT: f64 = 0.15;
/// A scope whose calls have costs is remembered for this long while there is room, so that it seldom starts blind.
const MEMORY: Duration = Duration::from_secs(3600);
/// A reply cannot make one scope's list longer than this.
const MOST_ALLOWANCES: usize = 16;
/// Until a scope's first reply, so many calls with costs may be under way, and twice as many after each such time.
const BLIND_INTERACTIVE: (f64, Duration) = (16.0, Duration::from_secs(1));
const BLIND_BACKGROUND: (f64, Duration) = (2.0, Duration::from_secs(4));

#[derive(Debug)]
pub struct Announcement {
    pub owner: Owner,
    pub allowances: Vec<Counted>,
    /// What is reserved for the calls under way whose replies should say what they cost.
    unsettled: BTreeMap<Unit, f64>,
    /// What the calls under way were estimated at.
    under_way: BTreeMap<Unit, f64>,
    /// Set from its first call until a reply that could have announced something.
    blind_since: Option<Instant>,
    last_sent: Instant,
    /// The share of replies that lately had less left than retryd had counted. Then others spend it too, or its real
    /// scope is another.
    short_share: f64,
}

impl Announcement {
    fn new(owner: Owner, blind_since: Option<Instant>, now: Instant) -> Self {
        let (allowances, unsettled, under_way) = Default::default();
        Self { owner, allowances, unsettled, under_way, blind_since, last_sent: now, short_share: 0.0 }
    }

    fn count_under_way(&mut self, costs: &[Cost], sign: f64) {
        for cost in costs {
            let reserved = if cost.is_provisional { cost.expected } else { 0.0 };
            for (sums, amount) in [(&mut self.unsettled, reserved), (&mut self.under_way, cost.estimate)] {
                let sum = sums.entry(cost.unit).or_default();
                *sum = (*sum + sign * amount).max(0.0);
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Announcements(Table<Announcement>);

/// The name that the fleet knows an allowance by.
pub fn account_of(leases: &Leases, scope: u64, counted: &Counted) -> u64 {
    mix(leases.lane, mix(scope, counted.allowance.id))
}

impl Announcements {
    pub fn concerns(&self, scope: u64) -> bool {
        self.0.contains_key(&scope)
    }

    pub fn of(&self, scope: Scope) -> Option<&Announcement> {
        self.0.get(&scope.id)
    }

    pub fn scopes(&self) -> impl Iterator<Item = (u64, &Announcement)> {
        self.0.iter().map(|(scope, known)| (*scope, known))
    }

    pub fn obstacle(
        &mut self,
        (scope, in_flight): (Scope, u32),
        ticket: &Ticket,
        costs: &[Cost],
        (leases, reserve): (&Leases, Reserve),
        now: Instant,
    ) -> Option<Obstacle> {
        let known = self.0.get_mut(&scope.id)?;
        if let Some(since) = known.blind_since {
            let (first, doubling) =
                if ticket.priority == Priority::Interactive { BLIND_INTERACTIVE } else { BLIND_BACKGROUND };
            let next = since + doubling.mul_f64((f64::from(in_flight + 1) / first).log2().max(0.0));
            return (now < next).then(|| Obstacle {
                look_again: Some(next),
                ..Obstacle::no_slot(Basis::Guess, Duration::ZERO, now)
            });
        }
        let basis =
            if known.short_share > MOST_SHORT && !scope.is_stated { Basis::Guess } else { Basis::Fact };
        let covering = known.allowances.iter_mut().filter(|counted| counted.covers(ticket.arrived));
        let obstacles = covering.filter_map(|counted| {
            let lease = leases.of(account_of(leases, scope.id, counted), counted.size);
            let cost = Some(counted.cost(costs, ticket.priority, now)).filter(|cost| *cost > 0.0)?;
            counted.obstacle(cost, (ticket.priority, reserve), lease, basis, now)
        });
        obstacles.max_by_key(|obstacle| (obstacle.opens, obstacle.look_again))
    }

    pub fn take(
        &mut self,
        scope: Scope,
        ticket: &Ticket,
        costs: &[Cost],
        leases: &Leases,
        now: Instant,
    ) -> Vec<Mark> {
        let has_room = self.0.len() < MOST_SCOPES / 2;
        self.0.sweep(now, |_, known| {
            let is_remembered = !known.under_way.is_empty() && has_room && now < known.last_sent + MEMORY;
            known.allowances.retain(|counted| is_remembered || now < counted.matters_until());
            is_remembered
                || known
                    .allowances
                    .iter()
                    .any(|counted| has_room || now < counted.heard + super::LONGEST_WINDOW)
        });
        if ticket.spending.as_ref().is_some_and(|spending| spending.expects_announcement) {
            self.0.get_or_add(scope.id, || Announcement::new(ticket.scope_owner(), Some(now), now));
        }
        let Some(known) = self.0.get_mut(&scope.id) else { return Vec::new() };
        known.count_under_way(costs, 1.0);
        known.last_sent = now;
        let take = |counted: &mut Counted| {
            let lease = leases.of(account_of(leases, scope.id, counted), counted.size);
            let unsettled = known.unsettled.get(counted.allowance.unit).copied().unwrap_or(0.0);
            counted.take(counted.cost(costs, ticket.priority, now), unsettled, ticket.priority, lease, now)
        };
        known.allowances.iter_mut().map(take).collect()
    }

    /// `usage` is the scope's as the call left, and as it is now.
    pub fn record(
        &mut self,
        ticket: &Ticket,
        allowances: &[Allowance],
        marks: &[Mark],
        usage: [&Usage; 2],
        left: Instant,
        now: Instant,
    ) {
        let new = || Announcement::new(ticket.scope_owner(), None, now);
        // A scope that finds the table full goes uncounted, and is limited as usual if it is throttled.
        let Some(known) = ticket.scope.and_then(|scope| self.0.get_or_add(scope.id, new)) else { return };
        known.blind_since = None;
        let mark_of =
            |allowance: &Allowance| marks.iter().find(|mark| mark.allowance == allowance.id).copied();
        // A count that is at nothing proves nothing, since a neighbour may have taken what it left.
        if let Some(least) = marks.iter().map(|mark| mark.level).reduce(f64::min).filter(|least| *least > 0.0)
        {
            let is_short = |one: &Allowance| {
                mark_of(one).is_some_and(|mark| one.remaining + 1.0 < mark.level * (1.0 - MOST_SHORT))
            };
            // A large allowance has many replies in each window, so each one weighs less.
            let weight = GAIN / least.max(1.0).sqrt();
            known.short_share += weight * (f64::from(allowances.iter().any(is_short)) - known.short_share);
        }
        let [then, current] = usage;
        for allowance in allowances {
            let unseen = match allowance.unit {
                REQUESTS => (current.sent - then.sent) as f64,
                unit => {
                    let own = Cost::in_unit(unit, ticket.costs()).estimate;
                    let others = (known.under_way.get(unit).copied().unwrap_or(0.0) - own).max(0.0);
                    // Their estimates have not been corrected yet, and may be far too high.
                    others.min(allowance.remaining / if allowance.counts_estimate { 1.0 } else { 2.0 })
                }
            };
            let call =
                Witness { number: then.sent, sent: then.last_sent, left, unseen, mark: mark_of(allowance) };
            let has_room = known.allowances.len() < MOST_ALLOWANCES;
            match known.allowances.iter_mut().find(|counted| counted.allowance.id == allowance.id) {
                Some(counted) => counted.record(allowance, call, now),
                None if has_room => known.allowances.push(Counted::new(allowance, call, now)),
                None => {}
            }
        }
    }

    /// The upstream has taken a call. If it announced nothing, it probably never does.
    pub fn record_success(&mut self, scope: Scope) {
        self.0.get_mut(&scope.id).into_iter().for_each(|known| known.blind_since = None);
    }

    /// Whether a refusal is for want of an allowance that is counted. Then the count holds back whoever else does not
    /// fit, and those who do can go on.
    pub fn explains_refusal(&mut self, scope: Scope, costs: &[Cost], wait: Duration, sent: Instant) -> bool {
        let known = self.0.get_mut(&scope.id).filter(|_| costs.iter().any(|cost| cost.unit != REQUESTS));
        let mut is_explained = false;
        for counted in known.into_iter().flat_map(|known| &mut known.allowances) {
            let (Allowance { remaining, needed, per_second, .. }, cost) =
                (counted.allowance, counted.cost(costs, Priority::Background, sent));
            // The upstream's own estimate may be twice ours, and it may round what is left.
            let is_short = remaining < needed.unwrap_or(2.0 * cost).max(counted.size / 20.0);
            if is_short && per_second.is_some() && counted.heard >= sent {
                counted.record_refusal(cost, wait);
                is_explained = true;
            }
        }
        is_explained
    }

    /// The scope's allowances of requests that have a reset.
    pub fn windows(&self, scope: Scope) -> impl Iterator<Item = &Counted> {
        let all = self.of(scope).into_iter().flat_map(|known| &known.allowances);
        all.filter(|Counted { allowance, .. }| allowance.unit == REQUESTS && allowance.reset.is_some())
    }

    /// Those of them that a reply since then has shown to be spent.
    fn spent(&self, scope: Scope, since: Instant) -> impl Iterator<Item = &Counted> {
        self.windows(scope).filter(move |window| window.allowance.remaining < 1.0 && window.heard >= since)
    }

    /// Whether one is spent, and retryd's count of it can be trusted.
    pub fn is_spent(&self, scope: Scope, since: Instant) -> bool {
        self.of(scope).is_some_and(|known| known.short_share <= MOST_SHORT)
            && self.spent(scope, since).any(|window| window.bucket.size >= window.size)
    }

    /// Whether one is spent of which this instance gets only a part, which it has to estimate.
    pub fn is_spent_by_fleet(&self, scope: Scope, since: Instant) -> bool {
        self.spent(scope, since).any(|window| window.bucket.size < window.size)
    }

    /// The call has ended. `actual` gives what it really cost, where that is known.
    pub fn settle(
        &mut self,
        scope: Scope,
        costs: &[Cost],
        marks: &[Mark],
        actual: impl Fn(&Cost) -> Option<f64>,
        now: Instant,
    ) {
        let Some(known) = self.0.get_mut(&scope.id) else { return };
        known.count_under_way(costs, -1.0);
        for counted in &mut known.allowances {
            let cost = Cost::in_unit(counted.allowance.unit, costs);
            let mark = marks.iter().find(|mark| mark.allowance == counted.allowance.id);
            if let Some((mark, actual)) = mark.zip(actual(&cost)).filter(|_| cost.unit != REQUESTS) {
                counted.settle(mark, actual, now);
            }
        }
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.0.len()
    }
}
