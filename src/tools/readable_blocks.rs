//! The valid blocks of a table, and a cursor over them.

use std::collections::VecDeque;
use std::ops::Range;

use crate::engine::cursor::Cursor;
use crate::engine::format::{Entry, KeyRange, Sequence};
use crate::engine::table::{Block, TableFile, unpack_block};
use crate::error::Result;

#[derive(Clone)]
pub struct ReadableBlocks {
    pub file: TableFile,
    /// In key order.
    blocks: VecDeque<Range<u64>>,
    /// The first key and the last, unless there are no blocks.
    pub keys: Option<(Vec<u8>, Vec<u8>)>,
    /// `None` if only a manifest could give it: the table is ingested, or its properties are corrupt.
    pub base_sequence: Option<Sequence>,
}

impl ReadableBlocks {
    pub fn new(file: TableFile) -> Self {
        Self { file, blocks: VecDeque::new(), keys: None, base_sequence: None }
    }

    pub fn add(&mut self, block: Range<u64>, first_key: Vec<u8>, last_key: Vec<u8>) {
        self.blocks.push_back(block);
        self.keys.get_or_insert((first_key, Vec::new())).1 = last_key;
    }

    pub fn overlaps_range(&self, range: &KeyRange) -> bool {
        self.keys
            .as_ref()
            .is_some_and(|(first, last)| range.ends_after(first) && range.start <= *last)
    }

    /// Whether all keys of `self` are less than those of `other`.
    pub fn is_before(&self, other: &Self) -> bool {
        self.keys.as_ref().map(|keys| &keys.1) < other.keys.as_ref().map(|keys| &keys.0)
    }
}

pub struct ReadableBlocksCursor {
    /// What is still to be read, in key order.
    run: VecDeque<ReadableBlocks>,
    block: Vec<u8>,
    position: usize,
    key: Vec<u8>,
}

impl ReadableBlocksCursor {
    pub fn start(run: Vec<ReadableBlocks>) -> Result<Option<Self>> {
        let mut cursor = Self { run: run.into(), block: Vec::new(), position: 0, key: Vec::new() };
        Ok(cursor.next_block()?.then_some(cursor))
    }

    fn next_block(&mut self) -> Result<bool> {
        while let Some(ReadableBlocks { file, blocks, .. }) = self.run.front_mut() {
            let Some(range) = blocks.pop_front() else {
                self.run.pop_front();
                continue;
            };
            let mut buffer = file.read(range.clone())?;
            let len = buffer.len();
            let block = unpack_block(&mut buffer, 0..len, len);
            self.block = buffer
                [block.map_err(|error| file.convert_block_error(range.start, error))?]
            .to_vec();
            self.position = 0;
            Block::new(&self.block).copy_key(0, &mut self.key);
            return Ok(true);
        }
        Ok(false)
    }
}

impl Cursor for ReadableBlocksCursor {
    fn key(&self) -> &[u8] {
        &self.key
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let base_sequence = self.run[0].base_sequence.unwrap_or_default();
        let entries = Block::new(&self.block).entries(self.position);
        entries.map(move |entry| entry.with_base_sequence(base_sequence))
    }

    fn advance(&mut self) -> Result<bool> {
        let block = Block::new(&self.block);
        self.position += 1;
        if self.position == block.len() {
            return self.next_block();
        }
        block.copy_key(self.position, &mut self.key);
        Ok(true)
    }
}
