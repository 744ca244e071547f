//! A part of a table that is loaded on first use: its index, its filter or its cache slots.
//!
//! Without a memory budget the part is a `OnceLock`, and a reader borrows it. With one it can be
//! evicted, and a reader holds a guard.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwapOption, Guard};

use super::budget::{Evictable, MemoryBudget, Priority, Reservation};

/// What one use of a table without an optional part is assumed to cost: the read of a block.
const PENALTY_BYTES: usize = 4 << 10;

pub struct LazyPart<T> {
    /// Holds `None` if the table has no such part.
    permanent: OnceLock<Option<T>>,
    evictable: Option<Arc<EvictableCell<T>>>,
}

struct EvictableCell<T> {
    resident: ArcSwapOption<Resident<T>>,
    budget: Arc<MemoryBudget>,
    last_used_epoch: AtomicU64,
    /// An optional part that was evicted or refused waits until its absence has cost as many bytes as
    /// loading it will. So reloading at most doubles the bytes that are read.
    reload_delay_bytes: AtomicUsize,
}

pub struct Resident<T> {
    value: T,
    reservation: Reservation,
}

/// A loaded part, which stays valid if it is evicted meanwhile.
pub enum PartRef<'a, T> {
    Permanent(&'a T),
    Evictable(Guard<Option<Arc<Resident<T>>>>),
}

/// Keeps a part in memory for a long-lived reader, without borrowing its table.
pub struct HeldPart<T>(Option<Arc<Resident<T>>>);

impl<T> HeldPart<T> {
    /// For a part that is never evicted.
    pub const PERMANENT: Self = Self(None);
}

impl<T> Deref for PartRef<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        match self {
            Self::Permanent(value) => value,
            Self::Evictable(guard) => &guard.as_ref().expect("the guard is of a loaded part").value,
        }
    }
}

impl<T> PartRef<'_, T> {
    #[inline]
    pub fn into_held(self) -> HeldPart<T> {
        match self {
            Self::Permanent(_) => HeldPart::PERMANENT,
            Self::Evictable(guard) => HeldPart(Guard::into_inner(guard)),
        }
    }
}

impl<T: Send + Sync> Evictable for EvictableCell<T> {
    fn get_last_used_epoch(&self) -> u64 {
        self.last_used_epoch.load(Relaxed)
    }

    fn evict_part(&self) {
        if let Some(resident) = self.resident.swap(None) {
            self.reload_delay_bytes.store(resident.reservation.size_bytes, Relaxed);
        }
    }
}

impl<T: Send + Sync + 'static> EvictableCell<T> {
    fn peek_part(&self) -> Option<PartRef<'_, T>> {
        Some(self.resident.load()).filter(|guard| guard.is_some()).map(PartRef::Evictable)
    }

    #[inline(never)]
    fn use_part(&self) -> Option<PartRef<'_, T>> {
        // A part's readers write its cache line only once in an epoch.
        let epoch = self.budget.get_epoch();
        if self.last_used_epoch.load(Relaxed) != epoch {
            self.last_used_epoch.store(epoch, Relaxed);
        }
        self.peek_part()
    }

    /// If another thread has loaded the part meanwhile, returns that one.
    fn install_part(self: &Arc<Self>, new: Resident<T>, priority: Priority) -> PartRef<'_, T> {
        let mut resident = None;
        self.last_used_epoch.store(self.budget.get_epoch(), Relaxed);
        self.budget.register_part(Arc::downgrade(self) as _, priority, || {
            resident = self.resident.load_full();
            let is_first = resident.is_none();
            if is_first {
                resident = Some(Arc::new(new));
                self.resident.store(resident.clone());
            }
            is_first
        });
        PartRef::Evictable(Guard::from_inner(resident))
    }

    fn reserve_optional(&self, size_bytes: usize) -> Option<Reservation> {
        let delay_bytes = self.reload_delay_bytes.load(Relaxed);
        let reserve = || self.budget.reserve_bytes(size_bytes, Priority::Optional);
        let reservation = (delay_bytes == 0).then(reserve).flatten();
        if reservation.is_none() {
            let delay_bytes = if delay_bytes == 0 { size_bytes } else { delay_bytes };
            self.reload_delay_bytes.store(delay_bytes.saturating_sub(PENALTY_BYTES), Relaxed);
            self.budget.add_penalty(PENALTY_BYTES);
        }
        reservation
    }
}

impl<T: Send + Sync + 'static> LazyPart<T> {
    pub fn new(budget: Option<&Arc<MemoryBudget>>) -> Self {
        let create_cell = |budget: &Arc<MemoryBudget>| EvictableCell {
            resident: ArcSwapOption::empty(),
            budget: budget.clone(),
            last_used_epoch: AtomicU64::new(0),
            reload_delay_bytes: AtomicUsize::new(0),
        };
        Self { permanent: OnceLock::new(), evictable: budget.map(create_cell).map(Arc::new) }
    }

    /// A part that the table does not have.
    pub fn new_absent() -> Self {
        Self { permanent: None.into(), evictable: None }
    }

    /// The fast path of a store without a budget. `Some(None)` if the table has no such part.
    #[inline(always)]
    pub fn get_permanent(&self) -> Option<Option<&T>> {
        self.permanent.get().map(Option::as_ref)
    }

    /// The part if it is loaded. This counts as a use.
    #[inline(always)]
    pub fn get(&self) -> Option<PartRef<'_, T>> {
        match self.get_permanent() {
            Some(value) => value.map(PartRef::Permanent),
            None => self.evictable.as_ref()?.use_part(),
        }
    }

    /// Like [`get`](Self::get), for the hot paths: without a budget, no [`PartRef`] is built and moved.
    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(&T) -> R) -> Option<R> {
        match self.get_permanent() {
            Some(value) => value.map(read),
            None => self.with_evictable(read),
        }
    }

    #[cold]
    #[inline(never)]
    fn with_evictable<R>(&self, read: impl FnOnce(&T) -> R) -> Option<R> {
        self.evictable.as_ref()?.use_part().map(|part| read(&part))
    }

    /// Like [`get`](Self::get), but does not delay an eviction.
    pub fn peek(&self) -> Option<PartRef<'_, T>> {
        match self.get_permanent() {
            Some(value) => value.map(PartRef::Permanent),
            None => self.evictable.as_ref()?.peek_part(),
        }
    }

    /// `held` must have come from this part.
    #[inline(always)]
    pub fn get_held<'a>(&'a self, held: &'a HeldPart<T>) -> &'a T {
        match &held.0 {
            Some(resident) => &resident.value,
            None => self.get_permanent().flatten().expect("a held part has been loaded"),
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.get_permanent(), Some(None))
    }

    pub fn needs_load(&self) -> bool {
        !self.is_absent() && self.peek().is_none()
    }

    /// Stores a part that a read cannot do without.
    pub fn insert_required(&self, value: T, size_bytes: usize) -> PartRef<'_, T> {
        let part = match &self.evictable {
            None => self.permanent.get_or_init(|| Some(value)).as_ref().map(PartRef::Permanent),
            Some(cell) => {
                cell.budget.reserve_bytes(size_bytes, Priority::Required).map(|reservation| {
                    cell.install_part(Resident { value, reservation }, Priority::Required)
                })
            }
        };
        part.expect("a required part is neither absent nor refused")
    }

    /// Loads a part that only saves time, unless the budget refuses its `size_bytes`. If `read` returns
    /// `None`, the part is absent from then on.
    pub fn load_optional<E>(
        &self,
        size_bytes: usize,
        read: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Option<PartRef<'_, T>>, E> {
        let value = match &self.evictable {
            _ if self.permanent.get().is_some() => None,
            None => read()?,
            Some(cell) => {
                let Some(reservation) = cell.reserve_optional(size_bytes) else { return Ok(None) };
                if let Some(value) = read()? {
                    let resident = Resident { value, reservation };
                    return Ok(Some(cell.install_part(resident, Priority::Optional)));
                }
                None
            }
        };
        Ok(self.permanent.get_or_init(|| value).as_ref().map(PartRef::Permanent))
    }
}
