use anyhow::{Result, bail};

use crate::verdict::Verdict;

#[derive(clap::Args)]
pub struct Args {}

pub fn execute(_args: Args) -> Result<Verdict> {
    bail!("`gate` is not built yet")
}
