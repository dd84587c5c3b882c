//! What travels beside a body and counts toward the same limit.

use std::str::FromStr;

use super::Limit;
use super::limit::{AttributeRule, varint_len};
use crate::units::grouped;

/// RabbitMQ's default `frame_max`, which all of a message's properties must fit.
const AMQP_FRAME_BYTES: u64 = 131_072;

/// A message attribute or header: `NAME=VALUE` or `NAME:TYPE=VALUE`.
#[derive(Clone, Debug)]
pub struct Attribute {
    name: String,
    data_type: String,
    value: String,
}

impl Attribute {
    /// One that is known only by the length of its value.
    pub fn of_length(name: &str, data_type: &str, length: usize) -> Self {
        Self {
            name: name.into(),
            data_type: data_type.into(),
            value: " ".repeat(length),
        }
    }
}

impl FromStr for Attribute {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (label, value) = text
            .split_once('=')
            .ok_or("write NAME=VALUE, or NAME:TYPE=VALUE")?;
        let is_type = |word: &str| {
            ["String", "Number", "Binary"]
                .iter()
                .any(|known| word.starts_with(known))
        };
        let (name, data_type) = label
            .rsplit_once(':')
            .filter(|(_, word)| is_type(word))
            .unwrap_or((label, "String"));
        Ok(Self {
            name: name.into(),
            data_type: data_type.into(),
            value: value.into(),
        })
    }
}

/// Attributes, and room kept for what tracing adds after the application's own check.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    pub attributes: Vec<Attribute>,
    pub reserved_bytes: u64,
    pub reserved_attributes: usize,
    /// Overrides the broker's own.
    pub max_attributes: Option<usize>,
}

impl Extras {
    /// All that counts toward `limit` besides the body: framing, attributes and the reserve.
    pub fn bytes(&self, limit: Limit) -> u64 {
        limit.framing_bytes() + self.attribute_bytes(limit) + self.reserved_bytes
    }

    /// Those bytes in words, or `None` if there are none.
    pub fn describe(&self, limit: Limit) -> Option<String> {
        let parts = [
            (limit.framing_bytes(), "of framing"),
            (self.attribute_bytes(limit), "of attributes"),
            (self.reserved_bytes, "reserved"),
        ];
        let words: Vec<String> = parts
            .iter()
            .filter(|(bytes, _)| *bytes > 0)
            .map(|(bytes, what)| format!("{} bytes {what}", grouped(*bytes)))
            .collect();
        (!words.is_empty()).then(|| words.join(", "))
    }

    /// Why the broker would refuse these attributes on any body: a code and a sentence for each.
    pub fn faults(&self, limit: Limit) -> Vec<(&'static str, String)> {
        let mut faults = Vec::new();
        let (given, reserved) = (self.counted(limit).count(), self.reserved_attributes);
        let most = self
            .max_attributes
            .or(limit.broker().and_then(|broker| broker.max_attributes));
        if let Some(most) = most.filter(|most| given.saturating_add(reserved) > *most) {
            let problem = format!(
                "{given} attributes and {reserved} reserved are over the limit of {most} attributes"
            );
            faults.push(("TOO_MANY_ATTRIBUTES", problem));
        }
        for (position, attribute) in (1..).zip(&self.attributes) {
            let is_text = !attribute.data_type.starts_with("Binary");
            if is_text
                && limit
                    .forbidden_character(attribute.value.as_bytes())
                    .is_some()
            {
                faults.push((
                    "FORBIDDEN_CHARACTER",
                    format!("attribute {position} holds a character that the broker refuses"),
                ));
            }
        }
        // A table entry has a length byte, a type byte and a four-byte length.
        let table: u64 = self
            .attributes
            .iter()
            .map(|entry| (entry.name.len() + entry.value.len() + 6) as u64)
            .sum();
        if rule(limit) == AttributeRule::AmqpProperties && table > AMQP_FRAME_BYTES {
            let problem = format!(
                "{} bytes of headers are over the frame of {}",
                grouped(table),
                grouped(AMQP_FRAME_BYTES)
            );
            faults.push(("HEADERS_TOO_LARGE", problem));
        }
        faults
    }

    /// SQS carries its own trace header as a system attribute, for free.
    fn counted(&self, limit: Limit) -> impl Iterator<Item = &Attribute> {
        let is_sqs = limit.broker().is_some_and(|broker| broker.name == "sqs");
        self.attributes
            .iter()
            .filter(move |attribute| !(is_sqs && attribute.name == "AWSTraceHeader"))
    }

    fn attribute_bytes(&self, limit: Limit) -> u64 {
        let rule = rule(limit);
        let each = self.counted(limit).map(|attribute| {
            let (name, value) = (attribute.name.len() as u64, attribute.value.len() as u64);
            match rule {
                AttributeRule::NameAndValue => name + value,
                AttributeRule::NameTypeAndValue => name + attribute.data_type.len() as u64 + value,
                AttributeRule::KafkaHeaders => varint_len(name) + name + varint_len(value) + value,
                AttributeRule::NatsHeaders => name + value + ": \r\n".len() as u64,
                AttributeRule::AmqpProperties => 0,
            }
        });
        let has_block = rule == AttributeRule::NatsHeaders && !self.attributes.is_empty();
        each.sum::<u64>()
            + if has_block {
                "NATS/1.0\r\n\r\n".len() as u64
            } else {
                0
            }
    }
}

/// A bare size is counted as SQS counts, which is the dearest of the common rules.
fn rule(limit: Limit) -> AttributeRule {
    limit
        .broker()
        .map_or(AttributeRule::NameTypeAndValue, |broker| broker.attributes)
}
