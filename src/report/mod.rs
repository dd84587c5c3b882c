//! Presentation: terminal, HTML, Markdown, CSV and charts.

pub mod chart;
pub mod page;
pub mod text;
