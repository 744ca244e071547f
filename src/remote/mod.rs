//! Publishing a store to object storage, and reading it from there.
//!
//! One writer calls [`Db::publish`](crate::Db::publish), and any number of readers call
//! [`Options::open_url`](crate::Options::open_url). A reader keeps the filters and indexes in
//! memory, so each read that a filter avoids is a request that is not sent.
//!
//! ```
//! use skipstone::Options;
//! use skipstone::remote::Keep;
//!
//! # let directory = tempfile::tempdir().unwrap();
//! # let url = &format!("file://{}", directory.path().display());
//! let db = Options::new().open_in_memory()?;
//! db.insert("apple", "red")?;
//! db.insert("pear", "green")?;
//! db.publish(url, Keep::Last(3))?; // such as "s3://bucket/fruit"
//!
//! let reader = Options::new().open_url(url)?;
//! reader.reset_metrics();
//! assert_eq!((reader.get("mango")?, reader.metrics().requests), (None, 0));
//! assert_eq!((reader.contains_key("pear")?, reader.metrics().requests), (true, 1));
//! # Ok::<(), skipstone::Error>(())
//! ```
//!
//! Every call blocks, and may be made inside an async runtime. `docs/remote.md` is the full guide.

// | file | job |
// | --- | --- |
// | `names`, `version` | the names of the objects; the format of a version object |
// | `history`, `retention` | finding and appending versions without a lock; removing old ones |
// | `publish` | the steps of a publish |
// | `source` | the local store's tables, entries and blobs |
// | `blob_planner`, `blob_selection` | choosing the `.blob` objects; tracking which blobs they hold |
// | `planner`, `liveness`, `run_probe`, `mask` | choosing each table's object; finding its dead entries |
// | `object_set`, `inventory`, `upload`, `content` | a version's objects; reusing them; uploading them; verifying both |
// | `open`, `selection`, `follower` | opening a URL; fetching the version to show; moving to a later one |
// | `reader` | a version as a file system |
// | `bucket`, `writer` | blocking reads and deletes; blocking writes |
// | `directory`, `permissions` | writes to a `file://` URL |
// | `location`, `s3`, `http` | URLs; credentials and other variables; the HTTP client |

mod blob_planner;
mod blob_selection;
mod bucket;
mod content;
mod directory;
mod follower;
mod history;
mod http;
mod inventory;
mod liveness;
mod location;
mod mask;
mod names;
mod object_set;
mod open;
mod permissions;
mod planner;
mod publish;
mod reader;
mod retention;
mod run_probe;
mod s3;
mod selection;
mod source;
mod upload;
mod version;
mod writer;

pub use location::Location;
pub use publish::{Keep, PublishOptions, Published};
