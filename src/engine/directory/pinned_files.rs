//! Open descriptors for the files of one version, held by a process that cannot keep the writer from
//! deleting them. A deleted file stays readable through its descriptor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::files::RandomAccessFile;
use crate::engine::format::FileName;
use crate::error::Result;
use crate::fs::FileSystem;

/// The descriptors that are pinned on file systems which share the process's budget.
static PROCESS_PINNED_COUNT: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Default)]
pub struct PinnedFiles(BTreeMap<FileName, PinState>);

#[derive(Clone)]
pub(super) enum PinState {
    Open(Arc<(RandomAccessFile, DescriptorPermit)>),
    /// The file existed, but the budget had no descriptor for it.
    Closed,
    Missing,
}

pub(super) struct DescriptorPermit {
    is_counted_for_process: bool,
}

impl DescriptorPermit {
    /// `open_count` is the number of files that the caller has pinned so far.
    fn acquire(budget: usize, is_shared: bool, open_count: usize) -> Option<Self> {
        let add_one = |count| (count < budget).then_some(count + 1);
        let is_granted = match is_shared {
            true => PROCESS_PINNED_COUNT.try_update(Relaxed, Relaxed, add_one).is_ok(),
            false => open_count < budget,
        };
        is_granted.then(|| Self { is_counted_for_process: is_shared })
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        PROCESS_PINNED_COUNT.fetch_sub(self.is_counted_for_process.into(), Relaxed);
    }
}

impl PinnedFiles {
    /// Pins `names` in order, while the budget of `fs` lasts. A file that `self` has pinned is not
    /// opened again. `open_file` returns `None` for a missing file.
    pub(super) fn create_successor(
        &self,
        names: impl Iterator<Item = FileName>,
        fs: &dyn FileSystem,
        open_file: impl Fn(FileName) -> Result<Option<RandomAccessFile>>,
    ) -> Result<Self> {
        let (budget, is_shared) = (fs.open_file_budget(), fs.shares_open_file_budget());
        let (mut states, mut open_count) = (BTreeMap::new(), 0);
        for name in names {
            let state = match self.0.get(&name) {
                Some(state @ (PinState::Open(_) | PinState::Missing)) => state.clone(),
                previous => match DescriptorPermit::acquire(budget, is_shared, open_count) {
                    Some(permit) => open_file(name)?
                        .map_or(PinState::Missing, |file| PinState::Open(Arc::new((file, permit)))),
                    None if previous.is_some() || open_file(name)?.is_some() => PinState::Closed,
                    None => PinState::Missing,
                },
            };
            open_count += usize::from(matches!(state, PinState::Open(_)));
            states.insert(name, state);
        }
        Ok(Self(states))
    }

    pub(super) fn get_state(&self, name: FileName) -> Option<&PinState> {
        self.0.get(&name)
    }

    pub fn remove_file(&mut self, name: FileName) {
        self.0.remove(&name);
    }

    /// The files that did not exist when they were to be pinned.
    pub fn iter_missing_files(&self) -> impl Iterator<Item = FileName> {
        self.0.iter().filter(|(_, state)| matches!(state, PinState::Missing)).map(|(&name, _)| name)
    }
}
