//! Which blobs a version holds: the required ones, and the others in the objects that it reuses.
//!
//! It keeps one bit for each pointer, and reads the pointers again from the tables' blob reference
//! blocks. So only the pointers of one table or of one object are in memory at a time.

use std::collections::BTreeMap;

use super::liveness::find_required_pointers;
use super::mask::Bitmap;
use super::source::{Checkpoint, PointerReader, SourceTable};
use crate::engine::format::{BlobPointer, FileName};
use crate::error::Result;

#[derive(Default)]
pub struct BlobSelection {
    /// The tables that have pointers.
    tables: BTreeMap<FileName, TablePointers>,
    /// The size of the required blobs of each origin that has any.
    required_bytes_by_origin: BTreeMap<u64, u64>,
}

struct TablePointers {
    reader: PointerReader,
    /// For each origin, the indexes in its pointer list of the blobs that are not selected.
    omitted_by_origin: BTreeMap<u64, Bitmap>,
}

impl BlobSelection {
    /// Selects the required blobs. It reads each table that has pointers.
    pub fn select_required_blobs(checkpoint: &Checkpoint) -> Result<Self> {
        let mut selection = Self::default();
        for (run_index, run) in checkpoint.runs.iter().enumerate() {
            for table in run {
                let Some(reader) = table.open_pointer_reader()? else { continue };
                let required =
                    find_required_pointers(checkpoint, table, &checkpoint.runs[..run_index])?;
                selection.add_table(table.get_name(), reader, &required)?;
            }
        }
        Ok(selection)
    }

    fn add_table(
        &mut self,
        name: FileName,
        reader: PointerReader,
        required: &[BlobPointer],
    ) -> Result<()> {
        let pointers = reader.read_pointers(|_| true)?;
        for pointer in required {
            pointers.binary_search(pointer).map_err(|_| reader.create_unlisted_error(*pointer))?;
            *self.required_bytes_by_origin.entry(pointer.address.origin).or_default() +=
                u64::from(pointer.stored_bytes);
        }
        let lists = pointers.chunk_by(|a, b| a.address.origin == b.address.origin);
        let omitted_by_origin =
            lists.map(|list| (list[0].address.origin, mark_omitted(list, required))).collect();
        self.tables.insert(name, TablePointers { reader, omitted_by_origin });
        Ok(())
    }

    pub fn has_pointers(&self) -> bool {
        !self.tables.is_empty()
    }

    pub fn get_required_bytes_by_origin(&self) -> &BTreeMap<u64, u64> {
        &self.required_bytes_by_origin
    }

    /// Returns the pointers to the selected blobs of `origins`, in ascending order.
    pub fn list_selected_pointers(&self, origins: &[u64]) -> Result<Vec<BlobPointer>> {
        self.list_pointers(origins, |is_omitted| !is_omitted)
    }

    /// Returns the pointers of all entries into `origins`, in ascending order.
    pub fn list_all_pointers(&self, origins: &[u64]) -> Result<Vec<BlobPointer>> {
        self.list_pointers(origins, |_| true)
    }

    fn list_pointers(
        &self,
        origins: &[u64],
        accepts_bit: fn(bool) -> bool,
    ) -> Result<Vec<BlobPointer>> {
        let mut pointers = Vec::new();
        for table in self.tables.values() {
            for &origin in origins {
                pointers.extend(table.filter_pointers(origin, accepts_bit)?);
            }
        }
        pointers.sort_unstable();
        pointers.dedup();
        Ok(pointers)
    }

    /// Selects, of the blobs of `origins`, exactly those in the ascending `index` of an object.
    pub fn select_object_blobs(&mut self, origins: &[u64], index: &[BlobPointer]) -> Result<()> {
        for table in self.tables.values_mut() {
            for origin in origins {
                if let Some(omitted) = table.omitted_by_origin.get_mut(origin)
                    && !omitted.is_empty()
                {
                    *omitted =
                        mark_omitted(&table.reader.read_pointers(|other| other == *origin)?, index);
                }
            }
        }
        Ok(())
    }

    /// Returns the pointers of `table` to blobs that are not selected, in ascending order.
    pub fn list_omitted_pointers(&self, table: &SourceTable) -> Result<Vec<BlobPointer>> {
        let mut pointers = Vec::new();
        if let Some(table) = self.tables.get(&table.get_name()) {
            for (&origin, _) in
                table.omitted_by_origin.iter().filter(|(_, omitted)| !omitted.is_empty())
            {
                pointers.extend(table.filter_pointers(origin, |is_omitted| is_omitted)?);
            }
        }
        Ok(pointers)
    }
}

impl TablePointers {
    /// Returns the pointers into `origin` whose bit in `omitted_by_origin` passes `accepts_bit`.
    fn filter_pointers(
        &self,
        origin: u64,
        accepts_bit: fn(bool) -> bool,
    ) -> Result<Vec<BlobPointer>> {
        let Some(omitted) = self.omitted_by_origin.get(&origin) else { return Ok(Vec::new()) };
        let pointers = self.reader.read_pointers(|other| other == origin)?.into_iter().enumerate();
        let matching = pointers.filter(|&(index, _)| accepts_bit(omitted.contains(index)));
        Ok(matching.map(|(_, pointer)| pointer).collect())
    }
}

/// Marks each of `pointers` that the ascending `selected` lacks.
fn mark_omitted(pointers: &[BlobPointer], selected: &[BlobPointer]) -> Bitmap {
    pointers.iter().map(|pointer| selected.binary_search(pointer).is_err()).collect()
}
