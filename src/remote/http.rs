//! The HTTP client below `object_store`. It sees every attempt of a request, so it enforces what
//! `object_store` has no setting for:
//!
//! - A redirect is followed only within its origin. `reqwest` removes `Authorization` from a
//!   cross-origin redirect, but forwards `x-amz-security-token` and the request body.
//! - Retries, redirects and the later pages of a listing count as requests.
//! - Timeouts have a retry budget of their own. A slow transfer does not consume it.

use std::cell::Cell;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientConfigKey as Key, ClientOptions};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy, redirect};

/// After its second timeout, a request is retried only while its timeouts total less than this.
const TIMEOUT_BUDGET: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: usize = 5;
const USER_AGENT: &str = concat!("skipstone/", env!("CARGO_PKG_VERSION"));

type BoxError = Box<dyn Error + Send + Sync>;
type DurationSetter = fn(ClientBuilder, Duration) -> ClientBuilder;
type FlagSetter = fn(ClientBuilder) -> ClientBuilder;

tokio::task_local! {
    /// The total duration of the current request's attempts that timed out.
    static TIMED_OUT_DURATION: Cell<Duration>;
}

/// Runs `request`, with all of its retries, under one `TIMEOUT_BUDGET`.
pub async fn run_with_timeout_budget<T>(request: impl Future<Output = T>) -> T {
    TIMED_OUT_DURATION.scope(Cell::default(), request).await
}

#[derive(Debug)]
pub struct Connector {
    pub request_count: Arc<AtomicU64>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let redirect_policy = create_redirect_policy(self.request_count.clone());
        let client = apply_client_options(options)
            .and_then(|builder| Ok(builder.redirect(redirect_policy).build()?))
            .map_err(|source| object_store::Error::Generic { store: "HTTP client", source })?;
        Ok(HttpClient::new(Service { client, request_count: self.request_count.clone() }))
    }
}

fn create_redirect_policy(request_count: Arc<AtomicU64>) -> redirect::Policy {
    redirect::Policy::custom(move |attempt| {
        let previous = attempt.previous();
        let is_same_origin = previous.iter().all(|url| url.origin() == attempt.url().origin());
        if !is_same_origin || previous.len() > MAX_REDIRECTS {
            return attempt.stop();
        }
        request_count.fetch_add(1, Relaxed);
        attempt.follow()
    })
}

#[derive(Debug)]
struct Service {
    client: reqwest::Client,
    request_count: Arc<AtomicU64>,
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.request_count.fetch_add(1, Relaxed);
        let start_time = Instant::now();
        self.client.call(request).await.map_err(|error| {
            if error.kind() == HttpErrorKind::Timeout && !record_timeout(start_time.elapsed()) {
                // `object_store` does not retry this kind.
                return HttpError::new(HttpErrorKind::Unknown, error);
            }
            error
        })
    }
}

/// Adds `duration` to the current request's timeouts, and returns whether a retry is allowed.
fn record_timeout(duration: Duration) -> bool {
    let record = |total: &Cell<Duration>| {
        let earlier = total.replace(total.get() + duration);
        earlier.is_zero() || total.get() < TIMEOUT_BUDGET
    };
    TIMED_OUT_DURATION.try_with(record).unwrap_or(true)
}

/// Translates every `ClientConfigKey` that concerns the transport.
fn apply_client_options(options: &ClientOptions) -> Result<ClientBuilder, BoxError> {
    let get_text = |key| options.get_config_value(&key);
    let create_error = |key: Key| format!("AWS_{} is malformed", key.as_ref().to_ascii_uppercase());
    let get_flag = |key| match get_text(key).unwrap_or_default().to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" | "y" => Ok(true),
        "" | "0" | "false" | "off" | "no" | "n" => Ok(false),
        _ => Err(create_error(key)),
    };

    let frame_bytes = get_text(Key::Http2MaxFrameSize).map(|text| text.parse::<u32>()).transpose();
    let mut builder = ClientBuilder::new()
        .user_agent(get_text(Key::UserAgent).unwrap_or_else(|| USER_AGENT.into()))
        .https_only(!get_flag(Key::AllowHttp)?)
        .tls_danger_accept_invalid_certs(get_flag(Key::AllowInvalidCertificates)?)
        .http2_keep_alive_while_idle(get_flag(Key::Http2KeepAliveWhileIdle)?)
        .http2_max_frame_size(frame_bytes.map_err(|_| create_error(Key::Http2MaxFrameSize))?)
        // Transparent decompression would hide the `Content-Length` that gives an object's size.
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate();

    let durations: [(_, DurationSetter); _] = [
        (Key::Timeout, ClientBuilder::timeout),
        (Key::ConnectTimeout, ClientBuilder::connect_timeout),
        (Key::ReadTimeout, ClientBuilder::read_timeout),
        (Key::PoolIdleTimeout, ClientBuilder::pool_idle_timeout),
        (Key::Http2KeepAliveInterval, ClientBuilder::http2_keep_alive_interval),
        (Key::Http2KeepAliveTimeout, ClientBuilder::http2_keep_alive_timeout),
    ];
    for (key, set_duration) in durations {
        if let Some(text) = get_text(key) {
            let duration = humantime::parse_duration(&text).map_err(|_| create_error(key))?;
            builder = set_duration(builder, duration);
        }
    }
    let flags: [(_, FlagSetter); _] = [
        (Key::Http1Only, ClientBuilder::http1_only),
        (Key::Http2Only, ClientBuilder::http2_prior_knowledge),
        (Key::NoSystemCertificates, |builder| builder.tls_certs_only([])),
        (Key::RandomizeAddresses, |builder| builder.dns_resolver(RotatingResolver::default())),
    ];
    for (key, enable) in flags {
        if get_flag(key)? {
            builder = enable(builder);
        }
    }
    if let Some(text) = get_text(Key::PoolMaxIdlePerHost) {
        let count = text.parse().map_err(|_| create_error(Key::PoolMaxIdlePerHost))?;
        builder = builder.pool_max_idle_per_host(count);
    }
    if let Some(url) = get_text(Key::ProxyUrl) {
        let excludes = get_text(Key::ProxyExcludes).and_then(|text| NoProxy::from_string(&text));
        builder = builder.proxy(Proxy::all(url)?.no_proxy(excludes));
        if let Some(pem) = get_text(Key::ProxyCaCertificate) {
            builder = builder.tls_certs_merge([Certificate::from_pem(pem.as_bytes())?]);
        }
    }
    Ok(builder)
}

/// Spreads connections over all the addresses of a host.
#[derive(Default)]
struct RotatingResolver {
    lookup_count: AtomicUsize,
}

impl Resolve for RotatingResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let lookup_index = self.lookup_count.fetch_add(1, Relaxed);
        Box::pin(async move {
            let mut addresses = Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
            let first_index = lookup_index.checked_rem(addresses.len()).unwrap_or(0);
            addresses.rotate_left(first_index);
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}
