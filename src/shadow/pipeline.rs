//! Reading on one thread and judging on several, with results in input order and bounded memory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flume::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use super::{Judge, Judged};
use crate::capture::Record;

const BATCH_RECORDS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
const MOST_JUDGES: usize = 4;

type Batch = (Vec<Record>, Sender<Result<Vec<Judged>>>);
type Results = Receiver<Result<Vec<Judged>>>;

pub struct Pipeline {
    intake: Arc<Mutex<Intake>>,
    in_order: Receiver<Option<Results>>,
}

pub enum Step {
    Judged(Vec<Judged>),
    /// Nothing has arrived for a while.
    Idle,
    Ended,
}

/// The batch being filled. Both sides can send it, so that a slow pipe is judged as it comes.
struct Intake {
    records: Vec<Record>,
    bytes: usize,
    work: Sender<Batch>,
    /// `None` marks the end.
    in_order: Sender<Option<Results>>,
}

impl Intake {
    /// False once nobody wants the results.
    fn send(&mut self) -> bool {
        let (result, results) = flume::bounded(1);
        let records = std::mem::replace(&mut self.records, Vec::with_capacity(BATCH_RECORDS));
        self.bytes = 0;
        self.work.send((records, result)).is_ok() && self.in_order.send(Some(results)).is_ok()
    }
}

impl Pipeline {
    pub fn start(
        records: impl Iterator<Item = Result<Record>> + Send + 'static,
        judge: Arc<Judge>,
    ) -> Self {
        let judges =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_JUDGES));
        let (work, batches) = flume::unbounded();
        let (ordered, in_order) = flume::bounded(judges * 2);
        let intake = Arc::new(Mutex::new(Intake {
            records: Vec::new(),
            bytes: 0,
            work,
            in_order: ordered,
        }));
        for _ in 0..judges {
            let (batches, judge) = (batches.clone(), judge.clone());
            std::thread::spawn(move || {
                for (records, result) in batches {
                    let _ = result.send(Ok(records
                        .into_iter()
                        .map(|record| judge.judge(record))
                        .collect()));
                }
            });
        }
        let shared = intake.clone();
        std::thread::spawn(move || read(records, &shared));
        Self { intake, in_order }
    }

    pub fn next(&self, patience: Duration) -> Result<Step> {
        match self.in_order.recv_timeout(patience) {
            Ok(Some(results)) => Ok(Step::Judged(results.recv()??)),
            Ok(None) | Err(RecvTimeoutError::Disconnected) => Ok(Step::Ended),
            Err(RecvTimeoutError::Timeout) => {
                let waiting = self
                    .intake
                    .try_lock()
                    .filter(|intake| !intake.records.is_empty() && intake.in_order.is_empty());
                if waiting.is_some_and(|mut intake| intake.send()) {
                    self.next(patience)
                } else {
                    Ok(Step::Idle)
                }
            }
        }
    }
}

fn read(records: impl Iterator<Item = Result<Record>>, intake: &Mutex<Intake>) {
    let (failure, failed) = flume::bounded(1);
    for record in records {
        let record = match record {
            Ok(record) => record,
            Err(error) => {
                let _ = failure.send(Err(error));
                break;
            }
        };
        let mut intake = intake.lock();
        intake.bytes += record.body.len() + record.inner.as_ref().map_or(0, |inner| inner.len());
        intake.records.push(record);
        if (intake.records.len() == BATCH_RECORDS || intake.bytes >= BATCH_BYTES) && !intake.send()
        {
            return;
        }
    }
    let mut intake = intake.lock();
    intake.send();
    let _ = intake.in_order.send((!failed.is_empty()).then_some(failed));
}
