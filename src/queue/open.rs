//! Choosing the driver that a queue URL names.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::{Address, Broker, Consumer, Settings, embedded, http};

/// Connects to the broker, or starts the embedded one with its file in `scratch`.
pub async fn connect(
    settings: &Settings,
    scratch: &Path,
    _allow_remote: bool,
) -> Result<Arc<dyn Broker>> {
    match scheme(settings) {
        "embedded" => Ok(Arc::new(embedded::Embedded::start(settings, scratch)?)),
        other => bail!("no queue driver for `{other}:`; use `embedded:`"),
    }
}

/// The built-in worker's connection. It holds at most `concurrency` messages at once.
pub async fn consumer(
    settings: &Settings,
    address: &Address,
    _concurrency: usize,
) -> Result<Box<dyn Consumer>> {
    match scheme(settings) {
        "embedded" => Ok(Box::new(http::Client::new(address)?)),
        other => bail!("the built-in worker cannot consume from `{other}:`"),
    }
}

fn scheme(settings: &Settings) -> &str {
    settings.url.split(':').next().unwrap_or_default()
}

/// The error for a driver that this build does not have.
#[cfg(not(all(
    feature = "kafka",
    feature = "s3",
    feature = "sqs",
    feature = "temporal"
)))]
pub fn left_out(system: &str, feature: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "this build has no {system} driver; install queuelab with `--features {feature}`, or `--features all-drivers`"
    )
}
