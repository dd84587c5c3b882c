//! What a history records. It holds sizes, times and hashes, never bodies.
//!
//! Times are microseconds on one shard's monotonic clock. Every released history must stay
//! readable, so fields and events may be added, with defaults, but never renamed or removed.

use serde::{Deserialize, Serialize};

use super::Manifest;
use crate::scenario::{FaultKind, Rate};
use crate::store::database::ServerCounters;
use crate::store::{AuditRecord, UsageByPurpose};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Manifest(Box<Manifest>),
    Block(Block),
    Offer(Offer),
    Sent(Sent),
    /// A send that matched no job.
    Stray {
        arm: usize,
        at: u64,
    },
    DeadLetter(DeadLetter),
    /// The embedded queue handed a job's message to a worker.
    Delivered {
        arm: usize,
        job: u64,
        at: u64,
    },
    Acked {
        arm: usize,
        job: u64,
        at: u64,
    },
    /// A fault took effect.
    Fault {
        arm: usize,
        job: u64,
        at: u64,
        kind: FaultKind,
    },
    Audit {
        arm: usize,
        block: u32,
        record: AuditRecord,
    },
    /// The rows of the scenario's own audit query, and how many are distinct.
    OwnAudit {
        arm: usize,
        rows: u64,
        distinct: u64,
    },
    /// The database server's count of table scans over one life of the workers.
    TableReads {
        arm: usize,
        block: u32,
        reads: u64,
    },
    BlockEnd(Box<BlockEnd>),
    End(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Warmup,
    Pair,
    Hold,
    /// Only invalid messages, so that database work can be attributed to them.
    Invalid,
    Faults,
    Stage,
    Sweep,
}

/// A stretch of jobs offered to one arm, and then drained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    pub block: u32,
    pub arm: usize,
    pub phase: Phase,
    pub pair: u32,
    pub first_job: u64,
    /// Across all shards.
    pub jobs: u64,
    pub rate: Rate,
    pub concurrency: usize,
    pub at: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    pub block: u32,
    pub arm: usize,
    pub job: u64,
    /// The intended send time.
    pub due: u64,
    /// The pacer's lateness in releasing it.
    pub lag: u32,
    /// From the intended time to the broker's confirmation, if it came.
    #[serde(skip_serializing_if = "is_default")]
    pub published: Option<u64>,
    pub bytes: u64,
    pub content: u64,
    /// Of what the built-in worker should send.
    #[serde(skip_serializing_if = "is_default")]
    pub hash: Option<u64>,
    /// The code with which the producer or the broker refused it.
    #[serde(skip_serializing_if = "is_default")]
    pub rejected: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub by_broker: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub planted: bool,
    /// A captured message that no arm's contract accepts.
    #[serde(skip_serializing_if = "is_default")]
    pub invalid: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub by_reference: bool,
    /// The envelope was found to hold some of the content.
    #[serde(skip_serializing_if = "is_default")]
    pub leaks: bool,
    /// The earlier job whose id it bears.
    #[serde(skip_serializing_if = "is_default")]
    pub repeats: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub fault: Option<FaultKind>,
    /// The job's id and the broker's, kept in `verify` to name offenders.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub message_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sent {
    pub arm: usize,
    pub job: u64,
    pub at: u64,
    /// A hash of the idempotency key. Email has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<u64>,
    /// A hash of the content, where it is compared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hash: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_email: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    pub arm: usize,
    pub job: Option<u64>,
    /// When it was found, which can be a little after it was dead-lettered.
    pub at: u64,
    pub code: String,
    pub receives: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BlockEnd {
    pub block: u32,
    pub at: u64,
    /// Messages still on the queue; `None` if the broker does not say.
    pub backlog: Option<u64>,
    /// It started late or ended late for its fixed slot.
    pub overran: bool,
    pub producer: UsageByPurpose,
    /// `None` for an external worker, which reports nothing.
    pub worker: Option<UsageByPurpose>,
    pub duplicate_claims: Option<u64>,
    pub server: Option<ServerCounters>,
    pub harness_cpu_us: u64,
    /// Why publishing was given up, if it was.
    pub publish_error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct End {
    pub at: u64,
    /// Why the run ended early.
    pub stopped: Option<Stop>,
    pub peak_memory_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Interrupted,
    /// An arm did not drain, and its backlog would have spoilt the blocks after it.
    Backlog(String),
    Worker(String),
    Error(String),
}

impl std::fmt::Display for Stop {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Interrupted => formatter.pad("it was interrupted"),
            Self::Backlog(reason) | Self::Worker(reason) | Self::Error(reason) => {
                formatter.pad(reason)
            }
        }
    }
}
