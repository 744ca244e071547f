//! Describes a `.blob` file. A blob file that is a WAL is described as a WAL.

use super::part::{Parts, create_number_fact, create_part, create_text_fact};
use crate::engine::blob::{BLOB_FOOTER_BYTES, BlobFile, BlobFooter};
use crate::engine::directory::Directory;
use crate::engine::format::{BlobFileId, FileName, FileType};
use crate::engine::table::TableContext;
use crate::error::Result;
use crate::tools::blob_reader::get_blob_range;

pub fn describe_blob_file(directory: &Directory, id: BlobFileId) -> Result<Parts<'static>> {
    let file = BlobFile::new(&TableContext::without_cache(directory, 1), FileName::Blob(id));
    let footer = file.file.with(BlobFooter::read)?;
    let (index_facts, index) = match file.file.with(|file| footer.read_index(file)) {
        Ok(index) => (Ok(vec![create_number_fact("blobs", index.len())]), index),
        Err(error) => (Err(error), Vec::new()),
    };
    let footer_facts = vec![
        create_number_fact("index at", footer.index.start),
        create_text_fact("content hash", format!("{:032x}", footer.content_hash)),
        create_number_fact("format", FileType::BLOB.format_version),
    ];
    let footer_span = footer.index.end..footer.index.end + BLOB_FOOTER_BYTES;
    let tail = [
        create_part("index", footer.index, index_facts),
        create_part("footer", footer_span, Ok(footer_facts)),
    ];
    let blobs = index.into_iter().enumerate().map(move |(number, (pointer, offset))| {
        let span = get_blob_range(pointer, offset);
        let facts = file.read_value(pointer, span.clone()).map(|value| {
            let mut facts = vec![
                create_number_fact("origin", pointer.address.origin),
                create_number_fact("origin offset", pointer.address.offset),
            ];
            if pointer.is_compressed {
                facts.push(create_number_fact("bytes before compression", value.len()));
            }
            facts
        });
        create_part(format!("blob {number}"), span, facts)
    });
    Ok(Box::new(blobs.chain(tail)))
}
