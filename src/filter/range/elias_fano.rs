//! A sorted set of integers in Elias-Fano coding, which takes about 2 + log2(universe / count)
//! bits for each.
//!
//! The low bits of each value are stored as they are. Its other bits name a bucket, and the buckets
//! are stored in unary: a one for each value in the bucket, and then a zero.

use crate::coding::{Decoder, Encode};

/// The start of every bucket at a multiple of this index is stored.
const SAMPLE_INTERVAL: u64 = 128;
const MAX_LOW_BITS: u32 = 56;
const BYTE_ONES: u64 = 0x0101_0101_0101_0101;

pub struct EliasFano {
    low_bits: u32,
    /// It ends with 8 bytes of padding, so that any value can be read as one word.
    lows: Box<[u8]>,
    buckets: Box<[u64]>,
    /// Bit offsets in `buckets`.
    samples: Box<[u32]>,
}

/// The sizes of the arrays for `count` values below `universe`.
struct Layout {
    low_bits: u32,
    low_bytes: u64,
    bucket_count: u64,
    word_count: u64,
    sample_count: u64,
}

impl Layout {
    fn new(count: u64, universe: u64) -> Self {
        // A bucket costs 1.25 bits with its share of a sample, so 0.8 to 1.6 for each value is best.
        let low_bits = (universe / count.max(1) * 5 / 4).max(1).ilog2().min(MAX_LOW_BITS);
        let bucket_count = (universe >> low_bits) + 1;
        Self {
            low_bits,
            low_bytes: (count * u64::from(low_bits)).div_ceil(8) + 8,
            bucket_count,
            word_count: (count + bucket_count).div_ceil(64),
            sample_count: bucket_count.div_ceil(SAMPLE_INTERVAL),
        }
    }
}

impl EliasFano {
    /// The bit offsets of this many values fit `samples`.
    pub const MAX_COUNT: u64 = 1 << 30;

    pub fn compute_size_bytes(count: u64, universe: u64) -> u64 {
        let layout = Layout::new(count, universe);
        layout.low_bytes + 8 * layout.word_count + 4 * layout.sample_count
    }

    /// `values` are strictly ascending, and less than `universe`.
    pub fn new(values: &[u64], universe: u64) -> Self {
        let layout @ Layout { low_bits, .. } = Layout::new(values.len() as u64, universe);
        let mut lows = vec![0; layout.low_bytes as usize];
        let mut buckets = vec![0; layout.word_count as usize];
        for (index, value) in (0_u64..).zip(values) {
            let offset = index * u64::from(low_bits);
            let bytes = &mut lows[(offset / 8) as usize..][..8];
            let word = read_word(bytes) | (value & ((1 << low_bits) - 1)) << (offset % 8);
            bytes.copy_from_slice(&word.to_le_bytes());
            let offset = (value >> low_bits) + index;
            buckets[(offset / 64) as usize] |= 1 << (offset % 64);
        }
        let samples = sample_buckets(&buckets, &layout);
        Self { low_bits, lows: lows.into(), buckets: buckets.into(), samples }
    }

    /// Whether a value lies from `first` through `last`, which are less than the universe.
    #[inline(always)]
    pub fn intersects(&self, first: u64, last: u64) -> bool {
        let (mut bucket, last_bucket) = (first >> self.low_bits, last >> self.low_bits);
        let sample = self.samples[(bucket / SAMPLE_INTERVAL) as usize];
        let mut offset = skip_zeros(&self.buckets, sample.into(), bucket % SAMPLE_INTERVAL);
        while bucket <= last_bucket {
            let word = self.buckets[(offset / 64) as usize] >> (offset % 64);
            if word & 1 == 0 {
                let zero_count = u64::from(word.trailing_zeros()).min(64 - offset % 64);
                (bucket, offset) = (bucket + zero_count, offset + zero_count);
                continue;
            }
            // A long bucket is skipped a word at a time.
            let one_count = u64::from(word.trailing_ones());
            let get_value = |offset: u64| bucket << self.low_bits | self.get_low(offset - bucket);
            if one_count > 4 && get_value(offset + one_count - 1) < first {
                offset += one_count;
            } else if get_value(offset) < first {
                offset += 1;
            } else {
                return get_value(offset) <= last;
            }
        }
        false
    }

    #[inline(always)]
    fn get_low(&self, index: u64) -> u64 {
        let offset = index * u64::from(self.low_bits);
        read_word(&self.lows[(offset / 8) as usize..]) >> (offset % 8) & ((1 << self.low_bits) - 1)
    }

    pub fn count_values(&self) -> u64 {
        count_ones(&self.buckets)
    }

    /// `| count: varint | low bits | buckets: u64 ... | samples: u32 ... |`
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.count_values());
        out.extend_from_slice(&self.lows);
        self.buckets.iter().for_each(|&word| out.put_u64(word));
        self.samples.iter().for_each(|&sample| out.put_u32(sample));
    }

    pub fn decode(input: &mut Decoder, universe: u64) -> Option<Self> {
        let count = input.varint().filter(|&count| count <= Self::MAX_COUNT)?;
        let layout = Layout::new(count, universe);
        let lows = input.take(layout.low_bytes)?.into();
        let buckets: Box<[u64]> =
            input.take(8 * layout.word_count)?.chunks(8).map(read_word).collect();
        let stored_samples = input.take(4 * layout.sample_count)?.as_chunks().0;
        // With the right number of ones, there is a zero to end each bucket.
        let samples = (count_ones(&buckets) == count).then(|| sample_buckets(&buckets, &layout))?;
        let is_valid =
            samples.iter().map(|sample| sample.to_le_bytes()).eq(stored_samples.iter().copied());
        is_valid.then_some(Self { low_bits: layout.low_bits, lows, buckets, samples })
    }
}

#[inline(always)]
fn read_word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("the array is padded to whole words"))
}

fn count_ones(words: &[u64]) -> u64 {
    words.iter().map(|word| u64::from(word.count_ones())).sum()
}

fn sample_buckets(buckets: &[u64], layout: &Layout) -> Box<[u32]> {
    debug_assert!(layout.sample_count * SAMPLE_INTERVAL < layout.bucket_count + SAMPLE_INTERVAL);
    let mut offset = 0;
    let find_next = |index| {
        offset = skip_zeros(buckets, offset, if index == 0 { 0 } else { SAMPLE_INTERVAL });
        offset as u32
    };
    (0..layout.sample_count).map(find_next).collect()
}

/// The bit offset just after the next `zero_count` zeros from `offset` on.
#[inline(always)]
fn skip_zeros(words: &[u64], offset: u64, zero_count: u64) -> u64 {
    let Some(mut rank) = zero_count.checked_sub(1) else { return offset };
    let mut index = (offset / 64) as usize;
    let mut zeros = !words[index] & u64::MAX << (offset % 64);
    loop {
        // Byte `i` of `sums` counts the set bits in bytes 0 through `i` of `zeros`.
        let pairs = zeros - (zeros >> 1 & 0x5555_5555_5555_5555);
        let nibbles = (pairs & 0x3333_3333_3333_3333) + (pairs >> 2 & 0x3333_3333_3333_3333);
        let sums = ((nibbles + (nibbles >> 4)) & (0x0F * BYTE_ONES)).wrapping_mul(BYTE_ONES);
        if rank < sums >> 56 {
            let is_above_rank = (sums + (0x7F - rank) * BYTE_ONES) & (0x80 * BYTE_ONES);
            let shift = is_above_rank.trailing_zeros() & 56;
            let mut byte = zeros >> shift;
            for _ in (sums << 8 >> shift) & 0xFF..rank {
                byte &= byte - 1;
            }
            return 64 * index as u64 + u64::from(shift + byte.trailing_zeros()) + 1;
        }
        rank -= sums >> 56;
        index += 1;
        zeros = !words[index];
    }
}
