//! The tables that a reference points into.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::database::{Answer, Statement};
use super::{Purpose, Store, statement};

const TABLES: &str = "
    CREATE TABLE content (ref TEXT PRIMARY KEY, body TEXT NOT NULL, attachment TEXT);
    CREATE TABLE template (body TEXT NOT NULL);
    CREATE TABLE preferences (user_id TEXT PRIMARY KEY, body TEXT NOT NULL);";
const PUT: &str =
    "INSERT INTO content (ref, body, attachment) VALUES ($1, $2, $3) ON CONFLICT (ref) DO NOTHING";
/// Keeps one transaction's memory and log small.
const ROWS_PER_TRANSACTION: usize = 200;

/// A job's heavy data.
#[derive(Clone, Debug)]
pub struct Content {
    pub body: Arc<str>,
    /// In base64.
    pub attachment: Option<Arc<str>>,
}

pub struct Lookup<'a> {
    pub reference: &'a str,
    pub with_template: bool,
    pub user: Option<&'a str>,
}

pub struct Loaded {
    pub content: Content,
    pub template: Option<Arc<str>>,
    /// A JSON object.
    pub preferences: Option<Arc<str>>,
}

impl Store {
    pub(super) async fn set_up_content(
        &self,
        template: Option<&str>,
        preferences: &[(String, String)],
    ) -> Result<()> {
        self.database.script(TABLES).await?;
        let template = template
            .map(|body| statement("INSERT INTO template (body) VALUES ($1)", [body.into()]));
        let preferences = preferences.iter().map(|(user, body)| {
            statement(
                "INSERT INTO preferences (user_id, body) VALUES ($1, $2)",
                [user.as_str().into(), body.as_str().into()],
            )
        });
        self.unmetered(template.into_iter().chain(preferences).collect())
            .await?;
        Ok(())
    }

    /// The producer's write of a claim check.
    pub async fn put(&self, reference: &str, content: &Content) -> Result<()> {
        self.metered(vec![(Purpose::Content, put(reference, content))], false)
            .await?;
        Ok(())
    }

    /// Stores content before the clock starts.
    pub async fn put_in_advance(&self, rows: &[(String, Content)]) -> Result<()> {
        for rows in rows.chunks(ROWS_PER_TRANSACTION) {
            self.unmetered(
                rows.iter()
                    .map(|(reference, content)| put(reference, content))
                    .collect(),
            )
            .await?;
        }
        Ok(())
    }

    /// Everything that rendering one job needs; `None` if the reference has no content.
    pub async fn load(&self, lookup: Lookup<'_>) -> Result<Option<Loaded>> {
        let reads = [
            Some(statement(
                "SELECT body, attachment FROM content WHERE ref = $1",
                [lookup.reference.into()],
            )),
            lookup
                .with_template
                .then(|| statement("SELECT body FROM template", [])),
            lookup.user.map(|user| {
                statement(
                    "SELECT body FROM preferences WHERE user_id = $1",
                    [user.into()],
                )
            }),
        ];
        let answers = self
            .metered(
                reads
                    .into_iter()
                    .flatten()
                    .map(|read| (Purpose::Content, read))
                    .collect(),
                false,
            )
            .await?;
        let text =
            |answer: Option<&Answer>, column: usize| answer?.rows.first()?.get(column)?.text();
        Ok(text(answers.first(), 0).map(|body| Loaded {
            content: Content {
                body,
                attachment: text(answers.first(), 1),
            },
            template: text(answers.get(1).filter(|_| lookup.with_template), 0),
            preferences: text(answers.last().filter(|_| lookup.user.is_some()), 0),
        }))
    }

    pub async fn delete_content(&self, reference: &str) -> Result<()> {
        self.unmetered(vec![statement(
            "DELETE FROM content WHERE ref = $1",
            [reference.into()],
        )])
        .await?;
        Ok(())
    }

    /// Empties the table between blocks, so that disk use does not grow with the run.
    pub async fn clear_content(&self) -> Result<()> {
        self.unmetered(vec![statement("DELETE FROM content", [])])
            .await?;
        Ok(())
    }

    /// Makes every client's content reads fail for a while.
    pub async fn take_content_offline(&self, duration: Duration) -> Result<()> {
        self.database
            .script("ALTER TABLE content RENAME TO content_offline")
            .await?;
        tokio::time::sleep(duration).await;
        self.database
            .script("ALTER TABLE content_offline RENAME TO content")
            .await
    }
}

fn put(reference: &str, content: &Content) -> Statement {
    statement(
        PUT,
        [
            reference.into(),
            content.body.clone().into(),
            content.attachment.clone().into(),
        ],
    )
}
