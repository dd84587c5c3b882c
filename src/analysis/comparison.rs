//! A candidate against the baseline, pair by pair, on the jobs that both admitted.

use std::collections::HashMap;

use serde::Serialize;

use super::blocks::BlockFigures;
use super::stats::{Delays, Estimate};
use super::tally::Tally;
use crate::history::Phase;

#[derive(Serialize)]
pub struct Comparison {
    pub baseline: String,
    pub candidate: String,
    pub metric: &'static str,
    /// Candidate over baseline, and its 95% interval.
    pub ratio: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The median over pairs of the candidate's percentile less the baseline's.
    pub difference_ms: Option<f64>,
    /// Named only if the interval excludes 1.
    pub faster: Option<String>,
    pub pairs: usize,
    /// Pairs without a ratio, because the baseline's percentile fell on an unfinished job.
    pub pairs_without_baseline: usize,
    /// Jobs that only one of the two admitted.
    pub jobs_left_out: u64,
    #[serde(skip)]
    pub ratios: Vec<(u32, f64)>,
}

pub fn compare(tally: &Tally, blocks: &[BlockFigures], lane: usize) -> [Comparison; 2] {
    let of_lane = |lane: usize| {
        blocks
            .iter()
            .filter(move |block| block.lane == lane && block.phase == Phase::Pair && !block.void)
    };
    let baselines: HashMap<u32, u32> = of_lane(0).map(|block| (block.pair, block.block)).collect();
    let mut left_out = 0;
    let pairs = of_lane(lane)
        .filter(|block| baselines.contains_key(&block.pair))
        .map(|block| {
            let both = tally
                .jobs(&tally.blocks[&block.block].block)
                .filter_map(|(number, job)| {
                    let (baseline, candidate) = (tally.arms[0].job(number)?.delay(), job.delay());
                    left_out += u64::from(baseline.is_some() != candidate.is_some());
                    baseline.zip(candidate)
                });
            let (baseline, candidate): (Vec<u64>, Vec<u64>) = both.unzip();
            let [baseline, candidate] =
                [baseline, candidate].map(|delays| delays.into_iter().collect::<Delays>());
            (
                block.pair,
                [50, 95].map(|percent| {
                    baseline
                        .percentile(percent)
                        .zip(candidate.percentile(percent))
                }),
            )
        });
    let pairs: Vec<_> = pairs.collect();
    let name = |lane: usize| tally.manifest.arms[lane].name.clone();
    [(0, "p50"), (1, "p95")].map(|(index, metric)| {
        let measured = pairs
            .iter()
            .filter_map(|(pair, percentiles)| Some((*pair, percentiles[index]?)));
        let usable = measured
            .clone()
            .filter(|(_, (baseline, _))| baseline.is_finite());
        // The clock's resolution keeps a ratio finite.
        let ratios: Vec<(u32, f64)> = usable
            .clone()
            .map(|(pair, (baseline, candidate))| (pair, candidate.max(0.001) / baseline.max(0.001)))
            .collect();
        let estimate = Estimate::of(ratios.iter().map(|(_, ratio)| ratio.ln())).map(f64::exp);
        let faster = estimate.interval().and_then(|(low, high)| {
            (high < 1.0)
                .then(|| name(lane))
                .or((low > 1.0).then(|| name(0)))
        });
        Comparison {
            baseline: name(0),
            candidate: name(lane),
            metric,
            ratio: estimate.median,
            low: estimate.low,
            high: estimate.high,
            difference_ms: Estimate::of(
                usable.map(|(_, (baseline, candidate))| candidate - baseline),
            )
            .median,
            faster,
            pairs: ratios.len(),
            pairs_without_baseline: measured.count() - ratios.len(),
            jobs_left_out: left_out,
            ratios,
        }
    })
}
