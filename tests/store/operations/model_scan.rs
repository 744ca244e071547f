//! The specification of an iterator.

use std::ops::Range;

use super::data::Data;

#[derive(Clone)]
pub struct ModelScan {
    entries: Vec<(Data, Data)>,
    /// The indexes of the entries that are still to be yielded.
    remaining: Range<usize>,
    /// The argument of a seek that no step has followed yet.
    seek_key: Option<Data>,
}

impl ModelScan {
    pub fn new(entries: Vec<(Data, Data)>) -> Self {
        Self { remaining: 0..entries.len(), entries, seek_key: None }
    }

    pub fn seek(&mut self, key: &Data) {
        self.seek_key = Some(key.clone());
    }
}

impl Iterator for ModelScan {
    type Item = (Data, Data);

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(key) = self.seek_key.take() {
            self.remaining =
                self.entries.partition_point(|entry| entry.0 < key)..self.entries.len();
        }
        self.remaining.next().map(|index| self.entries[index].clone())
    }
}

impl DoubleEndedIterator for ModelScan {
    fn next_back(&mut self) -> Option<Self::Item> {
        if let Some(key) = self.seek_key.take() {
            self.remaining = 0..self.entries.partition_point(|entry| entry.0 <= key);
        }
        self.remaining.next_back().map(|index| self.entries[index].clone())
    }
}
