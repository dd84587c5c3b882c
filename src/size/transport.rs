//! Everything between a message's value and the broker's limit.

use std::fmt;

use super::{Encoder, Extras, Limit, Weights, Wrappers};

#[derive(Clone, Debug, Default)]
pub struct Transport {
    pub encoder: Encoder,
    pub wrappers: Wrappers,
    pub limit: Limit,
    pub extras: Extras,
}

impl Transport {
    pub fn weights(&self) -> Weights {
        Weights::new(self.encoder, &self.wrappers)
    }

    /// The size of an encoded message after the last wrapper.
    pub fn wrapped_bytes(&self, body: &[u8]) -> u64 {
        self.wrappers.wrap(body, self.encoder).len() as u64
    }

    /// What counts toward the limit besides the wrapped message.
    pub fn overhead(&self) -> u64 {
        self.extras.bytes(self.limit)
    }

    /// The largest wrapped message that fits.
    pub fn room(&self) -> u64 {
        self.limit.bytes().saturating_sub(self.overhead())
    }

    pub fn with_encoder(&self, encoder: Encoder) -> Self {
        Self {
            encoder,
            ..self.clone()
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "wrappers: {}; limit: {}",
            self.wrappers, self.limit
        )?;
        self.extras.describe(self.limit).map_or(Ok(()), |extras| {
            write!(formatter, "; beside the body: {extras}")
        })
    }
}
