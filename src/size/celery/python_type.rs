//! Python objects that kombu sends as `{"__type__": ..., "__value__": ...}`.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PythonType {
    Uuid,
    DateTime,
    Date,
    Time,
    Decimal,
}

impl PythonType {
    /// What kombu sends for the object that `text` stands for.
    pub fn tagged(self, text: &str) -> Value {
        let (tag, value) = match self {
            Self::Uuid => (
                "uuid",
                json!({"hex": text.replace('-', "").to_ascii_lowercase()}),
            ),
            Self::DateTime => ("datetime", isoformat(text).into()),
            Self::Date => ("date", text.into()),
            Self::Time => ("time", isoformat(text).into()),
            Self::Decimal => ("decimal", text.into()),
        };
        json!({"__type__": tag, "__value__": value})
    }

    /// The text whose tagged form is largest, for the types of fixed shape.
    pub fn longest_text(self) -> Option<&'static str> {
        match self {
            Self::Uuid => Some("00000000-0000-0000-0000-000000000000"),
            Self::DateTime => Some("2026-12-28T23:59:59.999999+05:30"),
            Self::Date => Some("2026-12-28"),
            Self::Time => Some("23:59:59.999999+05:30"),
            Self::Decimal => None,
        }
    }

    /// Python's `repr` of the object, if `value` is a tagged form.
    pub(super) fn render(value: &Value) -> Option<String> {
        let members = value.as_object().filter(|members| members.len() == 2)?;
        let (tag, inner) = (
            members.get("__type__")?.as_str()?,
            members.get("__value__")?,
        );
        if tag == "uuid" {
            let hex = inner["hex"].as_str()?;
            let groups = [
                hex.get(..8)?,
                hex.get(8..12)?,
                hex.get(12..16)?,
                hex.get(16..20)?,
                hex.get(20..)?,
            ];
            return Some(format!("UUID('{}')", groups.join("-")));
        }
        let text = inner.as_str()?;
        match tag {
            "decimal" => Some(format!("Decimal('{text}')")),
            "date" => Some(format!(
                "datetime.date({})",
                date_arguments(text.parse().ok()?)
            )),
            "time" => Some(format!(
                "datetime.time({})",
                moment(&format!("2000-01-01T{text}"))?.1
            )),
            "datetime" => {
                moment(text).map(|(date, time)| format!("datetime.datetime({date}, {time})"))
            }
            _ => None,
        }
    }
}

/// Python writes six fractional digits or none, and `+00:00` for `Z`.
fn isoformat(text: &str) -> String {
    let text = text.replace(['Z', 'z'], "+00:00");
    let Some((whole, rest)) = text.split_once('.') else {
        return text;
    };
    let (fraction, offset) = rest.split_at(
        rest.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(rest.len()),
    );
    match format!("{fraction:0<6.6}").as_str() {
        "000000" => format!("{whole}{offset}"),
        microseconds => format!("{whole}.{microseconds}{offset}"),
    }
}

/// The constructor's arguments for the date, and for the time with its zone.
fn moment(text: &str) -> Option<(String, String)> {
    let (local, zone) = match DateTime::parse_from_rfc3339(text) {
        Ok(zoned) => (
            zoned.naive_local(),
            zone_argument(zoned.offset().local_minus_utc()),
        ),
        Err(_) => (text.parse::<NaiveDateTime>().ok()?, String::new()),
    };
    Some((
        date_arguments(local.date()),
        time_arguments(local.time()) + &zone,
    ))
}

fn date_arguments(date: NaiveDate) -> String {
    format!("{}, {}, {}", date.year(), date.month(), date.day())
}

fn time_arguments(time: NaiveTime) -> String {
    let start = format!("{}, {}", time.hour(), time.minute());
    match (time.second(), time.nanosecond() / 1000) {
        (0, 0) => start,
        (second, 0) => format!("{start}, {second}"),
        (second, microsecond) => format!("{start}, {second}, {microsecond}"),
    }
}

fn zone_argument(offset_seconds: i32) -> String {
    let delta = match offset_seconds {
        0 => return ", tzinfo=datetime.timezone.utc".into(),
        1.. => format!("seconds={offset_seconds}"),
        _ => format!("days=-1, seconds={}", 86_400 + offset_seconds),
    };
    format!(", tzinfo=datetime.timezone(datetime.timedelta({delta}))")
}
