//! A committed record of sizes, and growth against it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::Summary;
use crate::input;
use crate::units::{Share, grouped};
use crate::verdict::{Check, Verdict};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    format: u32,
    encoder: Option<String>,
    wrap: Vec<String>,
    sizes: BTreeMap<String, Option<u64>>,
}

impl Baseline {
    pub fn save(summary: &Summary, path: &Path) -> Result<()> {
        let baseline = Self {
            format: FORMAT,
            encoder: summary.encoder.clone(),
            wrap: summary.wrap.clone(),
            sizes: summary.sizes(),
        };
        std::fs::write(path, serde_json::to_string_pretty(&baseline)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn load(path: &Path) -> Result<Self> {
        let text = input::read_text(path)
            .context("no baseline to compare with; write one with --write-baseline")?;
        let baseline: Self = serde_json::from_str(&text).map_err(|error| {
            input::mistake(
                path,
                error.line(),
                "this is not a gate baseline; write one with --write-baseline",
            )
        })?;
        if baseline.format > FORMAT {
            bail!(
                "{} is in format {}, from a newer queuelab; upgrade to read it",
                path.display(),
                baseline.format
            );
        }
        Ok(baseline)
    }

    pub fn check(&self, summary: &Summary, tolerance: Share) -> Check {
        let sizes = summary.sizes();
        let (mut grown, mut unmatched) = (Vec::new(), Vec::new());
        for (name, now) in &sizes {
            match (self.sizes.get(name).copied().flatten(), now) {
                (Some(then), Some(now)) if *now <= then.saturating_add(tolerance.of(then)) => {}
                (Some(then), now) => grown.push(format!(
                    "{name} grew from {} bytes to {}",
                    grouped(then),
                    now.map_or("no bound".into(), grouped)
                )),
                (None, _) => unmatched.push(name.as_str()),
            }
        }
        let (verdict, detail) = if self.wrap != summary.wrap
            || (self.encoder != summary.encoder && grown.is_empty())
        {
            (Verdict::Inconclusive, "the baseline was counted with another encoder or other wrappers; write it again with --write-baseline".into())
        } else if !grown.is_empty() {
            (
                Verdict::Fail,
                format!(
                    "{}, beyond the tolerance of {tolerance}; if that is meant, use --write-baseline",
                    grown.join("; ")
                ),
            )
        } else if !unmatched.is_empty() {
            (
                Verdict::Inconclusive,
                format!(
                    "the baseline has no size for {}; write it again with --write-baseline",
                    unmatched.join(", ")
                ),
            )
        } else {
            (
                Verdict::Pass,
                format!("no size has grown by more than {tolerance} since the baseline"),
            )
        };
        Check::new("growth", verdict, detail)
    }
}
