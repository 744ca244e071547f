//! `publish`: a checkpoint in object storage.

use std::io::Write;

use anyhow::Result;
use clap::Args;

use crate::input::store::ReadArgs;
use crate::output::json::Format;

#[derive(Args)]
#[cfg_attr(not(feature = "remote"), allow(dead_code))]
pub struct Publish {
    #[command(flatten)]
    store: ReadArgs,
    /// s3://BUCKET/PATH or file:///DIRECTORY
    url: String,
    /// Then remove all but the latest COUNT versions [default: keep all, or 1 with --purge]
    #[arg(long, value_name = "COUNT")]
    keep: Option<usize>,
    /// Also replace the published objects that hold deleted or overwritten values, and remove the
    /// older versions unless --keep is given
    #[arg(long)]
    purge: bool,
    /// Download and verify each S3 object before reusing it, even if its ETag is unchanged
    #[arg(long)]
    verify: bool,
    /// Publish even if URL holds a store with another ID
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    format: Format,
}

#[cfg(not(feature = "remote"))]
pub fn run(_: &Publish, _: &mut impl Write) -> Result<()> {
    anyhow::bail!(crate::input::store::NOT_BUILT)
}

#[cfg(feature = "remote")]
pub fn run(args: &Publish, out: &mut impl Write) -> Result<()> {
    use skipstone::remote::{Keep, PublishOptions, Published};

    use crate::output::report::{count, plural, size};

    let mut options =
        PublishOptions::new().purge(args.purge).verify(args.verify).replace(args.replace);
    if let Some(count) = args.keep {
        options = options.keep(Keep::Last(count));
    }
    let spinner = crate::output::progress::spinner("publishing");
    let published = crate::input::store::retry_if_outdated(|| {
        Ok(args.store.open()?.publish_with_options(&args.url, &options)?)
    })?;
    drop(spinner);
    let Published {
        version,
        is_new,
        files,
        uploaded_files,
        uploaded_bytes,
        removed_versions,
        removed_files,
        unreadable_version,
        ..
    } = published;
    if args.format.json {
        return crate::output::json::print(
            out,
            serde_json::json!({
                "version": version,
                "is_new": is_new,
                "files": files,
                "uploaded_files": uploaded_files,
                "uploaded_bytes": uploaded_bytes,
                "removed_versions": removed_versions,
                "removed_files": removed_files,
                "unreadable_version": unreadable_version,
            }),
        );
    }
    let (uploaded, files, bytes) =
        (count(uploaded_files), plural(files, "file"), size(uploaded_bytes));
    match is_new {
        true => writeln!(
            out,
            "Published version {version}: uploaded {uploaded} of its {files}, {bytes}."
        ),
        false => writeln!(out, "Nothing has changed since version {version}."),
    }?;
    if removed_versions + removed_files > 0 {
        let versions = plural(removed_versions, "old version");
        writeln!(out, "Removed {versions} and {}.", plural(removed_files, "unused file"))?;
    }
    if let Some(number) = unreadable_version {
        writeln!(out, "Removed nothing, because the kept version {number} cannot be read.")?;
    }
    Ok(())
}
