//! The id that ties a reply to its line in the log.

use actix_web::{
    Error, HttpMessage,
    body::BoxBody,
    dev::{ServiceRequest, ServiceResponse},
    http::header::{HeaderName, HeaderValue},
    middleware::Next,
};

const HEADER: HeaderName = HeaderName::from_static("x-request-id");
const MAX_LEN: usize = 128;

/// Safe to put in a header or a log line as it is.
#[derive(Clone)]
pub(super) struct RequestId(pub String);

pub(super) async fn assign(request: ServiceRequest, next: Next<BoxBody>) -> Result<ServiceResponse, Error> {
    let given = request.headers().get(HEADER).and_then(|id| id.to_str().ok()).filter(|id| is_plain(id));
    let id = given.map_or_else(|| format!("{:032x}", fastrand::u128(..)), str::to_owned);
    let value = HeaderValue::from_str(&id)?;
    request.extensions_mut().insert(RequestId(id));
    let mut response = next.call(request).await?;
    response.headers_mut().insert(HEADER, value);
    Ok(response)
}

fn is_plain(id: &str) -> bool {
    (1..=MAX_LEN).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/+=@".contains(c))
}
