//! A range of numbers, and values in it.

use rand::{Rng, RngExt};
use serde_json::Value;

/// Integers beyond this lose digits in JavaScript.
const SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

/// Doubles whose shortest spelling is as long as any, in plain and in exponent form.
const LONG_DOUBLES: [f64; 4] = [
    1.234_567_890_123_456_7e-6,
    1.234_567_890_123_456_7e-300,
    1.234_567_890_123_456_7e300,
    1.234_567_890_123_456_7e20,
];

#[derive(Clone, Debug, Default)]
pub struct Number {
    pub is_integer: bool,
    /// Each end, and whether it is excluded.
    pub low: Option<(f64, bool)>,
    pub high: Option<(f64, bool)>,
    pub step: Option<f64>,
}

impl Number {
    pub fn holds(&self, value: f64) -> bool {
        self.low.is_none_or(|(low, open)| value > low || (!open && value == low))
            && self.high.is_none_or(|(high, open)| value < high || (!open && value == high))
            && (!self.is_integer || value.fract() == 0.0)
            // Exact division, as Ajv and Python test it.
            && self.step.is_none_or(|step| (value / step).fract() == 0.0)
    }

    /// Values at least as long, under any encoder, as every value in the range.
    pub fn widest(&self) -> Vec<Value> {
        let is_negative = self.low.is_none_or(|(low, _)| low < 0.0);
        if self.is_integer {
            let low = self
                .low
                .map_or(i64::MIN.into(), |(low, _)| spelled(low.ceil()));
            let high = self
                .high
                .map_or(i64::MAX.into(), |(high, _)| spelled(high.floor()));
            return vec![low, high];
        }
        let sign = if is_negative { -1.0 } else { 1.0 };
        LONG_DOUBLES
            .iter()
            .map(|double| Value::from(sign * double))
            .collect()
    }

    /// Long values that the range really holds.
    pub fn long_values(&self) -> Vec<Value> {
        let (low, high) = self.ends(SAFE_INTEGER);
        let inside = [low, low + 1.0, high, high - 1.0, low + (high - low) / 7.0];
        let inside = inside
            .into_iter()
            .filter_map(|near| self.nearest(near))
            .map(spelled);
        let mut values = self.widest();
        values.retain(|value| self.step.is_none() && value.as_f64().is_some_and(|v| self.holds(v)));
        values.extend(inside);
        values
    }

    pub fn smallest(&self) -> Option<Value> {
        let (low, high) = self.ends(1.0);
        self.nearest(0f64.max(low).min(high)).map(spelled)
    }

    pub fn typical(&self, rng: &mut impl Rng) -> Option<Value> {
        let (low, high) = self.ends(1000.0);
        let low = if low < 0.0 && high > 0.0 { 0.0 } else { low };
        let near = low + (high - low).min(1000.0) * rng.random::<f64>().powi(2);
        let near = (near * 100.0).round() / 100.0;
        self.nearest(near).map(spelled).or_else(|| self.smallest())
    }

    /// The ends, with a missing one set `span` away.
    fn ends(&self, span: f64) -> (f64, f64) {
        match (self.low, self.high) {
            (Some((low, _)), Some((high, _))) => (low, high),
            (Some((low, _)), None) => (low, low.max(0.0) + span),
            (None, Some((high, _))) => (high.min(0.0) - span, high),
            (None, None) => (-span, span),
        }
    }

    fn nearest(&self, near: f64) -> Option<f64> {
        let (low, high) = self.ends(2.0);
        let step = self.step.or(self.is_integer.then_some(1.0));
        let Some(step) = step else {
            return [near, near + 1.0, near - 1.0, low / 2.0 + high / 2.0]
                .into_iter()
                .find(|value| self.holds(*value));
        };
        let middle = (near / step).round();
        let multiples = (0..200).flat_map(|offset| [offset, -offset]);
        multiples
            .map(|offset| (middle + f64::from(offset)) * step)
            .chain([near.round(), 0.0])
            .find(|value| value.is_finite() && self.holds(*value))
    }
}

/// A whole number is written as an integer, as producers write it.
fn spelled(value: f64) -> Value {
    if value.fract() != 0.0 || value.abs() > 2f64.powi(64) {
        value.into()
    } else if value >= 0.0 {
        (value as u64).into()
    } else {
        (value as i64).into()
    }
}
