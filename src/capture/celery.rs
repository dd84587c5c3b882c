//! Celery's messages: the body is sized whole, and the task's arguments are judged.

use serde_json::Value;

use super::raw::{Raw, decode_base64};
use super::{Condition, Record, Wrapping};

/// How kombu's envelope starts, as Redis holds it and, in base64, as SQS does.
const ENVELOPE_START: &[u8] = br#"{"body":"#;
const ENCODED_ENVELOPE_START: &[u8] = b"eyJib2R5Ij";

/// Protocol 2's `[args, kwargs, embed]`.
pub fn is_task_body(body: Raw<'_>) -> bool {
    task_parts(body).is_some()
}

fn task_parts(body: Raw<'_>) -> Option<(Raw<'_>, Raw<'_>)> {
    let mut items = body.items();
    let args = items.next().filter(|args| args.is_array())?;
    let kwargs = items.next().filter(|kwargs| kwargs.is_object())?;
    let embed = items.next()?.fields();
    let is_task = embed.has_any(&["callbacks", "errbacks", "chain", "chord"]);
    (is_task && items.next().is_none()).then_some((args, kwargs))
}

/// Makes the arguments the record's message, if it is a Celery task.
pub fn open(record: &mut Record) {
    let message = record.message();
    let arguments = if message.starts_with(b"[") {
        arguments(message)
    } else if message.starts_with(ENVELOPE_START) {
        let envelope = record.inner.as_ref().unwrap_or(&record.body).clone();
        open_envelope(&envelope, record)
    } else if message.starts_with(ENCODED_ENVELOPE_START) {
        decode_base64(message).and_then(|envelope| open_envelope(&envelope, record))
    } else {
        None
    };
    if let Some(arguments) = arguments {
        record.inner = Some(arguments.into());
        record.wrapping = Some(Wrapping::Celery);
    }
}

fn open_envelope(envelope: &[u8], record: &mut Record) -> Option<Vec<u8>> {
    let fields = Raw(envelope).fields();
    let headers = fields.get("headers").fields();
    if !fields.has_all(&["content-type", "properties"]) || !is_json(envelope) {
        return None;
    }
    record.task = Some(headers.get("task").text()?);
    record.id = record.id.take().or_else(|| headers.get("id").text());
    if fields.get("content-type").text()? != "application/json"
        || headers.get("compression").string().is_some()
    {
        let reason = "a Celery task that is compressed, or not serialised as JSON";
        record.condition = Condition::Withheld(reason);
        return None;
    }
    let body = fields.get("body");
    let body = body.base64().or_else(|| body.string().map(Vec::from))?;
    Some(arguments(&body).unwrap_or(body))
}

/// The keyword arguments, or a lone positional object. Other positional arguments have no
/// names, so they go beside the keywords as `args`. A malformed body has no arguments.
fn arguments(body: &[u8]) -> Option<Vec<u8>> {
    let (args, kwargs) = task_parts(Raw(body)).filter(|_| is_json(body))?;
    let has_keywords = kwargs.members().next().is_some();
    let mut positional = args.items();
    let arguments = match (positional.next(), positional.next()) {
        (None, _) => kwargs.0.to_vec(),
        (Some(only), None) if only.is_object() && !has_keywords => only.0.to_vec(),
        _ if has_keywords => [br#"{"args":"#, args.0, b",", &kwargs.0[1..]].concat(),
        _ => [br#"{"args":"#, args.0, b"}"].concat(),
    };
    if memchr::memmem::find(&arguments, br#""__type__""#).is_none() {
        return Some(arguments);
    }
    let mut value = serde_json::from_slice(&arguments).ok()?;
    untag(&mut value);
    serde_json::to_vec(&value).ok()
}

fn is_json(text: &[u8]) -> bool {
    jsonschema::json::JsonText::parse(text).is_ok()
}

/// kombu writes dates, decimals, UUIDs and bytes as `{"__type__", "__value__"}`. A schema
/// describes them as the strings that they stand for.
fn untag(value: &mut Value) {
    match value {
        Value::Object(members) if members.len() == 2 && members.contains_key("__type__") => {
            let tagged = members.get("__value__");
            let hex = tagged.and_then(|tagged| tagged.get("hex")?.as_str());
            if let Some(hex) = hex.filter(|hex| hex.len() == 32 && hex.is_ascii()) {
                let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]);
                *value = groups.join("-").into();
            } else if let Some(text) = tagged.filter(|tagged| tagged.is_string()) {
                *value = text.clone();
            }
        }
        Value::Object(members) => members.values_mut().for_each(untag),
        Value::Array(items) => items.iter_mut().for_each(untag),
        _ => {}
    }
}
