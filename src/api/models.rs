//! `GET /v1/models` and `GET /health`.

use actix_web::{HttpResponse, http::StatusCode, web};
use serde_json::{Value, json};

use super::{
    error::{ApiError, ApiResult},
    intake::unknown_model,
};
use crate::actors::{Directory, Entry, Health, ModelState};

pub(super) async fn list(directory: web::Data<Directory>) -> HttpResponse {
    let models: Vec<_> = directory.entries().iter().map(describe).collect();
    HttpResponse::Ok().json(json!({ "object": "list", "data": models }))
}

pub(super) async fn retrieve(directory: web::Data<Directory>, name: web::Path<String>) -> ApiResult<HttpResponse> {
    let entry = directory.find(&name).ok_or_else(|| unknown_model(&name))?;
    Ok(HttpResponse::Ok().json(describe(&entry)))
}

pub(super) async fn health(directory: web::Data<Directory>) -> ApiResult<HttpResponse> {
    let (code, message) = match directory.health() {
        Health::Serving => return Ok(HttpResponse::Ok().json(json!({ "status": "ok" }))),
        Health::Starting => ("starting", "models are loading"),
        Health::Draining => ("draining", "the server is shutting down"),
    };
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message).with_code(code))
}

pub(super) fn state_name(state: &ModelState) -> &'static str {
    match state {
        ModelState::Unloaded => "unloaded",
        ModelState::Loading => "loading",
        ModelState::Ready(_) => "ready",
        ModelState::Failed(_) => "failed",
    }
}

fn describe(entry: &Entry) -> Value {
    let context = if let ModelState::Ready(model) = &entry.state { Some(model.context) } else { None };
    json!({
        "id": entry.name,
        "object": "model",
        // Clients need the field, and a model file has no date that means anything.
        "created": 0,
        "owned_by": "paced",
        "aliases": entry.aliases,
        "state": state_name(&entry.state),
        "max_model_len": context,
    })
}
