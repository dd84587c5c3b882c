//! Counts of database work.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Content,
    Ledger,
    Audit,
    /// Requests to object storage, which are not the database's load.
    Objects,
}

/// Bytes are those of the values bound and returned, not of the protocol or of pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub queries: u64,
    pub rows: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub busy_us: u64,
    pub pool_wait_us: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.queries = self.queries.saturating_add(other.queries);
        self.rows = self.rows.saturating_add(other.rows);
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
        self.busy_us = self.busy_us.saturating_add(other.busy_us);
        self.pool_wait_us = self.pool_wait_us.saturating_add(other.pool_wait_us);
    }
}

pub type UsageByPurpose = std::collections::BTreeMap<Purpose, Usage>;

pub fn add_usage(total: &mut UsageByPurpose, more: &UsageByPurpose) {
    more.iter()
        .for_each(|(purpose, usage)| *total.entry(*purpose).or_default() += *usage);
}
