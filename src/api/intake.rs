//! The start of every POST: its body, and the model that it names.

use std::sync::Arc;

use actix_web::{http::StatusCode, web};
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    access::LiveAccess,
    error::{ApiError, ApiResult, excerpt},
    fields::{Field, Fields},
    job::{Job, Replies},
    record::Record,
    request_id::RequestId,
};
use crate::actors::{Directory, Health, ModelState, ServedModel};

/// Parsed, a JSON value takes some fifty times its text. So a request's values are counted first, by their
/// punctuation; and large requests take turns, from their parsing until they are tokens.
const MAX_VALUES: usize = 1 << 21;
const FEW_VALUES: usize = 1 << 14;
static PARSED_VALUES: Semaphore = Semaphore::const_new(MAX_VALUES);

pub(super) struct Intake {
    pub directory: Directory,
    pub access: LiveAccess,
}

/// A model that is ready, under its name in the config.
pub(super) struct Target {
    pub name: String,
    pub model: Arc<ServedModel>,
}

struct Parsed {
    model: Option<String>,
    /// The others.
    fields: Fields,
    /// A large request's turn to hold them.
    turn: Option<SemaphorePermit<'static>>,
}

impl Parsed {
    async fn new(body: web::Bytes) -> ApiResult<Self> {
        let turn = match body.iter().filter(|byte| matches!(byte, b',' | b':' | b'[' | b'{')).count() {
            ..=FEW_VALUES => None,
            values @ ..=MAX_VALUES => PARSED_VALUES.acquire_many(values as u32).await.ok(),
            _ => {
                let message = format!("the request has more than {MAX_VALUES} commas, colons and opening brackets");
                return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
        };
        let mut fields = off_thread(move || parse(&body)).await?;
        Ok(Self { model: fields.optional("model", Field::string)?, fields, turn })
    }
}

impl Intake {
    /// Reads a request, waits for its model to load, and hands the other fields to `prepare`.
    pub async fn accept<T: Send + 'static>(
        &self,
        payload: web::Payload,
        prepare: impl FnOnce(Fields, Target) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        self.take_in(payload, |_| {}, prepare).await
    }

    /// As `accept`, for a request that generates. It submits the job, and records the outcome whatever that is.
    pub async fn start<T: Send + 'static>(
        &self,
        payload: web::Payload,
        id: RequestId,
        prepare: impl FnOnce(Fields, Target) -> ApiResult<(T, Job)> + Send + 'static,
    ) -> ApiResult<(T, Replies)> {
        let mut record = Record::new(id);
        let named = |name: &str| record.model = self.directory.find(name).map(|entry| entry.name);
        let prepared = self.take_in(payload, named, prepare).await;
        let (responder, job) = prepared.inspect_err(|error| record.fail(error))?;
        Ok((responder, job.submit(record)?))
    }

    async fn take_in<T: Send + 'static>(
        &self,
        payload: web::Payload,
        named: impl FnOnce(&str),
        prepare: impl FnOnce(Fields, Target) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let body = self.read_body(payload).await?;
        let Parsed { model, fields, turn } = Parsed::new(body.clone()).await?;
        let name = model.map_or_else(|| self.only_model(), Ok)?;
        named(&name);
        // A model can take minutes to come, so a large request gives up its turn meanwhile, and is parsed again.
        let is_ready = self.directory.find(&name).is_some_and(|entry| matches!(entry.state, ModelState::Ready(_)));
        let kept = (is_ready || turn.is_none()).then_some((fields, turn));
        let target = self.find(&name).await?;
        let (fields, _turn) = match kept {
            Some(kept) => kept,
            None => Parsed::new(body).await.map(|parsed| (parsed.fields, parsed.turn))?,
        };
        off_thread(move || prepare(fields, target)).await
    }

    async fn read_body(&self, payload: web::Payload) -> ApiResult<web::Bytes> {
        let limit = self.access.max_request_size();
        let body = payload.to_bytes_limited(limit as usize).await.map_err(|_| {
            let message = format!("the request is larger than `max_request_size`, which is {limit} bytes");
            ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        })?;
        body.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format!("cannot read the request: {error}")))
    }

    async fn find(&self, name: &str) -> ApiResult<Target> {
        let entry = self.directory.find_settled(name).await;
        let unavailable = |message: String| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message);
        if self.directory.health() == Health::Draining {
            return Err(unavailable("the server is shutting down".into()));
        }
        let entry = entry.ok_or_else(|| unknown_model(name))?;
        match entry.state {
            ModelState::Ready(model) => Ok(Target { name: entry.name, model }),
            ModelState::Failed(cause) => Err(unavailable(format!("the model {:?} failed: {cause}", entry.name))),
            ModelState::Loading => Err(unavailable(format!("the model {:?} has not loaded", entry.name))),
            ModelState::Unloaded => {
                Err(unavailable(format!("the model {:?} is unloaded; `pacectl load` brings it back", entry.name)))
            }
        }
    }

    fn only_model(&self) -> ApiResult<String> {
        match self.directory.entries().as_slice() {
            [only] => Ok(only.name.clone()),
            _ => Err(ApiError::invalid("model", "is required; GET /v1/models lists the names")),
        }
    }
}

pub(super) fn unknown_model(name: &str) -> ApiError {
    let message = format!("there is no model {:?}; GET /v1/models lists the names", excerpt(name));
    ApiError::new(StatusCode::NOT_FOUND, message).with_param("model").with_code("model_not_found")
}

/// Runs work that grows with a request's size where it cannot hold up the streams of this thread.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    web::block(work).await.map_err(|_| ApiError::internal("handling the request failed unexpectedly"))?
}

fn parse(body: &[u8]) -> ApiResult<Fields> {
    let json = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body);
    let refuse = |message: String| Err(ApiError::new(StatusCode::BAD_REQUEST, message));
    match serde_json::from_slice(json) {
        Ok(Value::Object(entries)) => Ok(Fields::of_request(entries)),
        Ok(_) => refuse("the request must be a JSON object".into()),
        Err(error) => refuse(format!("the request is not valid JSON: {error}")),
    }
}
