//! The highest rate that each arm holds at each concurrency.

use serde::Serialize;

use super::blocks::{BlockFigures, LONG_BLOCK_S};
use crate::history::{Manifest, Phase};
use crate::units::milliseconds;
use crate::verdict::{Check, Verdict};

const MISSED_SCHEDULE: &str = "the harness missed its schedule";

#[derive(Serialize)]
pub struct Capacity {
    pub arm: String,
    pub concurrency: usize,
    /// The highest rate that met the target, as did every rate below it.
    pub rate: Option<f64>,
    pub p95_ms: Option<f64>,
    pub db_queries_per_second: Option<f64>,
    /// Why the next rate up did not count.
    pub limited_by: &'static str,
}

pub fn capacities(manifest: &Manifest, blocks: &[BlockFigures]) -> Vec<Capacity> {
    let target_ms = manifest
        .rule
        .p95
        .map_or(f64::INFINITY, |target| target.micros() as f64 / 1000.0);
    let shortfall = |block: &BlockFigures| match () {
        () if block.lost > 0 || block.duplicate_sends > 0 => Some("jobs lost or sent twice"),
        () if block.p95_ms.is_none_or(|p95| p95 > target_ms) => Some("p95 over the target"),
        () if block.falls_behind() => Some("delay kept rising"),
        () if block.missed_schedule() => Some(MISSED_SCHEDULE),
        () => None,
    };
    let steps: Vec<&BlockFigures> = blocks
        .iter()
        .filter(|block| block.phase == Phase::Sweep)
        .collect();
    let ladders = steps.chunk_by(|a, b| (a.lane, a.concurrency) == (b.lane, b.concurrency));
    let capacity = |ladder: &[&BlockFigures]| {
        let best = ladder
            .iter()
            .take_while(|block| shortfall(block).is_none())
            .last();
        Capacity {
            arm: ladder[0].arm.clone(),
            concurrency: ladder[0].concurrency,
            rate: best.and_then(|block| block.rate),
            p95_ms: best.and_then(|block| block.p95_ms),
            db_queries_per_second: best
                .and_then(|block| Some(block.db_queries? as f64 / block.span_s)),
            limited_by: ladder
                .iter()
                .find_map(|block| shortfall(block))
                .unwrap_or("no higher rate was tried"),
        }
    };
    ladders.map(capacity).collect()
}

pub fn check(arm: &str, capacities: &[Capacity], blocks: &[&BlockFigures]) -> Check {
    let own = capacities
        .iter()
        .rev()
        .filter(|capacity| capacity.arm == arm);
    let was_late = own
        .clone()
        .any(|capacity| capacity.limited_by == MISSED_SCHEDULE);
    let best = own
        .filter_map(|capacity| Some((capacity.rate?, capacity)))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let is_long = blocks.iter().all(|block| block.span_s >= LONG_BLOCK_S);
    let (verdict, detail) = match best {
        Some((rate, capacity)) => {
            let caveat = if is_long {
                ""
            } else {
                "; steps under 10 s do not show that a rate is held"
            };
            let detail = format!(
                "met the target at {rate} a second with concurrency {}, with p95 {}{caveat}",
                capacity.concurrency,
                milliseconds(capacity.p95_ms)
            );
            (
                if is_long {
                    Verdict::Pass
                } else {
                    Verdict::Inconclusive
                },
                detail,
            )
        }
        None if was_late => (
            Verdict::Inconclusive,
            format!("{MISSED_SCHEDULE} at the lowest rate; use a quieter machine"),
        ),
        None => (
            Verdict::Fail,
            "missed the target at the lowest rate, at every concurrency".into(),
        ),
    };
    Check::new("highest_rate", verdict, detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missed_schedule_is_not_the_arms_failure() {
        for (limited_by, verdict) in [
            (MISSED_SCHEDULE, Verdict::Inconclusive),
            ("p95 over the target", Verdict::Fail),
        ] {
            let capacity = Capacity {
                arm: "inline".into(),
                concurrency: 1,
                rate: None,
                p95_ms: None,
                db_queries_per_second: None,
                limited_by,
            };
            assert_eq!(check("inline", &[capacity], &[]).verdict, verdict);
        }
    }
}
