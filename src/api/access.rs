//! Who may call: API keys, and what web pages may do.

use std::{
    collections::HashSet,
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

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
use tokio::sync::watch;

use super::{
    error::{ApiError, ApiResult, excerpt},
    server::HEALTH_PATHS,
};
use crate::{config::ServerConfig, host::sandbox};

/// Keys are compared by digest, so the time that a comparison takes says nothing about them.
type KeyDigest = [u8; 32];

/// The rules in force. Clones share them.
#[derive(Clone)]
pub struct LiveAccess {
    rules: watch::Sender<Access>,
    /// An edit of `listen` does not move the socket, so it must not make a public one pass for private.
    bound: SocketAddr,
}

impl LiveAccess {
    pub fn new(config: &ServerConfig, bound: SocketAddr) -> Result<Self> {
        Ok(Self { rules: watch::Sender::new(Access::new(config, bound)?), bound })
    }

    /// Reads the keys file again. After an error the old rules still hold, but deleting the last key revokes it.
    pub fn update(&self, config: &ServerConfig) -> Result<()> {
        let access = Access::new(config, self.bound).inspect_err(|error| {
            if error.is::<NoKeys>() && self.rules.borrow().keys_file == config.api_keys_file {
                self.rules.send_modify(|rules| rules.keys = Some(HashSet::new()));
            }
        });
        self.rules.send_replace(access?);
        Ok(())
    }

    pub(super) fn max_request_size(&self) -> u64 {
        self.rules.borrow().max_request_size
    }
}

struct Access {
    keys_file: Option<PathBuf>,
    keys: Option<HashSet<KeyDigest>>,
    cors_origins: Vec<String>,
    /// A page can point its own domain at 127.0.0.1, and is then no foreign origin. Its `Host` gives it away.
    needs_local_host: bool,
    max_request_size: u64,
}

impl Access {
    fn new(config: &ServerConfig, bound: SocketAddr) -> Result<Self> {
        ensure!(
            !ServerConfig { listen: bound, ..config.clone() }.is_exposed(),
            "paced listens on {bound}, beyond loopback, which needs `api_keys_file` or `allow_anonymous`"
        );
        let keys = config.api_keys_file.as_deref().map(read_keys).transpose()?;
        Ok(Self {
            keys_file: config.api_keys_file.clone(),
            keys: keys.map(|keys| keys.iter().map(|key| digest(key)).collect()),
            cors_origins: config.cors_origins.clone(),
            needs_local_host: !config.allow_anonymous,
            max_request_size: config.max_request_size,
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
        // Any other name may be a foreign page's own, pointed at this machine.
        let local_host = host.filter(|host| is_local(host));
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, name)| Some(name) == local_host);
        match text(headers, header::ORIGIN).filter(|origin| !self.lists(origin) && !is_own(origin)) {
            Some(origin) => refuse(format!("the origin {:?} is not in `cors_origins`", excerpt(origin))),
            None => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there are no keys in {}", .0.display())]
struct NoKeys(PathBuf);

/// The keys of a keys file: at least one.
pub fn read_keys(path: &Path) -> Result<Vec<String>> {
    let text = fs::read_to_string(path).map_err(sandbox::explain(path));
    let text = text.with_context(|| format!("cannot read the keys in {}", path.display()))?;
    let lines = text.trim_start_matches('\u{FEFF}').lines().map(str::trim);
    let keys: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect();
    ensure!(!keys.is_empty(), NoKeys(path.to_owned()));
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
    access: Data<LiveAccess>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> Result<ServiceResponse, Error> {
    let headers = request.headers();
    let (is_listed, verdict) = {
        let rules = access.rules.borrow();
        let verdict = if HEALTH_PATHS.contains(&request.path()) { Ok(()) } else { rules.check(headers) };
        (text(headers, header::ORIGIN).is_some_and(|origin| rules.lists(origin)), verdict)
    };
    let listed_origin = headers.get(header::ORIGIN).filter(|_| is_listed).cloned();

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
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after, x-request-id"));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(access: &LiveAccess, key: &'static str) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert(header::HeaderName::from_static("x-api-key"), HeaderValue::from_static(key));
        access.rules.borrow().check(&headers).is_ok()
    }

    #[test]
    fn no_edit_leaves_a_public_socket_keyless_unless_it_says_so() {
        let keys = tempfile::NamedTempFile::new().unwrap();
        fs::write(&keys, "secret").unwrap();
        let (keyless, public) = (ServerConfig::default(), "0.0.0.0:8080".parse().unwrap());
        assert!(LiveAccess::new(&keyless, public).is_err());

        let keyed = ServerConfig { api_keys_file: Some(keys.path().into()), ..keyless.clone() };
        let access = LiveAccess::new(&keyed, public).unwrap();
        assert!(access.update(&keyless).unwrap_err().to_string().contains("0.0.0.0:8080"));
        assert!(admits(&access, "secret") && !admits(&access, "other"));
        access.update(&ServerConfig { allow_anonymous: true, ..keyless }).unwrap();
        assert!(admits(&access, "other"));
    }
}
