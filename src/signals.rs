//! The signals that ask a command to stop and report.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Listens from now on, so that a signal during setup is not missed.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let [mut interrupt, mut terminate, mut hangup] = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    ];
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

/// The same for code with no runtime: the channel gets a message.
pub fn interruptions() -> Result<flume::Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let interrupted = runtime.block_on(async { interruption().map(Box::pin) })?;
    let (sender, receiver) = flume::bounded(1);
    std::thread::spawn(move || {
        runtime.block_on(interrupted);
        sender.send(())
    });
    Ok(receiver)
}
