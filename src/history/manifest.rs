//! The first event of a history: what ran, on what, and the rule to judge it by.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::queue::Description;
use crate::scenario::{Decide, Rate, Retention, Stage};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub format: u32,
    pub version: String,
    pub mode: Mode,
    pub title: String,
    pub started: String,
    pub command: String,
    pub machine: String,
    /// The same in all shards of one experiment.
    pub fingerprint: String,
    pub shard: Shard,
    pub seed: u64,
    pub rate: Option<Rate>,
    pub messages: u64,
    pub pairs: u32,
    pub arms: Vec<ArmManifest>,
    pub queue: Description,
    pub database: Option<Description>,
    pub encoder: String,
    pub wrap: Vec<String>,
    pub limit: u64,
    /// The largest message that leaves the headroom.
    pub budget: u64,
    pub rule: Decide,
    pub idempotent: bool,
    /// The scenario asks for an external worker's sends to be compared between arms.
    pub compares_content: bool,
    pub pool: usize,
    pub concurrency: usize,
    pub processes: usize,
    pub visibility_us: u64,
    /// Whether the queue shows deliveries and acknowledgements, and its dead letters.
    pub sees_deliveries: bool,
    pub sees_dead_letters: bool,
    pub retention: Option<Retention>,
    /// Delays and faults added on purpose.
    pub injected: Vec<String>,
    pub notes: Vec<String>,
    pub unknown_keywords: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Compare,
    Calibrate,
    PublishOnly,
    Verify,
    Cutover,
    Sweep,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ArmManifest {
    pub name: String,
    /// What the envelope carries and who stores the content, in a sentence.
    pub design: String,
    /// The command of an external worker.
    pub worker: Option<String>,
    pub has_reference: bool,
    pub stage: Option<Stage>,
}

/// One of several processes that share an experiment's jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    pub const MOST: u32 = 4096;

    pub fn owns(self, job: u64) -> bool {
        job % u64::from(self.count) == u64::from(self.index)
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('/').and_then(|(index, count)| {
            Some(Self {
                index: index.parse().ok()?,
                count: count.parse().ok()?,
            })
        });
        parsed
            .filter(|shard| shard.index < shard.count && shard.count <= Self::MOST)
            .ok_or("write I/N, with I from 0 to N-1 and N at most 4096, such as 0/4")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}
