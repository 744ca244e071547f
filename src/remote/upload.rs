//! Uploads files concurrently, and verifies each as it is read.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};

use super::content::ContentVerifier;
use super::names::ObjectId;
use super::source::SourceFile;
use super::writer::ObjectWriter;
use crate::error::{IoContext, Result};

/// This also bounds the number of purged tables in scratch space.
const MAX_CONCURRENT_UPLOADS: usize = 8;

/// The ETag of a completed upload.
type Completion = Result<(ObjectId, Option<String>)>;

#[derive(Default)]
pub struct UploadSummary {
    pub file_count: u64,
    pub size_bytes: u64,
    pub etags: BTreeMap<ObjectId, String>,
}

pub struct Uploader<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    writer: &'env ObjectWriter,
    sender: Sender<thread::Result<Completion>>,
    receiver: Receiver<thread::Result<Completion>>,
    running_count: usize,
    summary: UploadSummary,
}

impl<'scope, 'env> Uploader<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, writer: &'env ObjectWriter) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            scope,
            writer,
            sender,
            receiver,
            running_count: 0,
            summary: UploadSummary::default(),
        }
    }

    /// Starts to upload `file` as the object `id`, once fewer than `MAX_CONCURRENT_UPLOADS` are
    /// running. The error may be that of an earlier upload.
    pub fn start_upload(&mut self, id: ObjectId, file: SourceFile) -> Result<()> {
        self.wait_for_uploads(MAX_CONCURRENT_UPLOADS - 1)?;
        self.summary.file_count += 1;
        self.summary.size_bytes += file.content.get_size_bytes();
        let (writer, sender) = (self.writer, self.sender.clone());
        let run = move || {
            let upload = std::panic::AssertUnwindSafe(|| Ok((id, upload_file(writer, id, &file)?)));
            let _ = sender.send(std::panic::catch_unwind(upload));
        };
        thread::Builder::new()
            .spawn_scoped(self.scope, run)
            .with_io_context("start a thread to upload", id.format_name().as_ref())?;
        self.running_count += 1;
        Ok(())
    }

    pub fn finish(mut self) -> Result<UploadSummary> {
        self.wait_for_uploads(0).map(|()| self.summary)
    }

    fn wait_for_uploads(&mut self, max_running_count: usize) -> Result<()> {
        while self.running_count > max_running_count {
            let completion = self.receiver.recv().expect("`self` holds a sender");
            self.running_count -= 1;
            let (id, etag) = completion.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            self.summary.etags.extend(etag.map(|etag| (id, etag)));
        }
        Ok(())
    }
}

/// The last part is withheld unless all parts match the expected content, so a corrupt file never
/// becomes an object.
fn upload_file(writer: &ObjectWriter, id: ObjectId, file: &SourceFile) -> Result<Option<String>> {
    let mut verifier = ContentVerifier::new(&file.content);
    let parts = file.content.split_into_parts().map(|range| {
        let is_last = range.end == file.content.get_size_bytes();
        let part = file.read_object_range(range)?;
        verifier.add_bytes(&part);
        if is_last && !verifier.is_match() {
            return Err(file.create_mismatch_error());
        }
        Ok(part)
    });
    writer.put_object(&id.format_name(), parts)
}
