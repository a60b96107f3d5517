//! Requests to the hub, and what its refusals mean.

use std::{sync::Arc, thread};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use tracing::warn;
use ureq::{
    Agent, Body,
    config::RedirectAuthHeaders,
    http::Response,
    tls::{RootCerts, TlsConfig},
};

use super::{
    environment::Environment,
    listing::{Listing, is_hash},
};

const RETRIES: u32 = 4;
/// A page lists a thousand files.
const MAX_PAGES: usize = 100;
const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');

/// A failure that another try may not meet.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Transient(pub String);

pub struct Client<'a> {
    environment: &'a Environment,
    repo: &'a str,
    agent: Agent,
}

impl<'a> Client<'a> {
    pub fn new(environment: &'a Environment, repo: &'a str) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is much lighter to build than aws-lc")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let timeout = Some(environment.stall_timeout);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("paced/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout);
        Self { environment, repo, agent: config.build().new_agent() }
    }

    pub fn commit_of(&self, revision: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let revision = utf8_percent_encode(revision, ESCAPED_IN_SEGMENT);
        let (Revision { sha }, _) = self.page(&self.api_url(&format!("revision/{revision}")))?;
        ensure!(is_hash(&sha), "the hub gave {sha:?} as a commit");
        Ok(sha)
    }

    pub fn listing(&self, commit: &str) -> Result<Listing> {
        let (mut url, mut entries) = (self.api_url(&format!("tree/{commit}?recursive=true")), Vec::new());
        for _ in 0..MAX_PAGES {
            let (page, next): (Vec<_>, _) = self.page(&url)?;
            entries.extend(page);
            match next {
                Some(next) => url = next,
                None => {
                    let listing = Listing::new(entries);
                    ensure!(listing.has_hashes(), "the hub withholds the files' hashes: {}", self.access_advice());
                    return Ok(listing);
                }
            }
        }
        bail!("the repository's list of files is longer than {MAX_PAGES} pages")
    }

    /// Asks once for a file's bytes from `start` on. The answer may be the whole file instead.
    pub fn file(&self, commit: &str, name: &str, start: u64) -> Result<Response<Body>> {
        let name = utf8_percent_encode(name, ESCAPED_IN_PATH);
        self.get(&format!("{}/{}/resolve/{commit}/{name}", self.environment.endpoint, self.repo), start)
    }

    /// Repeats `attempt` after transient failures, without limit while `progress` keeps reaching new heights.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T>, progress: impl Fn() -> u64) -> Result<T> {
        let (mut failures, mut furthest) = (0, progress());
        loop {
            let error = match attempt() {
                Err(error) if error.is::<Transient>() => error,
                outcome => return outcome,
            };
            if progress() > furthest {
                (failures, furthest) = (0, progress());
            }
            if failures == RETRIES {
                return Err(error);
            }
            warn!("trying again: {error:#}");
            thread::sleep(self.environment.retry_delay * (1 << failures));
            failures += 1;
        }
    }

    fn api_url(&self, rest: &str) -> String {
        format!("{}/api/models/{}/{rest}", self.environment.endpoint, self.repo)
    }

    /// A JSON answer, and the address of its next page.
    fn page<T: DeserializeOwned>(&self, url: &str) -> Result<(T, Option<String>)> {
        let attempt = || {
            let mut response = self.get(url, 0)?;
            let body = response.body_mut().read_to_vec().map_err(|error| self.unreachable(error))?;
            let page = serde_json::from_slice(&body).with_context(|| format!("{url} did not answer as a hub does"))?;
            let next = header(&response, "link").split(',').find(|link| link.contains("rel=\"next\""));
            Ok((page, next.and_then(|link| Some(link.split_once('<')?.1.split_once('>')?.0.to_owned()))))
        };
        self.retry(attempt, || 0)
    }

    fn get(&self, url: &str, start: u64) -> Result<Response<Body>> {
        let mut request = self.agent.get(url);
        // A link to a next page could lead anywhere.
        let is_hub = url.strip_prefix(&self.environment.endpoint).is_some_and(|path| path.starts_with('/'));
        if let Some(token) = self.environment.token.as_ref().filter(|_| is_hub) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let response = request.call().map_err(|error| self.unreachable(error))?;
        let answered = format!("the hub answered {}", response.status());
        match response.status().as_u16() {
            200 | 206 => Ok(response),
            401 | 403 => bail!("{answered}: {}", self.access_advice()),
            404 => bail!("{answered}: check the spelling of the repository and the revision"),
            429 => {
                bail!(Transient(format!("{answered}: wait a few minutes; with HF_TOKEN set, its limits are higher")))
            }
            408 | 500.. => bail!(Transient(answered)),
            _ => bail!(answered),
        }
    }

    fn access_advice(&self) -> String {
        let remedy = match self.environment.token {
            Some(_) => "check that HF_TOKEN, or the saved token, is valid and has access",
            None => "set HF_TOKEN to a token that has access",
        };
        let page = format!("{}/{}", self.environment.endpoint, self.repo);
        format!("the repository is misspelled, private or gated; accept any terms at {page}, and {remedy}")
    }

    fn unreachable(&self, error: ureq::Error) -> Error {
        let message = format!("cannot reach {}: {error}", self.environment.endpoint);
        match error {
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => anyhow!("{message}; check HF_ENDPOINT and HF_TOKEN"),
            _ => Transient(message).into(),
        }
    }
}

/// Empty if there is none.
pub fn header<'a>(response: &'a Response<Body>, name: &str) -> &'a str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
