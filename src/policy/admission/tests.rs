//! Seeded property tests of admission, with no engine around it.

use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::breaker::{BreakerSettings, CircuitState};
use super::budget::Budget;
use super::*;
use crate::policy::identity::Identity;
use crate::policy::properties::millis;
use crate::policy::{MOST_SCOPES, seconds};

const BUDGET: BudgetSettings = BudgetSettings { enabled: true, ratio: 0.3, burst: None };

fn host(failures: Option<u32>, rate: Option<Rate>, now: Instant) -> Admission {
    let mut host = Admission::new(BreakerSettings {
        enabled: true,
        failures,
        failure_rate: None,
        hold: seconds(5.0),
        probe_interval: seconds(0.5),
        max_probe_interval: seconds(30.0),
    });
    let rates = Vec::from_iter(rate.map(|rate| RateLimit { id: 1, rate, per: 0, is_per_key: false }));
    let limits =
        Limits { concurrency: 1000, reserve: Reserve { share: 0.0, is_whole: false }, waiting: 1000, rates };
    host.lanes.push(Lane::new(0, &limits, BUDGET, now));
    host
}

fn ticket(scope: Scope, fingerprint: u64, now: Instant) -> Ticket {
    Ticket {
        identity: Identity { tenant: scope.id, key: scope.id, endpoint: 1, fingerprint },
        scope: Some(scope),
        timeout: seconds(1.0),
        ..Ticket::new(now, now + seconds(20.0))
    }
}

fn guessed(id: u64) -> Scope {
    Scope { id, is_stated: false }
}

fn grant(host: &mut Admission, ticket: &Ticket, now: Instant) -> Option<Grant> {
    if let Decision::Go(grant) = host.admit(0, ticket, |_| false, now) { Some(grant) } else { None }
}

fn end(host: &mut Admission, grant: &Grant, report: CallReport, now: Instant) {
    host.settle(grant, report, grant.charges.at, now);
    host.release(grant, &Actual::Unknown, || now);
}

fn throttled(wait: Option<Duration>) -> CallReport {
    CallReport::Throttled { wait, recheck: Some(seconds(0.5)), is_quota: false }
}

proptest! {
    #![proptest_config(crate::policy::properties::seeded())]

    #[test]
    fn no_guess_costs_a_request_its_first_attempt(
        is_stated: bool,
        steps in prop::collection::vec((millis(100), 0_usize..4, 0_usize..3), 0..400),
    ) {
        let reports = [CallReport::Success, throttled(None), throttled(None), CallReport::Failed { overloaded: true, wait: None }];
        let (mut now, mut in_flight, mut failures_in_a_row) = (Instant::now(), Vec::new(), 0);
        let mut host = host(None, None, now);
        for (number, (gap, report, ends)) in (1..).zip(steps) {
            now += gap;
            let ticket = ticket(Scope { id: 7, is_stated }, 100 + number, now);
            loop {
                match host.admit(0, &ticket, |_| false, now) {
                    Decision::Go(grant) => break in_flight.push(grant),
                    Decision::Wait(wait) => {
                        prop_assert!(wait.obstacle.basis == Basis::Fact || wait.until <= ticket.hold_until);
                        now = wait.obstacle.look_again.map_or(wait.until, |at| at.min(wait.until));
                    }
                    Decision::Refuse(denial) => {
                        prop_assert!(failures_in_a_row + in_flight.len() >= 10, "{denial:?}");
                        break;
                    }
                }
            }
            for grant in in_flight.drain(..ends.min(in_flight.len())).collect::<Vec<_>>() {
                failures_in_a_row = if report == 0 { 0 } else { failures_in_a_row + 1 };
                end(&mut host, &grant, reports[report], now);
            }
        }
    }

    #[test]
    fn futile_retries_stay_within_the_budget(
        ratio in 0.0..1.0,
        burst in 0_u32..50,
        is_probe: bool,
        steps in prop::collection::vec((millis(50), 0..4), 0..300),
    ) {
        let start = Instant::now();
        let mut budget = Budget::for_failures(BudgetSettings { enabled: true, ratio, burst: Some(burst) }, start);
        let (mut now, mut retries) = (start, 0);
        for (gap, wanted) in &steps {
            now += *gap;
            budget.earn(&ticket(guessed(1), 1, now), 0, now);
            for _ in 0..*wanted {
                if budget.lacks_credit_until(is_probe.then_some(now), now).is_none() {
                    budget.spend(now);
                    retries += 1;
                }
            }
        }
        let debt = if is_probe { f64::from(burst) / 2.0 } else { 0.0 };
        let earned = f64::from(burst) + debt + ratio * steps.len() as f64 + (now - start).as_secs_f64();
        prop_assert!(f64::from(retries) <= earned);
    }

    #[test]
    fn a_circuit_closes_again_after_any_history(
        failures in proptest::option::of(1_u32..5),
        steps in prop::collection::vec((millis(700), 1_u64..5, 0_usize..40, any::<bool>()), 0..200),
    ) {
        let reports = [CallReport::Answered, CallReport::Abandoned, CallReport::Nothing];
        let (mut now, mut in_flight) = (Instant::now(), Vec::new());
        let mut host = host(failures, None, now);
        for (gap, request, report, answers) in steps {
            now += gap;
            in_flight.extend(grant(&mut host, &ticket(guessed(9), request, now), now));
            // Some results never come.
            if answers && let Some(grant) = in_flight.pop() {
                end(&mut host, &grant, reports.get(report).copied().unwrap_or(CallReport::Failed { overloaded: false, wait: None }), now);
            }
        }
        for _ in 0..70 {
            now += seconds(1.0);
            grant(&mut host, &ticket(guessed(9), 1, now), now).inspect(|grant| end(&mut host, grant, CallReport::Success, now));
        }
        prop_assert_eq!(host.circuit.state(now), CircuitState::Closed);
    }

    #[test]
    fn no_copy_of_a_throttled_request_goes_before_its_time(
        is_stated: bool,
        steps in prop::collection::vec((millis(400), 0_u64..6, proptest::option::of(millis(5_000))), 1..200),
    ) {
        let mut now = Instant::now();
        let (mut host, mut not_before, mut calls) = (host(None, None, now), [now; 6], 0);
        for (gap, request, wait) in steps {
            now += gap;
            // It has waited out every guess.
            let copy = Ticket { hold_until: now, ..ticket(Scope { id: 10 + request % 2, is_stated }, 100 + request, now) };
            let Some(own) = grant(&mut host, &copy, now) else { continue };
            prop_assert!(now >= not_before[request as usize]);
            end(&mut host, &own, wait.map_or(CallReport::Success, |_| throttled(wait)), now);
            (not_before[request as usize], calls) = (now + wait.unwrap_or_default(), calls + 1);
            let other_tenant = grant(&mut host, &ticket(Scope { id: 20, is_stated }, 200, now), now);
            prop_assert!(other_tenant.inspect(|other| host.release(other, &Actual::Unknown, || now)).is_some());
        }
        prop_assert!(calls > 0);
    }

    #[test]
    fn a_rate_limit_holds_over_every_stretch_in_any_unit(
        per_second in 5.0..500.0,
        burst in 5_u32..50,
        steps in prop::collection::vec((millis(30), 1_u8..=5), 0..200),
    ) {
        let (mut now, mut sends) = (Instant::now(), Vec::new());
        let rate = Rate { amount: per_second, period: seconds(1.0), unit: "tokens", burst: Some(burst.into()) };
        let mut host = host(None, Some(rate), now);
        for (gap, tokens) in steps {
            now += gap;
            let ticket = Ticket { spending: Some(Spending { costs: vec![Cost::exactly("tokens", tokens.into())], ..Spending::default() }.into()), ..ticket(guessed(1), 1, now) };
            while let Some(grant) = grant(&mut host, &ticket, now) {
                end(&mut host, &grant, CallReport::Success, now);
                sends.push((now, f64::from(tokens)));
            }
        }
        for (first, (start, _)) in sends.iter().enumerate() {
            let allowed = f64::from(burst) + per_second * ((now - *start).as_secs_f64() + 0.003);
            prop_assert!(sends[first..].iter().map(|(_, tokens)| tokens).sum::<f64>() <= allowed);
        }
    }
}

#[test]
fn a_full_table_of_pauses_widens_and_forgets_nothing() {
    for is_stated in [false, true] {
        let now = Instant::now();
        let (mut host, until) = (host(None, None, now), now + seconds(60.0));
        let requests = || (1..=230_000).map(|id| (Scope { id, is_stated }, id << 20));
        for (scope, fingerprint) in requests() {
            host.lanes[0].scopes.name_wait(scope, (fingerprint, Priority::Interactive), until, None, now);
        }
        let scopes = &host.lanes[0].scopes;
        assert!(scopes.named_waits.entries() + scopes.throttles.len() <= 220_000);
        assert!(
            requests().all(|(scope, request)| grant(&mut host, &ticket(scope, request, now), now).is_none())
        );
    }
}

#[test]
fn a_flood_of_scopes_fills_bounded_tables() {
    let now = Instant::now();
    let mut host = host(None, None, now);
    let allowance = Allowance::window(0, 0.0, None, Some(seconds(5.0)));
    for id in 1..=3 * MOST_SCOPES as u64 {
        let grant = grant(&mut host, &ticket(guessed(id), id << 20, now), now).unwrap();
        host.announce(&grant, &[allowance], now, now);
        end(&mut host, &grant, throttled(None), now);
    }
    let scopes = &host.lanes[0].scopes;
    assert_eq!([scopes.announcements.entries(), scopes.throttles.len()], [MOST_SCOPES; 2]);
}
