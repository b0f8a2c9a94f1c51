//! Shares one upstream's workers among its flows: by weight among callers, and in turn among each caller's hosts.
//! It is a plain state machine. The poller asks it what to claim, and tells it what came of that.

use std::collections::{BTreeMap, BTreeSet};

use super::item::{Flow, Millis, millis};
use super::store::Claim;
use crate::policy::health::Availability;
use crate::policy::share::{Share, Turns};

/// The most deliveries that are claimed in one transaction, and the most flows that are looked at for it.
const MOST_CLAIMED: usize = 256;
const MOST_LOOKS: usize = 4 * MOST_CLAIMED;
/// Further flows are left in the store, where a later scan finds them.
const MOST_FLOWS: usize = 200_000;
/// How often a flow that cannot go is looked at again. With very many of them it is less often.
const LOOK_AGAIN: Millis = 1000;
const LOOKS_PER_MILLISECOND: usize = 10;
/// Lets a probe reach the gate before another is claimed.
const PROBE_GAP: Millis = 100;

/// Runs under way, and the bytes of their large bodies.
#[derive(Clone, Copy, Debug, Default)]
pub struct InFlight {
    pub runs: usize,
    pub bytes: i64,
}

/// What one host may have now.
#[derive(Clone, Copy)]
pub struct Room {
    pub availability: Availability,
    /// The runs that its answers have earned it.
    pub earned: usize,
    /// While three quarters of the workers are free it may have this many, so that one path which hangs does not hold
    /// up the host's others.
    pub most: usize,
    /// It gets no more once the whole upstream has this much.
    pub total: InFlight,
}

/// When a flow is to be looked at. The number keeps those of one millisecond in order of arrival.
type Slot = (Millis, u64);

#[derive(Default)]
struct CallerTurns {
    runs: usize,
    hosts: BTreeMap<Slot, String>,
}

#[derive(Default)]
struct HostTurns {
    runs: usize,
    probe_gap_ends: Millis,
    /// The callers that wait for one of those runs to end.
    blocked: BTreeSet<String>,
}

#[derive(Default)]
pub struct Scheduler {
    slots: BTreeMap<Flow, Slot>,
    filed: u64,
    callers: BTreeMap<String, CallerTurns>,
    /// Only those with runs under way.
    hosts: BTreeMap<String, HostTurns>,
    turns: Turns,
    load: InFlight,
}

impl Scheduler {
    /// Has the flow looked at no later than `at`.
    pub fn file(&mut self, flow: Flow, at: Millis) {
        if self.slots.get(&flow).map_or(self.slots.len() >= MOST_FLOWS, |(filed, _)| *filed <= at) {
            return;
        }
        self.unfile(&flow);
        self.filed += 1;
        self.callers
            .entry(flow.caller.clone())
            .or_default()
            .hosts
            .insert((at, self.filed), flow.host.clone());
        self.slots.insert(flow, (at, self.filed));
    }

    pub fn next_look(&self) -> Option<Millis> {
        self.callers.values().filter_map(|caller| Some(caller.hosts.first_key_value()?.0.0)).min()
    }

    pub fn is_below(&self, limit: InFlight) -> bool {
        self.load.runs < limit.runs
    }

    /// Deals out the free workers one at a time, as if every flow had enough that is due. [`Self::settle`] must follow.
    pub fn plan(
        &mut self,
        now: Millis,
        limit: InFlight,
        room_of: impl Fn(&str) -> Room,
        share_of: impl Fn(&str) -> Share,
    ) -> Vec<Claim> {
        let (mut claims, mut turns) = (BTreeMap::<Flow, Claim>::new(), self.turns.clone());
        let mut callers: Vec<_> =
            self.callers.iter().map(|(name, caller)| (name.clone(), share_of(name), caller.runs)).collect();
        let (mut hosts, mut runs) = (BTreeMap::<String, (Room, usize)>::new(), self.load.runs);
        for _ in 0..MOST_LOOKS {
            let ready = callers.iter_mut().filter_map(|caller| {
                let (_, host) =
                    self.callers.get(&caller.0)?.hosts.first_key_value().filter(|((at, _), _)| *at <= now)?;
                Some((host.clone(), caller))
            });
            let next = ready.min_by_key(|(_, (_, share, runs))| (share.weighed(*runs), turns.rank(*share)));
            let has_room = runs < limit.runs.min(self.load.runs + MOST_CLAIMED);
            let Some((host, (caller, share, callers_runs))) = next.filter(|_| has_room) else { break };
            let flow = Flow { host, caller: caller.clone() };
            self.unfile(&flow);
            let (busy, gap_ends) =
                self.hosts.get(&flow.host).map_or((0, 0), |host| (host.runs, host.probe_gap_ends));
            let (room, hosts_runs) =
                hosts.entry(flow.host.clone()).or_insert_with(|| (room_of(&flow.host), busy));
            let later = now + LOOK_AGAIN.max((self.slots.len() / LOOKS_PER_MILLISECOND) as Millis);
            match room.availability {
                Availability::BlockedFor(wait) => self.file(flow, later.min(now + millis(wait))),
                _ if *hosts_runs >= if runs < limit.runs / 4 { room.most } else { room.earned } => {
                    self.hosts.entry(flow.host).or_default().blocked.extend([flow.caller])
                }
                _ if runs >= room.total.runs => self.file(flow, later),
                Availability::Probe if now < gap_ends || *hosts_runs > busy => {
                    self.file(flow, gap_ends.max(now + 1))
                }
                availability => {
                    let (bytes, probe) =
                        (room.total.bytes - self.load.bytes, availability == Availability::Probe);
                    let claim = Claim { flow: flow.clone(), most: 0, most_large: 0, bytes, probe };
                    let claim = claims.entry(flow.clone()).or_insert(claim);
                    claim.most += 1;
                    claim.most_large += usize::from(*hosts_runs < room.earned);
                    (runs, *hosts_runs, *callers_runs) = (runs + 1, *hosts_runs + 1, *callers_runs + 1);
                    turns.take(*share);
                    self.file(flow, now);
                }
            }
        }
        claims.into_values().collect()
    }

    pub fn start(&mut self, flow: &Flow, share: Share, bytes: i64) {
        self.load = InFlight { runs: self.load.runs + 1, bytes: self.load.bytes + bytes };
        self.callers.entry(flow.caller.clone()).or_default().runs += 1;
        self.hosts.entry(flow.host.clone()).or_default().runs += 1;
        self.turns.take(share);
    }

    /// Once the claimed runs have started. Each claim comes with when its flow's next delivery falls due.
    pub fn settle(&mut self, claims: Vec<(Claim, Option<Millis>)>, now: Millis) {
        for (Claim { flow, probe, .. }, _) in &claims {
            self.unfile(flow);
            if let Some(host) = self.hosts.get_mut(&flow.host) {
                host.blocked.remove(&flow.caller);
                host.probe_gap_ends = if *probe { now + PROBE_GAP } else { 0 };
            }
        }
        for (Claim { flow, .. }, next) in claims {
            self.unblock(&flow.host, now);
            next.into_iter().for_each(|next| self.file(flow.clone(), next.max(now)));
        }
    }

    pub fn end(&mut self, flow: &Flow, bytes: i64, now: Millis) {
        self.load = InFlight { runs: self.load.runs - 1, bytes: self.load.bytes - bytes };
        self.callers.entry(flow.caller.clone()).and_modify(|caller| caller.runs -= 1);
        self.hosts.entry(flow.host.clone()).and_modify(|host| host.runs -= 1);
        self.unblock(&flow.host, now);
    }

    fn unblock(&mut self, host: &str, now: Millis) {
        let Some(state) = self.hosts.get_mut(host) else { return };
        let blocked = std::mem::take(&mut state.blocked);
        if state.runs == 0 {
            self.hosts.remove(host);
        }
        blocked.into_iter().for_each(|caller| self.file(Flow { host: host.to_owned(), caller }, now));
    }

    fn unfile(&mut self, flow: &Flow) {
        if let Some((slot, caller)) = self.slots.remove(flow).zip(self.callers.get_mut(&flow.caller)) {
            caller.hosts.remove(&slot);
        }
    }
}
