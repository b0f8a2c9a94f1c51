//! What many worlds come to.

use serde::Serialize;

use super::draw::Family;
use super::score::{Comparison, Overload, Score, median};
use crate::policy::Named;

const WORST_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Summary<'a> {
    /// Worlds in which retryd served fewer callers than a direct call, by more than 2 and 10 points.
    pub behind_by_2: usize,
    pub behind_by_10: usize,
    pub families: Vec<FamilyMeans>,
    pub overloads: Overloads,
    /// Of the worlds with a closed loop: how many there are, and how many kept 95% of a direct call's throughput.
    pub closed_loops: usize,
    pub closed_loops_kept_up: usize,
    pub worst: Vec<&'a Comparison>,
    pub worlds: &'a [Comparison],
}

#[derive(Serialize)]
pub struct FamilyMeans {
    pub family: Family,
    pub worlds: usize,
    pub direct: Score,
    pub retry_loop: Score,
    pub retryd: Score,
}

/// Of the worlds with a lasting overload.
#[derive(Serialize)]
pub struct Overloads {
    pub worlds: usize,
    pub median: Overload,
    /// Worlds with at most 1.3 calls a request, with 90% of the limit used, and with a median wait of 5 s at most.
    pub few_calls: usize,
    pub well_used: usize,
    pub short_wait: usize,
}

impl<'a> Summary<'a> {
    pub fn of(worlds: &'a [Comparison]) -> Self {
        let behind_by = |points: f64| worlds.iter().filter(|world| world.lead() < -points).count();
        let mut worst: Vec<_> = worlds.iter().collect();
        worst.sort_by(|a, b| a.lead().total_cmp(&b.lead()));
        worst.truncate(WORST_SHOWN);
        let closed = worlds.iter().filter(|world| world.family == Family::ClosedLoop);
        Self {
            closed_loops: closed.clone().count(),
            closed_loops_kept_up: closed
                .filter(|world| world.retryd.completed * 100 >= world.direct.completed * 95)
                .count(),
            behind_by_2: behind_by(2.0),
            behind_by_10: behind_by(10.0),
            families: Family::ALL.iter().filter_map(|family| FamilyMeans::of(*family, worlds)).collect(),
            overloads: Overloads::of(&worlds.iter().filter_map(|world| world.overload).collect::<Vec<_>>()),
            worst,
            worlds,
        }
    }
}

impl FamilyMeans {
    fn of(family: Family, worlds: &[Comparison]) -> Option<Self> {
        let members: Vec<_> = worlds.iter().filter(|world| world.family == family).collect();
        let mean = |score: fn(&Comparison) -> Score| {
            let mean = |figure: fn(Score) -> f64| {
                members.iter().map(|world| figure(score(world))).sum::<f64>() / members.len() as f64
            };
            Score {
                served: mean(|score| score.served),
                calls_per_request: mean(|score| score.calls_per_request),
                completed: mean(|score| score.completed as f64).round() as usize,
            }
        };
        (!members.is_empty()).then(|| Self {
            family,
            worlds: members.len(),
            direct: mean(|world| world.direct),
            retry_loop: mean(|world| world.retry_loop),
            retryd: mean(|world| world.retryd),
        })
    }
}

impl Overloads {
    fn of(all: &[Overload]) -> Self {
        let median = |figure: fn(&Overload) -> f64| median(all.iter().map(figure));
        let count = |holds: fn(&&Overload) -> bool| all.iter().filter(holds).count();
        Self {
            worlds: all.len(),
            median: Overload {
                refused: median(|overload| overload.refused),
                calls_per_request: median(|overload| overload.calls_per_request),
                used: median(|overload| overload.used),
                wait_if_served: median(|overload| overload.wait_if_served),
                wait_if_refused: median(|overload| overload.wait_if_refused),
            },
            few_calls: count(|overload| overload.calls_per_request <= 1.3),
            well_used: count(|overload| overload.used >= 90.0),
            short_wait: count(|overload| overload.wait_if_served <= 5.0),
        }
    }
}
