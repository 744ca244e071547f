//! What is measured, and the ratio that each figure aims at.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::data::Data;
use crate::engines::Name;

/// In the order in which they run. A variant's index seeds its requests, so add new ones last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum Workload {
    Fill,
    BytesWritten,
    BytesOnDisk,
    FillMemory,
    Runs,
    Levels,
    FilterBits,
    Wasted,
    Open,
    ReadMemory,
    Absent,
    Present,
    GetMany,
    Seek,
    Scan,
    ReverseScan,
    TwoReaders,
    SmallCache,
    YcsbA,
    YcsbB,
    YcsbC,
    YcsbD,
    YcsbE,
    YcsbF,
    Overwrite,
    ReaderBesideWriter,
    WriterBesideReader,
    TailBesideWriter,
    InsertIfAbsent,
    Transaction,
    BatchFill,
    Synced1,
    Synced8,
    Lz4Fill,
    Lz4BytesOnDisk,
    Lz4Present,
    Lz4SmallCache,
    LargeFill,
    LargeOverwrite,
    CachedGet,
    WarmGet,
    WarmSeek,
    WarmScan,
    ColdGet,
    ColdSeek,
    ColdScan,
    FillAndOverwrite,
    WriteAmplification,
    SpaceAmplification,
    LargeDiskTime,
    AmplificationDiskTime,
    Ingest,
    IngestDiskTime,
    RangeDeletes,
    RangeDeletesSettled,
    DiskAfterRangeDeletes,
    GetAfterRangeDeletes,
    SeekAfterRangeDeletes,
    ManyRangeDeletes,
    ManyRangeDeletesSettled,
    DiskAfterManyRangeDeletes,
    GetAfterManyRangeDeletes,
    SeekAfterManyRangeDeletes,
    Merge,
    SharedCounter,
    Queue,
    DiskAfterQueue,
    SlidingWindow,
    DiskAfterSlidingWindow,
    RaftLog,
    DiskAfterRaftLog,
    OverwriteUnderSnapshot,
    DiskAfterSnapshot,
    LongestWrite,
    ColdFill,
    ColdUniformGet,
    ColdBytesPerGet,
    ColdGetMany,
    ColdSeekAndRead,
    ColdZipfianGet,
    ColdForwardScan,
    ColdReverseScan,
    ColdYcsbA,
    ColdYcsbB,
    ColdYcsbC,
    ColdYcsbE,
    ColdMemory,
    Writers2,
    Readers2,
    HotReaders2,
    SyncedWriters2,
    Writers8,
    Readers8,
    HotReaders8,
    SyncedWriters8,
    Writers64,
    Readers64,
    HotReaders64,
    SyncedWriters64,
    ColdEmptyScan,
}

impl Workload {
    /// Its label with its unit, and how many times lower than the better peer's it should be.
    pub fn describe(self) -> (&'static str, Option<f64>) {
        let (label, target) = match self {
            Self::Runs => return ("runs after the fill", None),
            Self::Levels => return ("levels, with level 0", None),
            Self::FilterBits => return ("filter bits stored per key", None),
            Self::Wasted => return ("wasted reads per absent get", None),
            Self::LargeDiskTime => return ("disk alone, bytes of the fill (ns a key)", None),
            Self::AmplificationDiskTime => {
                return ("disk alone, bytes of fill and overwrite (s)", None);
            }
            Self::IngestDiskTime => return ("disk alone, bytes of the ingest (ns a key)", None),
            Self::RangeDeletesSettled => return ("1,000 range deletes, until settled (ms)", None),
            Self::DiskAfterRangeDeletes => return ("on disk after 1,000 range deletes (MB)", None),
            Self::ManyRangeDeletes => return ("100,000 range deletes (ns)", None),
            Self::ManyRangeDeletesSettled => {
                return ("100,000 range deletes, until settled (ms)", None);
            }
            Self::DiskAfterManyRangeDeletes => {
                return ("on disk after 100,000 range deletes (MB)", None);
            }
            Self::Fill => ("fill, single inserts (ns)", 2.0),
            Self::BytesWritten => ("written by the fill (MB)", 1.0),
            Self::BytesOnDisk => ("on disk after it (MB)", 1.0),
            Self::FillMemory => ("peak memory, fill (MB)", 1.0),
            Self::Open => ("open and one get (µs)", 1.0),
            Self::Absent => ("get, absent (ns)", 4.0),
            Self::Present => ("get, present (ns)", 2.5),
            Self::GetMany => ("get_many of 64 (ns a key)", 3.0),
            Self::Seek => ("seek and read 10 (ns)", 2.0),
            Self::Scan => ("full scan (ns a key)", 2.0),
            Self::ReverseScan => ("reverse scan (ns a key)", 2.0),
            Self::TwoReaders => ("two readers (ns)", 2.0),
            Self::ReadMemory => ("peak memory, all cached (MB)", 1.0),
            Self::SmallCache => ("get, cache a tenth (ns)", 2.0),
            Self::YcsbA => ("YCSB A (ns)", 2.0),
            Self::YcsbB => ("YCSB B (ns)", 2.0),
            Self::YcsbC => ("YCSB C (ns)", 2.0),
            Self::YcsbD => ("YCSB D (ns)", 2.0),
            Self::YcsbE => ("YCSB E (ns)", 2.0),
            Self::YcsbF => ("YCSB F (ns)", 2.0),
            Self::Overwrite => ("overwrite (ns)", 2.0),
            Self::ReaderBesideWriter => ("get beside a writer (ns)", 2.0),
            Self::WriterBesideReader => ("insert beside a reader (ns)", 2.0),
            Self::TailBesideWriter => ("p99.9 get beside a writer (ns)", 1.0),
            Self::InsertIfAbsent => ("insert_if_absent, new keys (ns)", 2.0),
            Self::Transaction => ("transaction on two keys (ns)", 2.0),
            Self::Lz4Fill => ("LZ4: fill (ns)", 2.0),
            Self::Lz4BytesOnDisk => ("LZ4: on disk (MB)", 0.91),
            Self::Lz4Present => ("LZ4: get, present (ns)", 2.0),
            Self::Lz4SmallCache => ("LZ4: get, cache a tenth (ns)", 2.0),
            Self::BatchFill => ("fill, batches of 1,000 (ns)", 2.0),
            Self::Synced1 => ("synced insert, 1 thread (µs)", 1.0),
            Self::Synced8 => ("synced insert, 8 threads (µs)", 1.0),
            Self::LargeFill => ("fill, large values (ns)", 2.0),
            Self::LargeOverwrite => ("overwrite, large values (ns)", 2.0),
            Self::CachedGet => ("get, cached hot set (ns)", 1.0),
            Self::WarmGet => ("get, warm (ns)", 1.0),
            Self::WarmSeek => ("seek and read 10, warm (ns)", 1.0),
            Self::WarmScan => ("full scan, warm (ns a key)", 1.0),
            Self::ColdGet => ("get, cold (ns)", 1.0),
            Self::ColdSeek => ("seek and read 10, cold (ns)", 1.0),
            Self::ColdScan => ("full scan, cold (ns a key)", 1.0),
            Self::FillAndOverwrite => ("fill and overwrite (s)", 2.0),
            Self::WriteAmplification => ("bytes written per user byte", 1.0),
            Self::SpaceAmplification => ("disk over live bytes", 1.0),
            Self::Ingest => ("ingest, sorted keys (ns a key)", 2.0),
            Self::RangeDeletes => ("1,000 range deletes (ns)", 1.0),
            Self::GetAfterRangeDeletes => ("get after 1,000 range deletes (ns)", 2.0),
            Self::SeekAfterRangeDeletes => ("seek after 1,000 range deletes (ns)", 2.0),
            Self::GetAfterManyRangeDeletes => ("get after 100,000 range deletes (ns)", 2.0),
            Self::SeekAfterManyRangeDeletes => ("seek after 100,000 range deletes (ns)", 2.0),
            Self::Merge => ("merge, 8 MiB cache (ns)", 3.0),
            Self::SharedCounter => ("shared counter, over none (throughput)", 0.9),
            Self::Queue => ("queue, a push and a pop (ns)", 2.0),
            Self::DiskAfterQueue => ("on disk after the queue (MB)", 1.0),
            Self::SlidingWindow => ("sliding window, an insert and a remove (ns)", 2.0),
            Self::DiskAfterSlidingWindow => ("on disk after the sliding window (MB)", 1.0),
            Self::RaftLog => ("Raft log (ns an entry)", 2.0),
            Self::DiskAfterRaftLog => ("on disk after the Raft log (MB)", 1.0),
            Self::OverwriteUnderSnapshot => ("overwrite under a snapshot (ns)", 2.0),
            Self::DiskAfterSnapshot => ("on disk after its release (MB)", 1.0),
            Self::LongestWrite => ("longest write, sustained overwrites (ms)", 2.0),
            Self::ColdFill => ("fill of the cold store, batches of 1,000 (ns)", 2.0),
            Self::ColdUniformGet => ("uniform get, cold (ns)", 1.0),
            Self::ColdBytesPerGet => ("read from the device by that get (bytes)", 1.0),
            Self::ColdGetMany => ("get_many of 64, cold (ns a key)", 4.0),
            Self::ColdSeekAndRead => ("seek and read 10 small values, cold (ns)", 2.0),
            Self::ColdZipfianGet => ("zipfian get, cold (ns)", 1.2),
            Self::ColdForwardScan => ("forward scan, cold (ns a key)", 2.0),
            Self::ColdReverseScan => ("reverse scan, cold (ns a key)", 2.0),
            Self::ColdYcsbA => ("YCSB A, cold (ns)", 2.0),
            Self::ColdYcsbB => ("YCSB B, cold (ns)", 2.0),
            Self::ColdYcsbC => ("YCSB C, cold (ns)", 2.0),
            Self::ColdYcsbE => ("YCSB E, cold (ns)", 2.0),
            Self::ColdMemory => ("peak memory, cold rows (MB)", 1.0),
            Self::Writers2 => ("fill, 2 threads (ns)", 2.0),
            Self::Readers2 => ("get, 2 threads (ns)", 2.0),
            Self::HotReaders2 => ("get of 8 hot keys, 2 threads (ns)", 2.0),
            Self::SyncedWriters2 => ("synced insert, 2 writers (µs)", 1.0),
            Self::Writers8 => ("fill, 8 threads (ns)", 2.0),
            Self::Readers8 => ("get, 8 threads (ns)", 2.0),
            Self::HotReaders8 => ("get of 8 hot keys, 8 threads (ns)", 2.0),
            Self::SyncedWriters8 => ("synced insert, 8 writers (µs)", 1.0),
            Self::Writers64 => ("fill, 64 threads (ns)", 2.0),
            Self::Readers64 => ("get, 64 threads (ns)", 2.0),
            Self::HotReaders64 => ("get of 8 hot keys, 64 threads (ns)", 2.0),
            Self::SyncedWriters64 => ("synced insert, 64 writers (µs)", 1.0),
            Self::ColdEmptyScan => ("empty scan, cold (ns)", 10.0),
        };
        (label, Some(target))
    }

    /// Only `--waste` reports these.
    pub fn is_of_waste(self) -> bool {
        (Self::Levels..=Self::Wasted).contains(&self)
    }

    /// Whether `--large` runs this row.
    pub fn is_of_large(self) -> bool {
        (Self::LargeFill..=Self::ColdScan).contains(&self) || self == Self::LargeDiskTime
    }

    /// Whether `--amplification` runs this row.
    pub fn is_of_amplification(self) -> bool {
        (Self::FillAndOverwrite..=Self::SpaceAmplification).contains(&self)
            || self == Self::AmplificationDiskTime
    }

    /// Whether `--calls` runs this row.
    pub fn is_of_calls(self) -> bool {
        (Self::Ingest..=Self::SharedCounter).contains(&self)
    }

    /// Whether `--churn` runs this row.
    pub fn is_of_churn(self) -> bool {
        (Self::Queue..=Self::LongestWrite).contains(&self)
    }

    /// Whether `--cold` runs this row.
    pub fn is_of_cold(self) -> bool {
        (Self::ColdFill..=Self::ColdMemory).contains(&self)
    }

    /// Whether `--threads` runs this row.
    pub fn is_of_threads(self) -> bool {
        (Self::Writers2..=Self::SyncedWriters64).contains(&self)
    }

    /// Whether a run without flags has this row.
    pub fn is_default(self) -> bool {
        self <= Self::Lz4SmallCache && !self.is_of_waste()
    }

    /// Whether the row compares Skipstone with itself. Its value is then a ratio, for which higher
    /// is better, and the target applies to that value.
    pub fn is_self_relative(self) -> bool {
        self == Self::SharedCounter
    }

    /// Whether `Name::Rocksdb` and `Name::Fjall` use blob files in this row.
    pub fn separates_values(self) -> bool {
        self.is_of_large() || self.is_of_amplification()
    }

    /// For a row with compression, the workload that it repeats.
    pub fn without_lz4(self) -> Option<Self> {
        match self {
            Self::Lz4Fill => Some(Self::Fill),
            Self::Lz4BytesOnDisk => Some(Self::BytesOnDisk),
            Self::Lz4Present => Some(Self::Present),
            Self::Lz4SmallCache => Some(Self::SmallCache),
            _ => None,
        }
    }

    pub fn applies_to(self, engine: Name) -> bool {
        match engine {
            Name::Skipstone | Name::SkipstoneRibbon => true,
            _ if self.is_self_relative() => false,
            Name::Coordinode => self == Self::Present,
            // Its cache is the operating system's, and it writes through a memory map.
            Name::Lmdb => {
                !matches!(
                    self,
                    Self::SmallCache
                        | Self::BytesWritten
                        | Self::FillMemory
                        | Self::ReadMemory
                        | Self::Runs
                        | Self::InsertIfAbsent
                        | Self::Transaction
                ) && self.without_lz4().is_none()
                    && self.is_default()
            }
            Name::Fjall => !self.is_of_waste(),
            Name::RocksdbRibbon => self.is_of_waste(),
            Name::RocksdbRowCache => matches!(
                self,
                Self::ColdZipfianGet | Self::ColdYcsbA | Self::ColdYcsbB | Self::ColdYcsbC
            ),
            Name::RocksdbInline | Name::FjallInline => self.separates_values(),
            Name::Rocksdb => true,
        }
    }
}

/// One figure from one run of one store. Lower is better, unless the row `is_self_relative`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    pub data: Data,
    pub engine: Name,
    pub workload: Workload,
    pub value: f64,
    /// Of all the answers, where their order is fixed. Every store must give the same.
    pub digest: Option<u64>,
}
