//! The URL of a published store, and its parser.

use std::fmt;
use std::path::PathBuf;

use object_store::path::Path;
use url::Url;

use crate::error::{Error, Result};

const MALFORMED: &str = "expected s3://BUCKET/PATH or file:///DIRECTORY";
const HAS_CREDENTIALS: &str = "credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
const INVALID_QUERY: &str = "only ?version=NUMBER may follow the path. If an s3:// path contains \
    `?`, end it with `/`. In a file:// path, write `?` as %3F and `#` as %23";
const INVALID_PATH: &str = "the path has `//`, a `.` or `..` segment, or a control character";

/// A URL, and the variables that configure its client. Any string converts to a `Location`.
///
/// The URL is `s3://BUCKET/PATH`, where `PATH` is the literal key prefix, or `file:///DIRECTORY`,
/// which is percent-decoded. A reader may add `?version=NUMBER`, and otherwise opens the latest
/// version.
#[derive(Clone)]
pub struct Location {
    url: String,
    variables: Option<Vec<(String, String)>>,
}

impl Location {
    /// A location that takes its `AWS_*` variables from `variables`, and none from the environment.
    ///
    /// ```
    /// let location = skipstone::remote::Location::with_variables("s3://stores/words", [
    ///     ("AWS_ENDPOINT_URL", "http://127.0.0.1:8333"),
    ///     ("AWS_ACCESS_KEY_ID", "reader"),
    ///     ("AWS_SECRET_ACCESS_KEY", "hunter2"),
    /// ]);
    /// assert_eq!(format!("{location:?}"), "Location(s3://stores/words)");
    /// ```
    pub fn with_variables(
        url: impl Into<String>,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self { url: url.into(), variables: Some(variables.collect()) }
    }

    pub(super) fn get_variables(&self) -> Vec<(String, String)> {
        let to_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        self.variables.clone().unwrap_or_else(|| std::env::vars_os().filter_map(to_text).collect())
    }

    /// The error does not quote the URL, which may hold a credential.
    pub(super) fn parse(&self) -> Result<Address> {
        let address = match self.url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => parse_s3_url(rest),
            Some(_) => parse_file_url(&self.url),
            None => Err(MALFORMED),
        };
        address.map_err(|reason| Error::Remote { url: "the URL".into(), reason: reason.into() })
    }
}

/// A parsed URL.
pub(super) struct Address {
    /// The URL without its query.
    pub url: String,
    pub backend: Backend,
    /// The key prefix of every object.
    pub prefix: Path,
    pub version: Option<u64>,
}

pub(super) enum Backend {
    S3 { bucket_name: String },
    Directory(PathBuf),
}

/// Parses the text after `s3://`. A URL parser would decode `%41`, resolve `..` and drop tabs, and
/// so address another key than the one that other S3 clients address.
fn parse_s3_url(text: &str) -> Result<Address, &'static str> {
    if text.split('/').next().is_some_and(|authority| authority.contains('@')) {
        return Err(HAS_CREDENTIALS);
    }
    let (text, query) = match text.rsplit_once('?') {
        Some((text, query)) if !query.ends_with('/') => (text, Some(query)),
        _ => (text, None),
    };
    let version = query.map(parse_version_query).transpose()?;
    if text.contains('?') && !text.ends_with('/') {
        return Err(INVALID_QUERY);
    }
    let (bucket_name, path) = text.split_at(text.find('/').unwrap_or(text.len()));
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if bucket_name.is_empty() || !bucket_name.chars().all(is_allowed) {
        return Err(MALFORMED);
    }
    Ok(Address {
        url: format!("s3://{}", text.trim_end_matches('/')),
        backend: Backend::S3 { bucket_name: bucket_name.into() },
        prefix: Path::parse(path).map_err(|_| INVALID_PATH)?,
        version,
    })
}

fn parse_file_url(text: &str) -> Result<Address, &'static str> {
    let mut url = Url::parse(text).map_err(|_| MALFORMED)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(HAS_CREDENTIALS);
    }
    if url.scheme() != "file" || url.has_host() || url.path() == "/" {
        return Err(MALFORMED);
    }
    if url.fragment().is_some() {
        return Err(INVALID_QUERY);
    }
    let version = url.query().map(parse_version_query).transpose()?;
    url.set_query(None);
    Ok(Address {
        url: url.as_str().trim_end_matches('/').into(),
        prefix: Path::from_url_path(url.path()).map_err(|_| INVALID_PATH)?,
        backend: Backend::Directory(url.to_file_path().map_err(|()| MALFORMED)?),
        version,
    })
}

fn parse_version_query(query: &str) -> Result<u64, &'static str> {
    query.strip_prefix("version=").and_then(|number| number.parse().ok()).ok_or(INVALID_QUERY)
}

impl<T: AsRef<str>> From<T> for Location {
    fn from(url: T) -> Self {
        Self { url: url.as_ref().into(), variables: None }
    }
}

impl From<&Location> for Location {
    fn from(location: &Location) -> Self {
        location.clone()
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({})", self.parse().map_or("invalid".into(), |address| address.url))
    }
}
