//! The judgement of one record.

use jsonschema::json::{JsonTextNode, Node};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::capture::{Condition, Record};
use crate::contract::path::{Pointer, child};
use crate::contract::{Code, Contract, Rejection, Schema};
use crate::size::Transport;

pub const TRUNCATED: &str = "TRUNCATED";
pub const UNREADABLE: &str = "UNREADABLE";

pub struct Judge {
    pub contract: Contract,
    /// The contract of `--against`.
    pub old: Option<Contract>,
    pub transport: Transport,
    /// Count bodies as the transport's encoder would write them, not as they are.
    pub re_encode: bool,
    pub id: Option<Pointer>,
}

pub struct Judged<'a> {
    pub record: &'a Record,
    /// After the last wrapper; `None` if unknown.
    pub bytes: Option<u64>,
    pub counted_bytes: u64,
    pub outcome: Outcome,
    /// Under the old contract, where that differs between valid and rejected.
    pub changed_from: Option<Outcome>,
    /// A hash of the job's id.
    pub job: Option<u64>,
}

pub enum Outcome {
    Valid {
        version: Option<i64>,
    },
    Rejected(Box<Rejection>),
    /// The capture holds too little of the body to judge it.
    Unjudged {
        code: &'static str,
        reason: &'static str,
    },
}

impl Judged<'_> {
    /// Empty if the message is valid.
    pub fn code(&self) -> &'static str {
        match &self.outcome {
            Outcome::Valid { .. } => "",
            Outcome::Rejected(rejection) => rejection.code.as_str(),
            Outcome::Unjudged { code, .. } => code,
        }
    }

    pub fn path(&self) -> &str {
        match &self.outcome {
            Outcome::Rejected(rejection) => &rejection.path,
            _ => "",
        }
    }
}

impl Judge {
    pub fn judge<'a>(&self, record: &'a Record) -> Judged<'a> {
        let travelling = record.travelling(&self.transport, self.re_encode);
        let counted_bytes = travelling.as_ref().map_or(0, |known| known.counted_bytes);
        let is_forbidden = travelling
            .as_ref()
            .is_some_and(|known| known.has_forbidden_character);
        let mut job = None;
        let mut under = |contract: &Contract| {
            let unjudged = |code, reason| Outcome::Unjudged { code, reason };
            let checked = match record.condition {
                // A true size settles it, whatever became of the body.
                _ if counted_bytes > contract.limit() => Err(Rejection::too_large()),
                Condition::Truncated => {
                    return unjudged(TRUNCATED, "the dump tool cut the body short");
                }
                Condition::Withheld(reason) | Condition::Unreadable(reason) => {
                    return unjudged(UNREADABLE, reason);
                }
                Condition::Exact | Condition::Rebuilt => {
                    contract.check_and_read(record.message(), counted_bytes, |message| {
                        job = self.job_of(message)
                    })
                }
            };
            match checked {
                Ok(_) if is_forbidden => Outcome::Rejected(Box::new(Rejection::new(
                    Code::ForbiddenCharacter,
                    "a character that the broker refuses",
                ))),
                Ok(version) => Outcome::Valid { version },
                Err(rejection) => Outcome::Rejected(Box::new(rejection)),
            }
        };
        let outcome = under(&self.contract);
        let old = self.old.as_ref().map(under);
        Judged {
            bytes: travelling.map(|known| known.bytes),
            changed_from: old
                .filter(|old| std::mem::discriminant(old) != std::mem::discriminant(&outcome)),
            record,
            counted_bytes,
            outcome,
            job,
        }
    }

    fn job_of(&self, message: JsonTextNode<'_>) -> Option<u64> {
        let id = self.id.as_ref()?.find(message)?;
        id.as_string()
            .map(|text| xxh3_64(text.as_bytes()))
            .or_else(|| {
                id.as_number()
                    .map(|number| xxh3_64(number.to_string().as_bytes()))
            })
    }
}

/// The schema's likeliest id: a name that says so, or else its first required `…_id`.
pub fn guess_id(schema: &Schema) -> Option<Pointer> {
    let document = schema.document();
    let is_declared = |name: &&str| document["properties"].get(name).is_some();
    let mut required = document["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let named = [
        "queuelab_id",
        "job_id",
        "jobId",
        "message_id",
        "messageId",
        "id",
    ]
    .into_iter()
    .find(is_declared);
    let name =
        named.or_else(|| required.find(|name| name.ends_with("_id") || name.ends_with("Id")))?;
    Some(Pointer::new(&child("", name)))
}
