//! Who may call: API keys, and what web pages may do.

use std::{collections::HashSet, fs, net::IpAddr, path::Path};

use actix_web::{
    Error, HttpResponse,
    body::BoxBody,
    dev::{ServiceRequest, ServiceResponse},
    http::{
        Method, StatusCode,
        header::{self, AsHeaderName, HeaderMap, HeaderValue},
        uri::Authority,
    },
    middleware::Next,
    web::Data,
};
use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::{
    error::{ApiError, ApiResult, excerpt},
    server::HEALTH_PATHS,
};
use crate::config::ServerConfig;

/// Keys are compared by digest, so the time that a comparison takes says nothing about them.
type KeyDigest = [u8; 32];

pub(super) struct Access {
    keys: Option<HashSet<KeyDigest>>,
    cors_origins: Vec<String>,
    /// A page can point its own domain at 127.0.0.1, and is then no foreign origin. Its `Host` gives it away.
    needs_local_host: bool,
}

impl Access {
    pub fn new(config: &ServerConfig, address: IpAddr) -> Result<Self> {
        let read = |path: &Path| read_keys(path).with_context(|| format!("cannot use the keys in {}", path.display()));
        Ok(Self {
            keys: config.api_keys_file.as_deref().map(read).transpose()?,
            cors_origins: config.cors_origins.iter().map(|origin| origin.trim().trim_end_matches('/').into()).collect(),
            needs_local_host: address.to_canonical().is_loopback() && !config.allow_anonymous,
        })
    }

    fn lists(&self, origin: &str) -> bool {
        self.cors_origins.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(origin))
    }

    fn check(&self, headers: &HeaderMap) -> ApiResult<()> {
        match &self.keys {
            Some(keys) => check_key(keys, headers),
            None => self.check_keyless(headers),
        }
    }

    /// With no key to stop it, any page in a local browser could send requests.
    fn check_keyless(&self, headers: &HeaderMap) -> ApiResult<()> {
        let refuse = |message: String| Err(ApiError::new(StatusCode::FORBIDDEN, message));
        let host = text(headers, header::HOST);
        if let Some(host) = host.filter(|host| self.needs_local_host && !is_local(host)) {
            let host = excerpt(host);
            return refuse(format!("the host {host:?} is not local; set `api_keys_file` or `allow_anonymous`"));
        }
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| Some(authority) == host);
        match text(headers, header::ORIGIN).filter(|origin| !self.lists(origin) && !is_own(origin)) {
            Some(origin) => refuse(format!("the origin {:?} is not in `cors_origins`", excerpt(origin))),
            None => Ok(()),
        }
    }
}

fn read_keys(path: &Path) -> Result<HashSet<KeyDigest>> {
    let text = fs::read_to_string(path)?;
    let lines = text.trim_start_matches('\u{FEFF}').lines().map(str::trim);
    let keys: HashSet<_> = lines.filter(|line| !line.is_empty()).map(digest).collect();
    ensure!(!keys.is_empty(), "the file has no keys");
    Ok(keys)
}

fn digest(key: &str) -> KeyDigest {
    Sha256::digest(key).into()
}

fn check_key(keys: &HashSet<KeyDigest>, headers: &HeaderMap) -> ApiResult<()> {
    let credentials = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key);
    if bearer.into_iter().chain(text(headers, "x-api-key")).any(|key| keys.contains(&digest(key.trim()))) {
        return Ok(());
    }
    let message = "a valid API key is needed, as `Authorization: Bearer KEY` or `x-api-key: KEY`";
    Err(ApiError::new(StatusCode::UNAUTHORIZED, message).with_code("invalid_api_key"))
}

/// A header that is not text reads as empty, which no check accepts.
fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}

pub(super) async fn guard(
    access: Data<Access>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> Result<ServiceResponse, Error> {
    let headers = request.headers();
    let is_listed = text(headers, header::ORIGIN).is_some_and(|origin| access.lists(origin));
    let listed_origin = headers.get(header::ORIGIN).filter(|_| is_listed).cloned();
    let verdict = if HEALTH_PATHS.contains(&request.path()) { Ok(()) } else { access.check(headers) };

    let mut response = if is_listed && request.method() == Method::OPTIONS {
        let answer = preflight(headers);
        request.into_response(answer)
    } else if let Err(refusal) = verdict {
        request.error_response(refusal)
    } else {
        next.call(request).await?
    };
    if let Some(origin) = listed_origin {
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
    }
    Ok(response)
}

/// A browser asks this before it sends a key, so it needs none.
fn preflight(headers: &HeaderMap) -> HttpResponse {
    let wanted = text(headers, header::ACCESS_CONTROL_REQUEST_HEADERS).unwrap_or_default();
    HttpResponse::NoContent()
        .insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"))
        .insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, wanted))
        .insert_header((header::ACCESS_CONTROL_MAX_AGE, "600"))
        .finish()
}
