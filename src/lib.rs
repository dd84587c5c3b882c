//! Measure inline against reference queue messages: exact sizes, delay and database load.
//!
//! The library side is the admission function, so that a service's own tests can judge its
//! serialised messages as the `queuelab` command does.

#[doc(hidden)]
pub mod cli;

mod capture;
mod contract;
mod gate;
mod generate;
mod init;
mod input;
mod loopback;
mod queue;
mod report;
mod shadow;
mod shape;
mod size;
mod store;
mod units;
mod verdict;

pub use contract::{Admitted, Code, Contract, Rejection, Schema};
