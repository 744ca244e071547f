//! Lists of requests, drawn before the clock starts.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::data::{ABSENT, Data, fnv};

/// The constant of YCSB's Zipfian distribution.
const SKEW: f64 = 0.99;
/// YCSB draws its scrambled Zipfian ranks from so many, and hashes them onto the keys.
const YCSB_RANKS: f64 = 1e10;
/// How many entries a request of `Mix::Seeks` reads.
pub const SEEK_ENTRY_COUNT: u8 = 10;

#[derive(Clone, Copy)]
pub enum Action {
    Get,
    Insert,
    GetThenInsert,
    Scan(u8),
}

pub struct Requests {
    keys: Vec<u8>,
    /// The action, the key's number, and where the key ends.
    list: Vec<(Action, u64, u32)>,
}

#[derive(Clone, Copy)]
pub enum Mix {
    Present,
    Absent,
    HalfAbsent,
    /// Gets of stored keys, whose frequency falls as 1 / rank.
    Zipfian,
    Seeks,
    /// One of YCSB's core workloads, `'a'` to `'f'`.
    Ycsb(char),
}

impl Requests {
    /// Keys `0..*stored` exist. Those that the requests insert are added to `stored`.
    pub fn draw(data: Data, mix: Mix, count: usize, seed: u64, stored: &mut u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut requests = Self { keys: Vec::new(), list: Vec::with_capacity(count) };
        let zipf = |ranks| Zipf::new(ranks, SKEW).expect("the constants are valid");
        let (scrambled, recent) = (zipf(YCSB_RANKS), zipf(data.keys as f64));
        let ranked = Zipf::new(data.keys as f64, 1.0).expect("the constants are valid");
        for _ in 0..count {
            let (any, share) = (random.random_range(0..data.keys), random.random::<f64>());
            let (action, number) = match mix {
                Mix::Present => (Action::Get, any),
                Mix::Absent => (Action::Get, ABSENT + any),
                Mix::HalfAbsent => (Action::Get, if share < 0.5 { any } else { ABSENT + any }),
                Mix::Zipfian => (Action::Get, fnv(random.sample(ranked) as u64) % data.keys),
                Mix::Seeks => (Action::Scan(SEEK_ENTRY_COUNT), any),
                Mix::Ycsb('d' | 'e') if share < 0.05 => {
                    *stored += 1;
                    (Action::Insert, *stored - 1)
                }
                Mix::Ycsb('d') => (Action::Get, *stored - random.sample(recent) as u64),
                Mix::Ycsb(letter) => {
                    let action = match letter {
                        'a' if share < 0.5 => Action::Insert,
                        'b' if share < 0.05 => Action::Insert,
                        'e' => Action::Scan(random.random_range(1..=100)),
                        'f' if share < 0.5 => Action::GetThenInsert,
                        _ => Action::Get,
                    };
                    (action, fnv(random.sample(scrambled) as u64 - 1) % data.keys)
                }
            };
            data.push_key(number, &mut requests.keys);
            requests.list.push((action, number, requests.keys.len() as u32));
        }
        requests
    }

    /// Makes `Values::check` expect no value for each key whose number satisfies `is_deleted`.
    pub fn expect_absent(&mut self, is_deleted: impl Fn(u64) -> bool) {
        for (_, number, _) in &mut self.list {
            if is_deleted(*number) {
                *number += ABSENT;
            }
        }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Action, u64, &[u8])> + Clone {
        self.list.iter().scan(0, |start, &(action, number, end)| {
            Some((action, number, &self.keys[std::mem::replace(start, end as usize)..end as usize]))
        })
    }
}
