//! The sink's HTTP side: a POST on any path.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::{Method, Request, StatusCode};

use super::{LARGEST_SEND, Send};
use crate::loopback::{Reply, json_reply, read_body};
use crate::rig::Station;

pub async fn answer(station: Arc<Station>, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    if head.method != Method::POST {
        return json_reply(
            StatusCode::METHOD_NOT_ALLOWED,
            r#"{"error":"a send is a POST"}"#,
        );
    }
    let Some(mut body) = read_body(body, LARGEST_SEND).await else {
        return json_reply(
            StatusCode::BAD_REQUEST,
            r#"{"error":"the body is cut off, or over 256 MiB"}"#,
        );
    };
    let at = station.recorder.now();
    let header = |name: &str| head.headers.get(name).map(|value| value.as_bytes());
    if header(CONTENT_ENCODING.as_str()) == Some(b"gzip") {
        let mut plain = Vec::new();
        // What cannot be decoded matches no job, and is counted as that.
        let _ = flate2::read::GzDecoder::new(&body[..])
            .take(LARGEST_SEND as u64)
            .read_to_end(&mut plain);
        body = plain.into();
    }
    if header(CONTENT_TYPE.as_str())
        .is_some_and(|kind| kind.starts_with(b"application/x-www-form-urlencoded"))
    {
        body = percent_encoding::percent_decode(&body).collect::<Bytes>();
    }
    let send = Send {
        at,
        key: header("idempotency-key").filter(|key| !key.is_empty()),
        header: station
            .plan
            .scenario
            .sink
            .match_header
            .as_deref()
            .and_then(header),
        recipients: b"",
        bodies: vec![&body],
        by_email: false,
    };
    if station.receive(send).await {
        json_reply(StatusCode::OK, r#"{"id":"sent"}"#)
    } else {
        json_reply(
            StatusCode::INTERNAL_SERVER_ERROR,
            r#"{"error":"an injected fault"}"#,
        )
    }
}
