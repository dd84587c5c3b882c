//! Offering jobs on an open-model schedule: a pacer releases them, and goose users publish them.

mod attack;
mod pacer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::Notify;

pub use attack::attack;

/// What a user does with a job.
#[async_trait]
pub trait Producer: Send + Sync {
    async fn offer(&self, job: u64, due: Instant, lag: Duration);
}

pub enum Pace {
    /// Each job's intended time, after the start.
    Timed(Box<dyn Fn(u64) -> Duration + Send + Sync>),
    /// All are due at the start.
    Burst,
    /// Each is due when a user is free for it.
    Unpaced,
}

/// The jobs of one block.
struct Batch {
    producer: Arc<dyn Producer>,
    jobs: Vec<u64>,
    pace: Pace,
    start: Instant,
    /// For unpaced jobs, the next to take.
    next: AtomicUsize,
    left: AtomicUsize,
    done: Notify,
    is_cancelled: AtomicBool,
}

enum Work {
    One {
        job: u64,
        due: Instant,
        lag: Duration,
    },
    UntilNoneLeft,
}

pub struct Ticket {
    batch: Arc<Batch>,
    work: Work,
}

/// The sending end of the users' shared list of tickets. The users stop when it is dropped.
pub struct Users {
    tickets: flume::Sender<Ticket>,
    count: usize,
    ready: Arc<AtomicUsize>,
}

impl Users {
    pub async fn wait_until_ready(&self) {
        while self.ready.load(Ordering::Relaxed) < self.count {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Returns once every job has been offered. Dropping the future cancels the rest.
    pub async fn offer(
        &self,
        producer: Arc<dyn Producer>,
        jobs: Vec<u64>,
        pace: Pace,
        start: Instant,
    ) {
        if jobs.is_empty() {
            return;
        }
        let left = AtomicUsize::new(jobs.len());
        let batch = Arc::new(Batch {
            producer,
            jobs,
            pace,
            start,
            next: AtomicUsize::new(0),
            left,
            done: Notify::new(),
            is_cancelled: AtomicBool::new(false),
        });
        let _cancel = CancelOnDrop(&batch);
        let (paced, tickets, users) = (batch.clone(), self.tickets.downgrade(), self.count);
        std::thread::spawn(move || pacer::release(&paced, &tickets, users));
        batch.done.notified().await;
    }
}

struct CancelOnDrop<'a>(&'a Batch);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_cancelled.store(true, Ordering::Relaxed);
    }
}

impl Ticket {
    async fn serve(self) {
        let batch = &self.batch;
        if let Work::One { job, due, lag } = self.work {
            return batch.offer(job, due, lag).await;
        }
        while let Some(job) = batch.jobs.get(batch.next.fetch_add(1, Ordering::Relaxed)) {
            let due = if matches!(batch.pace, Pace::Burst) {
                batch.start
            } else {
                Instant::now()
            };
            batch.offer(*job, due, Duration::ZERO).await;
        }
    }
}

impl Batch {
    async fn offer(&self, job: u64, due: Instant, lag: Duration) {
        if !self.is_cancelled.load(Ordering::Relaxed) {
            self.producer.offer(job, due, lag).await;
        }
        if self.left.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.done.notify_one();
        }
    }
}
