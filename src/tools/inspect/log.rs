//! Describes a WAL or an edit log.

use std::ops::Range;

use super::manifest::describe_edit;
use super::part::{Blob, Part, Parts, Record, create_number_fact, create_part, create_text_fact};
use crate::engine::format::{
    BlobAddress, BlobPointer, DecodeResult, Entry, FileType, Mutation, Value, WalId,
};
use crate::engine::version::decode_edit;
use crate::engine::wal::{LOG_HEADER_BYTES, LogId, LogReader, LogRecord};
use crate::error::Result;

pub fn describe_log(id: LogId, log: &LogReader, with_records: bool) -> Parts<'_> {
    let header_facts = vec![
        create_number_fact("log", id.get_type_and_number().1),
        create_number_fact("format", log.get_format_version()),
    ];
    let mut end = LOG_HEADER_BYTES;
    let parts = log.iter_records().map(Some).chain([None]).flat_map(move |record| {
        let gap = end..record.as_ref().map_or(log.get_bytes().len(), |(range, _)| range.start);
        let gap = (!gap.is_empty()).then(|| {
            let fact = match log.get_bytes()[gap.clone()].iter().all(|&byte| byte == 0) {
                true => create_text_fact("holds", "zeros, preallocated for more records"),
                false => create_text_fact("damage", "no record: a torn tail, or corruption"),
            };
            create_part("unused", gap.start as u64..gap.end as u64, Ok(vec![fact]))
        });
        let record = record.map(|(range, record)| {
            end = range.end;
            let span = range.start as u64..range.end as u64;
            match id {
                LogId::Wal(id) => describe_batch(id, log, span, &record, with_records),
                LogId::EditLog(_) => {
                    describe_edit(span, decode_edit(log, range.start, &record), with_records)
                }
            }
        });
        gap.into_iter().chain(record)
    });
    Box::new(
        [create_part("header", 0..LOG_HEADER_BYTES as u64, Ok(header_facts))]
            .into_iter()
            .chain(parts),
    )
}

fn describe_batch(
    id: WalId,
    wal: &LogReader,
    span: Range<u64>,
    record: &LogRecord,
    with_records: bool,
) -> Result<Part> {
    let mut records = Vec::new();
    let facts = wal.decode_batch(record).and_then(|decoded| {
        let batch = decoded.as_batch();
        for (Mutation { key, value }, index) in batch.iter().zip(0..).filter(|_| with_records) {
            let entry = Entry { sequence: record.sequence.plus(index), value };
            records.push(describe_mutation(id, wal, key, entry)?);
        }
        let mut facts = vec![
            create_number_fact("changes", batch.mutation_count),
            create_number_fact("first sequence", record.sequence.0),
            create_number_fact("durable up to", record.durable_sequence.0),
        ];
        let is_compressed =
            |mutation: &Mutation| matches!(mutation.value.get_content(), Value::Compressed(_));
        if let count @ 1.. = batch.iter().filter(is_compressed).count() {
            facts.push(create_number_fact("compressed values", count));
        }
        Ok(facts)
    });
    let facts = facts
        .map_err(|error| FileType::WAL.convert_error(error, wal.get_path(), span.start, "batch"));
    Ok(Part { records, ..create_part("batch", span, facts)? })
}

fn describe_mutation(id: WalId, wal: &LogReader, key: &[u8], entry: Entry) -> DecodeResult<Record> {
    let mut record = Record::new(key, entry);
    if let Value::Compressed(stored) = entry.value.get_content() {
        let offset = (stored.as_ptr().addr() - wal.get_bytes().as_ptr().addr()) as u64;
        let pointer = BlobPointer::new(BlobAddress { origin: id.0, offset }, stored, true);
        record.value = Some(pointer.unpack_value(stored.to_vec())?);
        record.blob = Some(Blob::new(pointer));
    }
    Ok(record)
}
