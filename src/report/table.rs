//! A titled table that can be shown in a terminal, in Markdown or on a page.

use maud::{Markup, html};

use super::{page, text};

pub struct Table {
    title: String,
    /// The first is the header.
    rows: Vec<Vec<String>>,
    /// The columns after these hold numbers.
    left_columns: usize,
}

impl Table {
    /// `None` if there are no rows.
    pub fn new(
        title: &str,
        header: &[&str],
        rows: impl IntoIterator<Item = Vec<String>>,
        left_columns: usize,
    ) -> Option<Self> {
        let rows: Vec<Vec<String>> =
            std::iter::once(header.iter().map(|cell| (*cell).to_owned()).collect())
                .chain(rows)
                .collect();
        (rows.len() > 1).then(|| Self {
            title: title.to_owned(),
            rows,
            left_columns,
        })
    }

    pub fn terminal(&self) -> String {
        format!(
            "\n{}\n{}",
            self.title,
            text::columns(&self.rows, self.left_columns)
        )
    }

    pub fn markdown(&self) -> String {
        format!(
            "\n### {}\n\n{}",
            self.title,
            text::markdown_table(&self.rows, self.left_columns)
        )
    }

    pub fn html(&self) -> Markup {
        html! { h2 { (self.title) } (page::table(&self.rows, self.left_columns)) }
    }
}
