//! The HTTP server of the inspector and the metrics: its thread, and who may ask it.

use std::{io, net::TcpListener, str::FromStr, sync::Arc, thread};

use hecsync_web::__private::Origins;
pub use hecsync_web::__private::http::*;

const MAX_CONNECTIONS: usize = 64;
/// The page loads nothing but its own files, and runs no inline script.
const POLICY: &str = "default-src 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn parameter<T: FromStr>(request: &Request, name: &str) -> Option<T> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|pair| pair.0 == name)?.1.parse().ok()
}

/// Serves on a thread of its own. With `origins` it answers only under the names that those know,
/// and else under any, but to no other site's page.
pub fn spawn<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    origins: Option<Origins>,
    respond: impl Fn(Request) -> F + Send + Sync + 'static,
) -> io::Result<()> {
    let runtime = runtime()?;
    let listener = runtime.block_on(async { Listener::new(listener, MAX_CONNECTIONS) })?;
    let site = Arc::new((origins, respond));
    let serve = listener.serve(move |request, _| {
        let site = Arc::clone(&site);
        async move {
            let response = match refusal(&request, site.0.as_ref()) {
                Some(cause) => error(StatusCode::FORBIDDEN, cause),
                None => site.1(request).await,
            };
            let response = with_header(response, "content-security-policy", POLICY);
            with_header(response, "cross-origin-resource-policy", "same-origin")
        }
    });
    thread::Builder::new().spawn(move || runtime.block_on(serve))?;
    Ok(())
}

fn refusal(request: &Request, origins: Option<&Origins>) -> Option<String> {
    let (host, origin) = (
        header(request, "host").unwrap_or(""),
        header(request, "origin"),
    );
    let Some(origins) = origins else {
        let other = origin.filter(|origin| origin.strip_prefix("http://") != Some(host));
        return other.map(|origin| format!("Pages of {origin} may not read this."));
    };
    let is_allowed = origins.knows_host(host) && origins.allows(origin, host);
    let origin = origin.map_or(format!("https://{host}"), String::from);
    (!is_allowed).then(|| format!("The inspector does not answer {origin}. If that is your proxy, start it with --allow-origin {origin}"))
}
