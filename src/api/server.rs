//! The HTTP server and its routes.

use std::{net::TcpListener, thread, time::Duration};

use actix_web::{
    App, HttpRequest, HttpResponse, HttpServer, Resource, Responder, Route,
    dev::Server,
    http::{Method, StatusCode, header},
    middleware::from_fn,
    web::{self, Data},
};
use anyhow::Result;

use super::{
    access::{self, LiveAccess},
    chat, completions,
    error::ApiError,
    intake::Intake,
    metrics, models, request_id, tokenize,
};
use crate::actors::Directory;

/// Compute owns the cores, and one HTTP thread keeps up with many of them.
const CORES_PER_WORKER: usize = 32;
/// How many requests a worker parses and tokenizes at once.
const PREPARING_THREADS: usize = 8;
/// Longer than clients and proxies keep an idle connection, so that none sends on one that is just being closed.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) const HEALTH_PATHS: [&str; 2] = ["/health", "/v1/health"];

/// The server runs once it is awaited, until its handle stops it. It ignores signals.
pub fn serve(listener: TcpListener, directory: Directory, access: LiveAccess) -> Result<Server> {
    let intake = Data::new(Intake { directory: directory.clone(), access: access.clone() });
    let (directory, access) = (Data::new(directory), Data::new(access));
    let app = move || {
        App::new()
            .app_data(access.clone())
            .app_data(intake.clone())
            .app_data(directory.clone())
            .wrap(from_fn(access::guard))
            .wrap(from_fn(metrics::count_errors))
            .wrap(from_fn(request_id::assign))
            .configure(routes)
            .default_service(web::to(not_found))
    };
    let server = HttpServer::new(app)
        .workers(thread::available_parallelism()?.get().div_ceil(CORES_PER_WORKER))
        .worker_max_blocking_threads(PREPARING_THREADS)
        .keep_alive(IDLE_CONNECTION_TIMEOUT)
        .disable_signals()
        .tcp_nodelay(true)
        // Otherwise a client that hangs up goes unnoticed until something is written to it.
        .h1_allow_half_closed(false);
    Ok(server.listen(listener)?.run())
}

fn routes(app: &mut web::ServiceConfig) {
    app.service(only(Method::POST, "/v1/chat/completions", web::to(chat::create)))
        .service(only(Method::POST, "/v1/completions", web::to(completions::create)))
        .service(only(Method::POST, "/tokenize", web::to(tokenize::tokenize)))
        .service(only(Method::POST, "/detokenize", web::to(tokenize::detokenize)))
        .service(only(Method::GET, "/metrics", web::to(metrics::scrape)))
        .service(only(Method::GET, "/v1/models", web::to(models::list)))
        .service(only(Method::GET, "/v1/models/{name:.+}", web::to(models::retrieve)));
    for path in HEALTH_PATHS {
        app.service(only(Method::GET, path, web::to(models::health)).route(web::head().to(models::health)));
    }
}

/// A resource that answers other methods with 405.
fn only(method: Method, path: &str, route: Route) -> Resource {
    let resource = web::resource(path).route(route.method(method.clone()));
    resource.default_service(web::to(move |request: HttpRequest| {
        let message = format!("{} takes {method}, not {}", request.path(), request.method());
        let refusal = HttpResponse::from_error(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message));
        std::future::ready(refusal.customize().insert_header((header::ALLOW, method.as_str())))
    }))
}

async fn not_found(request: HttpRequest) -> HttpResponse {
    HttpResponse::from_error(ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", request.path())))
}
