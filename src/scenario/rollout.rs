//! The parts of a scenario that describe a rollout.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;
use crate::units::Share;

/// What is deployed at one step of a rollout.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub name: String,
    /// The arms that producers send, and the share of each.
    #[schemars(with = "BTreeMap<String, String>")]
    pub send: BTreeMap<String, Share>,
    /// The arms that the consumer's contract accepts.
    pub accept: Vec<String>,
    /// The consumer audits what it would reject, and processes it all the same.
    #[serde(default)]
    pub observe: bool,
    /// A mistake rehearsed on purpose: the stage passes if the consumer rejects messages.
    #[serde(default)]
    pub expect_rejections: bool,
}

/// How long messages and content live in production.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    /// The longest that a message is scheduled ahead.
    pub longest_delay: Span,
    /// The longest that the queue keeps a message once it is due.
    pub queue: Span,
    /// How long a dead letter can wait and still be redriven.
    #[serde(default)]
    pub dead_letters: Span,
    /// How long stored content is kept.
    pub content: Span,
    /// The time by which content must be deleted.
    pub delete_by: Option<Span>,
}
