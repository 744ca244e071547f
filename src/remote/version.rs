//! The version object, which lists the files of one published version.
//!
//! ```text
//! format 2 | magic: 8 bytes | format: u32 | fields ... | crc: u32 |
//! field    | tag: varint | payload: string |
//!
//! format 1 | magic: 8 bytes | format: u32 | files: list | crc: u32 |
//! file     | name: string | tail: string | file bytes, or 0: varint | object id, unless 0 |
//!
//! object id | hash: 16 bytes | created in version: varint |
//! ```
//!
//! The modules `version_tag` and `file_tag` give the payloads. A decoder skips tags that it does
//! not know, so only a field that readers must understand needs a new format number.

use std::collections::BTreeMap;
use std::path::Path;

use super::names::ObjectId;
use crate::coding::{Decoder, Encode, append_checksum, verify_checksum};
use crate::engine::format::{FileName, MAX_ID, StoreId, Timestamp};
use crate::error::{Error, Result};

const MAGIC: [u8; 8] = *b"SKIP-PUB";
/// The format of the version objects that this build writes.
const PUBLISHED_FORMAT: u32 = 2;

/// The fields of a version.
mod version_tag {
    /// Repeated: `| the fields of a file ... |`
    pub const FILE: u64 = 1;
    /// Repeated: `| object id | ETag: string |`
    pub const ETAG: u64 = 2;
    /// Optional: `| store ID: 16 bytes |`
    pub const STORE_ID: u64 = 3;
}

/// The fields of a file.
mod file_tag {
    pub const NAME: u64 = 1;
    pub const TAIL: u64 = 2;
    /// `| file bytes: varint | object id |`
    pub const OBJECT: u64 = 3;
    /// `| source hash: 16 bytes | mask bytes: varint | filter bytes: varint | expired through: varint |`
    pub const DERIVATION: u64 = 4;
}

#[derive(Default)]
pub struct PublishedVersion {
    /// `None` if the version object or its source store has format 1.
    pub store_id: Option<StoreId>,
    pub files: BTreeMap<FileName, PublishedFile>,
    /// The ETag that each object had when its content was known to be valid.
    pub etags: BTreeMap<ObjectId, String>,
}

#[derive(Clone, Default, PartialEq)]
pub struct PublishedFile {
    /// The last bytes of the file, which a reader then need not request: a table from its
    /// properties on, the footer of a filter file or a blob file, or the whole manifest.
    pub tail: Vec<u8>,
    /// `None` if `tail` is the whole file.
    pub object: Option<StoredObject>,
    /// `None` if the file is identical to the local one, or is a blob file.
    pub derivation: Option<Derivation>,
}

/// The object that starts with a file's bytes.
#[derive(Clone, Copy, PartialEq)]
pub struct StoredObject {
    pub id: ObjectId,
    pub file_bytes: u64,
}

/// Describes a purged table or its filter file, so that a later publish can prove it reusable.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Derivation {
    /// The hash of what the file was built from. It covers no purged entry.
    pub source_hash: u128,
    /// The size of the `KeyMask` that follows a purged table in its object.
    pub mask_bytes: u64,
    /// The size of the file's filter block.
    pub filter_bytes: u64,
    /// A purged table has no value that expires through this time.
    pub expired_through: Timestamp,
}

impl PublishedFile {
    pub fn get_size_bytes(&self) -> u64 {
        self.object.map_or(self.tail.len() as u64, |object| object.file_bytes)
    }

    fn is_valid(&self) -> bool {
        (self.tail.len() as u64..MAX_ID).contains(&self.get_size_bytes())
            && self.derivation.is_none_or(|derivation| derivation.mask_bytes < MAX_ID)
    }
}

impl PublishedVersion {
    pub fn iterate_objects(&self) -> impl Iterator<Item = StoredObject> {
        self.files.values().filter_map(|file| file.object)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.put_u32(PUBLISHED_FORMAT);
        if let Some(StoreId(id)) = self.store_id {
            put_field(&mut out, version_tag::STORE_ID, |out| out.extend(id.to_le_bytes()));
        }
        for (name, file) in &self.files {
            put_field(&mut out, version_tag::FILE, |out| encode_file(out, *name, file));
        }
        for (id, etag) in &self.etags {
            put_field(&mut out, version_tag::ETAG, |out| {
                encode_object_id(out, *id);
                out.put_string(etag.as_bytes());
            });
        }
        append_checksum(&mut out, 0);
        out
    }

    /// `url` names the object in errors.
    pub fn decode(bytes: &[u8], url: &str) -> Result<Self> {
        let create_error = || Error::corrupt(Path::new(url), 0, "invalid version object");
        let content = verify_checksum(bytes).and_then(|bytes| bytes.strip_prefix(&MAGIC));
        let mut input = Decoder(content.ok_or_else(create_error)?);
        let version = match input.u32().ok_or_else(create_error)? {
            1 => decode_format_1(input),
            PUBLISHED_FORMAT => decode_format_2(input),
            found => {
                let (path, supported) = (url.into(), PUBLISHED_FORMAT);
                return Err(Error::UnsupportedFormat { path, found, supported });
            }
        };
        let is_valid = |version: &Self| {
            version.files.contains_key(&FileName::Manifest)
                && version.files.values().all(PublishedFile::is_valid)
        };
        version.filter(is_valid).ok_or_else(create_error)
    }
}

fn put_field(out: &mut Vec<u8>, tag: u64, put_payload: impl FnOnce(&mut Vec<u8>)) {
    let mut payload = Vec::new();
    put_payload(&mut payload);
    out.put_varint(tag);
    out.put_string(&payload);
}

fn encode_file(out: &mut Vec<u8>, name: FileName, file: &PublishedFile) {
    put_field(out, file_tag::NAME, |out| out.extend(name.to_string().as_bytes()));
    put_field(out, file_tag::TAIL, |out| out.extend(&file.tail));
    if let Some(object) = file.object {
        put_field(out, file_tag::OBJECT, |out| {
            out.put_varint(object.file_bytes);
            encode_object_id(out, object.id);
        });
    }
    if let Some(derivation) = file.derivation {
        put_field(out, file_tag::DERIVATION, |out| {
            out.extend(derivation.source_hash.to_le_bytes());
            out.put_varint(derivation.mask_bytes);
            out.put_varint(derivation.filter_bytes);
            out.put_varint(derivation.expired_through.0);
        });
    }
}

fn encode_object_id(out: &mut Vec<u8>, id: ObjectId) {
    out.extend(id.hash.to_le_bytes());
    out.put_varint(id.created_in_version);
}

fn decode_format_2(mut input: Decoder) -> Option<PublishedVersion> {
    let mut version = PublishedVersion::default();
    while !input.0.is_empty() {
        let (tag, mut payload) = (input.varint()?, Decoder(input.string()?));
        match tag {
            version_tag::FILE => version.files.extend([decode_file(payload)?]),
            version_tag::STORE_ID => {
                version.store_id = Some(StoreId(u128::from_le_bytes(payload.array()?)));
            }
            version_tag::ETAG => {
                let id = decode_object_id(&mut payload)?;
                version.etags.insert(id, str::from_utf8(payload.string()?).ok()?.into());
            }
            _ => {}
        }
    }
    Some(version)
}

fn decode_file(mut input: Decoder) -> Option<(FileName, PublishedFile)> {
    let (mut name, mut file) = (None, PublishedFile::default());
    while !input.0.is_empty() {
        let (tag, mut payload) = (input.varint()?, Decoder(input.string()?));
        match tag {
            file_tag::NAME => name = decode_file_name(payload.0),
            file_tag::TAIL => file.tail = payload.0.to_vec(),
            file_tag::OBJECT => {
                let (file_bytes, id) = (payload.varint()?, decode_object_id(&mut payload)?);
                file.object = Some(StoredObject { id, file_bytes });
            }
            file_tag::DERIVATION => {
                file.derivation = Some(Derivation {
                    source_hash: u128::from_le_bytes(payload.array()?),
                    mask_bytes: payload.varint()?,
                    filter_bytes: payload.varint()?,
                    expired_through: Timestamp(payload.varint().unwrap_or(0)),
                });
            }
            _ => {}
        }
    }
    Some((name?, file))
}

fn decode_format_1(mut input: Decoder) -> Option<PublishedVersion> {
    let mut version = PublishedVersion::default();
    for _ in 0..input.varint()? {
        let (name, tail) = (decode_file_name(input.string()?)?, input.string()?.to_vec());
        let object = match input.varint()? {
            0 => None,
            file_bytes => Some(StoredObject { id: decode_object_id(&mut input)?, file_bytes }),
        };
        version.files.insert(name, PublishedFile { tail, object, derivation: None });
    }
    input.0.is_empty().then_some(version)
}

fn decode_file_name(bytes: &[u8]) -> Option<FileName> {
    FileName::parse(str::from_utf8(bytes).ok()?)
}

fn decode_object_id(input: &mut Decoder) -> Option<ObjectId> {
    let hash = u128::from_le_bytes(input.array()?);
    Some(ObjectId { hash, created_in_version: input.varint()? })
}
