//! Judging captured traffic against a contract, with nothing sent.

mod groups;
mod judge;
mod pipeline;
mod summary;
mod tally;

pub use groups::Place;
pub use judge::{Judge, Judged, guess_id};
pub use pipeline::{Collector, Pipeline};
pub use summary::{Finding, Part, Rule, Summary};
pub use tally::Tally;
