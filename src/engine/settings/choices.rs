//! The options that are enums.

/// What a write that has returned will survive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// Power loss. Each write waits for the disk, and writers that overlap share the wait.
    #[default]
    Synced,
    /// A process crash; and power loss once [`Db::sync`](crate::Db::sync) has returned.
    Buffered,
}

/// Which threads run flushes and compactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Background {
    /// One thread flushes and one compacts, with [more](crate::Options::background_thread_count) for a large job.
    #[default]
    Threads,
    /// The thread whose write triggers the work, so that a run is deterministic.
    Inline,
    /// A write still flushes a full memtable, but only [`step`](crate::Db::step),
    /// [`settle`](crate::Db::settle) and [`compact`](crate::Db::compact) compact.
    Manual,
}

/// How runs are merged, which trades reads for writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compaction {
    /// Each level below level 0 is one sorted run: low read amplification, high write
    /// amplification.
    #[default]
    Leveled,
    /// A level accumulates `size_ratio` sorted runs, which then become one run of the next. A key
    /// is written once per level, and a get has more runs to probe.
    Tiered,
    /// Dostoevsky's lazy leveling: the last level is one run, and the levels above it are tiered.
    LazyLeveled,
}

/// Which SSTable of a full level [`Compaction::Leveled`] merges into the next level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CompactionPicker {
    /// The one that overlaps the fewest bytes of the next level for each of its own. It also breaks
    /// the ties of `Coldest` and `MostTombstones`.
    #[default]
    LeastOverlap,
    /// Each in key order, starting again after the last.
    RoundRobin,
    /// The one that was written first.
    Oldest,
    /// The one with the fewest filter checks for each key, since the store was opened.
    Coldest,
    /// The one with the largest fraction of tombstones.
    MostTombstones,
    /// All of them: a full compaction of the level, where the others are partial.
    WholeLevel,
}

/// Gives an enum the variant names that the command and its reports use.
macro_rules! named {
    ($choice:ident: $($variant:ident $name:literal),*) => {
        impl $choice {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The command-line spelling.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }
        }
    };
}

#[cfg(feature = "lab")]
pub(crate) use named;

named!(Durability: Synced "synced", Buffered "buffered");
named!(Background: Threads "threads", Inline "inline", Manual "manual");
named!(Compaction: Leveled "leveled", Tiered "tiered", LazyLeveled "lazy-leveled");
named!(CompactionPicker: LeastOverlap "least-overlap", RoundRobin "round-robin", Oldest "oldest",
    Coldest "coldest", MostTombstones "most-tombstones", WholeLevel "whole-level");
