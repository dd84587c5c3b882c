//! A capture that arrives as HTTP requests, mirrored by a proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, StatusCode};

use super::buffer::{Frame, Piece};
use super::dumps::Decoder;
use super::{Format, MAX_RECORD_BYTES, Options, Record, Skipped, Source, unwrap};
use crate::loopback::{Reply, Server, json_reply};

/// Past this much waiting to be judged, bodies are dropped, so that no reply ever waits.
const MOST_WAITING_BYTES: usize = 64 << 20;
const FELL_BEHIND: &str = "requests came faster than they could be judged";

/// The bodies of the requests, numbered as if they were lines. It never ends.
pub struct Listener {
    server: Server,
    pieces: flume::Receiver<Piece>,
    waiting_bytes: Arc<AtomicUsize>,
    source: Arc<Source>,
    decoder: Option<Decoder>,
    options: Options,
    skipped: Skipped,
    requests: u64,
}

impl Listener {
    pub fn start(address: SocketAddr, options: &Options) -> Result<Self> {
        let (sender, pieces) = flume::unbounded();
        let waiting_bytes = Arc::new(AtomicUsize::new(0));
        let waiting = waiting_bytes.clone();
        let server = Server::http_at(address, "listener", move |request| {
            take(request, sender.clone(), waiting.clone())
        })?;
        let skipped = Skipped::default();
        Ok(Self {
            source: Arc::new(Source {
                name: format!("http://{}", server.address),
                index: 0,
                format: Format::Http,
            }),
            decoder: options
                .body
                .is_some()
                .then(|| Decoder::new(Format::Pointer, options, skipped.clone())),
            options: options.clone(),
            server,
            pieces,
            waiting_bytes,
            skipped,
            requests: 0,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub fn skipped(&self) -> Skipped {
        self.skipped.clone()
    }
}

impl Iterator for Listener {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        loop {
            let piece = self.pieces.recv().ok()?;
            if let Piece::Whole(body) = &piece {
                self.waiting_bytes.fetch_sub(body.len(), Ordering::Relaxed);
                if body.is_empty() {
                    self.skipped.add("requests with no body");
                    continue;
                }
            }
            self.requests += 1;
            let frame = Frame {
                line: self.requests,
                piece,
            };
            let record = match &mut self.decoder {
                Some(decoder) => {
                    decoder.decode(&self.source, frame);
                    decoder.pop()
                }
                None => Some(Record::framed(&self.source, frame)),
            };
            if let Some(mut record) = record
                && unwrap(&mut record, &self.options, &self.skipped)
            {
                return Some(Ok(record));
            }
        }
    }
}

async fn take(
    request: Request<Incoming>,
    pieces: flume::Sender<Piece>,
    waiting_bytes: Arc<AtomicUsize>,
) -> Reply {
    let piece = match read(request.into_body()).await {
        Piece::Whole(_) if waiting_bytes.load(Ordering::Relaxed) > MOST_WAITING_BYTES => {
            Piece::Lost(FELL_BEHIND)
        }
        Piece::Whole(body) => {
            waiting_bytes.fetch_add(body.len(), Ordering::Relaxed);
            Piece::Whole(body)
        }
        other => other,
    };
    let _ = pieces.send(piece);
    json_reply(StatusCode::OK, "{}")
}

async fn read(mut incoming: Incoming) -> Piece {
    let (mut body, mut bytes) = (Vec::new(), 0);
    while let Some(frame) = incoming.frame().await {
        let Ok(frame) = frame else {
            return Piece::Lost("the request ended before its body did");
        };
        let data = frame.into_data().unwrap_or_default();
        bytes += data.len();
        if bytes <= MAX_RECORD_BYTES {
            body.extend_from_slice(&data);
        }
    }
    if bytes > MAX_RECORD_BYTES {
        Piece::TooLong(bytes as u64)
    } else {
        Piece::Whole(body.into())
    }
}
