//! Builds an S3 client from `AWS_*` variables, and describes its errors without their secrets.

use std::error::Error;
use std::iter;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, RetryConfig, RetryError};
use url::Url;

use super::http::Connector;

/// `object_store` measures this from the start of the first attempt, so it must outlast the slowest
/// transfer. A retry reuses its signature, which S3 accepts for 15 minutes.
const RETRY_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_RETRIES: usize = 8;
const MAX_BACKOFF: Duration = Duration::from_secs(3);

/// The values that no message may show.
#[derive(Default)]
pub struct Secrets(Vec<String>);

/// `read_timeout` is the longest wait for the next byte of a response.
pub fn connect(
    bucket_name: &str,
    mut variables: Vec<(String, String)>,
    read_timeout: Duration,
    connector: Connector,
) -> Result<(AmazonS3, Secrets), String> {
    let mut builder = AmazonS3Builder::new()
        .with_http_connector(connector)
        .with_client_options(
            ClientOptions::new().with_timeout_disabled().with_read_timeout(read_timeout),
        )
        .with_retry(RetryConfig {
            max_retries: MAX_RETRIES,
            retry_timeout: RETRY_TIMEOUT,
            backoff: BackoffConfig { max_backoff: MAX_BACKOFF, ..BackoffConfig::default() },
        });
    variables.retain(|(name, value)| name.starts_with("AWS_") && !value.trim().is_empty());
    let mut secrets = Secrets::default();
    for (name, value) in &variables {
        let (Ok(key), value) = (name.to_ascii_lowercase().parse(), value.trim()) else { continue };
        let is_valid = match key {
            Key::Endpoint | Key::S3Endpoint => {
                let Some(url) = normalize_endpoint(value) else {
                    return Err(format!("{name} is malformed. Write it as https://HOST:PORT"));
                };
                // An explicit `http` endpoint needs no `AWS_ALLOW_HTTP`.
                if url.starts_with("http:") {
                    builder = builder.with_allow_http(true);
                }
                builder = builder.with_config(key, url);
                continue;
            }
            Key::AccessKeyId | Key::SecretAccessKey | Key::Token => {
                secrets.0.push(value.into());
                !value.contains(char::is_control)
            }
            Key::Region | Key::DefaultRegion => {
                value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            }
            Key::Client(ClientConfigKey::ProxyUrl) => {
                secrets.0.push(value.into());
                true
            }
            _ => true,
        };
        if !is_valid {
            return Err(format!("{name} is malformed"));
        }
        builder = builder.with_config(key, value);
    }

    // With no other source, `object_store` would query the instance metadata service.
    let is_set_to = |expected: &str, value: &str| {
        variables
            .iter()
            .any(|(name, set)| name == expected && set.trim().eq_ignore_ascii_case(value))
    };
    let has_keys = |keys: [Key; 2]| keys.iter().all(|key| builder.get_config_value(key).is_some());
    if is_set_to("AWS_SKIP_SIGNATURE", "true") {
        builder = builder.with_access_key_id("").with_secret_access_key("");
    } else if !(has_keys([Key::AccessKeyId, Key::SecretAccessKey])
        || has_keys([Key::WebIdentityTokenFile, Key::RoleArn])
        || is_set_to("AWS_EC2_METADATA_DISABLED", "false"))
    {
        return Err("there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; or \
            AWS_SKIP_SIGNATURE=true for a public bucket; or AWS_EC2_METADATA_DISABLED=false for the \
            role of a cloud machine or container"
            .into());
    }
    match builder.with_bucket_name(bucket_name).build() {
        Ok(client) => Ok((client, secrets)),
        Err(error) => Err(secrets.describe_error(&error)),
    }
}

/// Returns `None` unless `text` is an HTTP URL whose characters both `url` and `http` accept.
fn normalize_endpoint(text: &str) -> Option<String> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~:/[]%".contains(c);
    url.as_str().chars().all(is_allowed).then(|| url.as_str().trim_end_matches('/').into())
}

impl Secrets {
    /// An error response may quote the signed request, so only its status and code are reported.
    pub fn describe_error(&self, error: &object_store::Error) -> String {
        let iterate_causes =
            || iter::successors(Some(error as &dyn Error), |&error| error.source());
        let root = iterate_causes().last().unwrap_or(error).to_string();
        let response = iterate_causes().find_map(|cause| cause.downcast_ref::<RetryError>());
        let status = response.and_then(RetryError::status);
        let code = response
            .and_then(|response| Some(response.body()?.split_once("<Code>")?.1.split_once('<')?.0))
            .filter(|code| code.chars().all(char::is_alphanumeric));
        // `object_store` distinguishes the errors that have no status only by their text.
        let text = error.to_string();
        let reason = match (code, status) {
            (Some("NoSuchBucket"), _) => "there is no such bucket".into(),
            (Some(code @ ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken")), _) => {
                format!("the server refuses the credentials ({code})")
            }
            _ if code == Some("AuthorizationHeaderMalformed")
                || root.starts_with("Received redirect") =>
            {
                "the bucket is in another region. Set AWS_REGION".into()
            }
            (_, Some(status)) if status.is_redirection() => format!(
                "the server answers {status}, and a redirect to another origin is not followed. \
                Set AWS_ENDPOINT_URL or AWS_REGION to the bucket's own"
            ),
            _ if matches!(error, object_store::Error::NotFound { .. }) => {
                "the object is missing. If a later publish removed its version, open the URL again"
                    .into()
            }
            (Some(code), Some(status)) => format!("the server answers {status} ({code})"),
            (None, Some(status)) => format!("the server answers {status}"),
            _ if text.contains("error sending request") => {
                format!("no response from the server: {root}")
            }
            _ if text.contains("response body") || root.starts_with("Requested ") => {
                format!("the response is truncated: {root}")
            }
            _ => root,
        };
        self.0.iter().fold(reason, |reason, secret| reason.replace(secret, "***"))
    }
}
