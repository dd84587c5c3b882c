//! Releasing jobs on time. It has a thread of its own, because an async timer is only good to a
//! millisecond, which is as large as the delays being compared.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{Batch, Pace, Ticket, Work};

const LONGEST_SLEEP: Duration = Duration::from_millis(100);

pub fn release(
    batch: &Arc<Batch>,
    tickets: &flume::WeakSender<Ticket>,
    users: usize,
) -> Option<()> {
    let send = |work| {
        tickets
            .upgrade()?
            .send(Ticket {
                batch: batch.clone(),
                work,
            })
            .ok()
    };
    let Pace::Timed(offset_of) = &batch.pace else {
        sleep_until(batch, batch.start)?;
        return (0..users).try_for_each(|_| send(Work::UntilNoneLeft));
    };
    batch.jobs.iter().try_for_each(|job| {
        let due = batch.start + offset_of(*job);
        send(Work::One {
            job: *job,
            due,
            lag: sleep_until(batch, due)?,
        })
    })
}

/// Gives how late it woke, or `None` if the batch was cancelled.
fn sleep_until(batch: &Batch, due: Instant) -> Option<Duration> {
    while !batch.is_cancelled.load(Ordering::Relaxed) {
        let now = Instant::now();
        if now >= due {
            return Some(now - due);
        }
        std::thread::sleep((due - now).min(LONGEST_SLEEP));
    }
    None
}
