//! How many dead bytes a store may keep. A byte is dead if no reader can see it: it belongs to a
//! tombstone, or to an entry or a blob that was overwritten or deleted.

use crate::engine::settings::{Compaction, Settings};

/// Fewer dead bytes are never worth a flush or a compaction.
const MIN_RECLAIMABLE_BYTES: f64 = (128 << 10) as f64;

/// Reclaiming a byte costs less the longer it waits, since more of its neighbours die meanwhile. So
/// a store that is taking writes keeps more dead bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteLoad {
    Busy,
    Idle,
}

/// The dead bytes that a store of `total_bytes` may keep.
pub fn compute_dead_bytes_limit(total_bytes: u64, settings: &Settings, load: WriteLoad) -> u64 {
    let size_ratio = f64::from(settings.size_ratio);
    // Dead bytes for each live byte. Leveling keeps `1 / (size_ratio - 1)` by its shape alone.
    let idle_ratio = match settings.compaction {
        Compaction::Leveled | Compaction::LazyLeveled => {
            1.05 * size_ratio / (size_ratio - 1.0) - 1.0
        }
        Compaction::Tiered => 1.0,
    };
    let (ratio, max_fraction) = match load {
        WriteLoad::Idle => (idle_ratio, 0.5),
        WriteLoad::Busy => (idle_ratio + 1.0, 0.875),
    };
    // Solves `dead = ratio * live + level0_bytes`. The second limit serves small stores.
    let limit = (ratio * total_bytes as f64 + settings.level0_bytes() as f64) / (1.0 + ratio);
    limit.min(max_fraction * total_bytes as f64).max(MIN_RECLAIMABLE_BYTES) as u64
}
