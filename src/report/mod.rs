//! Presentation: terminal, HTML, Markdown, CSV and charts.

pub mod chart;
pub mod checks;
pub mod gate;
pub mod page;
pub mod run;
pub mod shadow;
pub mod size;
pub mod table;
pub mod text;

use std::path::Path;

use anyhow::{Context, Result};

pub fn save(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    std::fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
