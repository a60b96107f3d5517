//! Server-sent events.

use std::{convert::Infallible, time::Duration};

use actix_web::{HttpResponse, http::header, web::Bytes};
use futures_util::stream;
use serde::Serialize;
use tokio::time::timeout;

/// The longest silence. Proxies and clients give up on a stream that says nothing while it waits or prefills.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

pub(super) trait EventSource: 'static {
    /// Waits for events and writes them. Returns whether more may follow. Must be safe to cancel.
    async fn write_next(&mut self, out: &mut Vec<u8>) -> bool;
}

/// The headers go out at once. A client that hangs up drops `source`.
pub(super) fn respond(source: impl EventSource) -> HttpResponse {
    let body = stream::unfold(Some(source), async |source| {
        let mut source = source?;
        let mut out = Vec::with_capacity(512);
        let more = timeout(KEEP_ALIVE, source.write_next(&mut out)).await.unwrap_or_else(|_| {
            out.extend(b": keep-alive\n\n");
            true
        });
        Some((Ok::<_, Infallible>(Bytes::from(out)), more.then_some(source)))
    });
    HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        // Keeps nginx from buffering the stream.
        .insert_header(("x-accel-buffering", "no"))
        .streaming(body)
}

pub(super) fn write_data(out: &mut Vec<u8>, data: &impl Serialize) {
    out.extend(b"data: ");
    serde_json::to_writer(&mut *out, data).expect("replies have only string keys");
    out.extend(b"\n\n");
}
