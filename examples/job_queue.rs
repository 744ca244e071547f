//! A persistent job queue with leases, counters and expiring results: `cargo run --example job_queue`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

use skipstone::{
    Batch, Bytes, Compression, Db, Durability, Keyspace, KeyspaceOptions, MergeOperator, Options,
    Result,
};

const JOB_COUNT: u64 = 200;
const LEASE_TIMEOUT: Duration = Duration::from_secs(30);
const RESULT_TTL: Duration = Duration::from_secs(3600);

struct JobQueue {
    /// The payload of each unfinished job. Job IDs are big-endian, so that they sort in order.
    jobs: Keyspace,
    /// The worker of each running job. If a worker crashes, its lease expires.
    leases: Keyspace,
    results: Keyspace,
    /// The number of jobs that each worker has finished.
    counters: Keyspace,
}

impl JobQueue {
    fn open(db: &Db) -> Result<Self> {
        let options = KeyspaceOptions::new;
        Ok(Self {
            jobs: db.open_keyspace("jobs", options().compression(Compression::Lz4))?,
            leases: db.keyspace("leases")?,
            results: db.open_keyspace("results", options().ttl(RESULT_TTL))?,
            counters: db
                .open_keyspace("counters", options().merge_operator(MergeOperator::AddI64))?,
        })
    }

    /// Leases the first job that has no lease to `worker`, and returns its ID and its payload.
    fn lease_job(&self, worker: &str) -> Result<Option<(Bytes, Bytes)>> {
        self.jobs.run_transaction(|transaction| {
            let leases = transaction.keyspace(&self.leases)?;
            for job in transaction.iter() {
                let (id, payload) = job?;
                if !leases.contains_key(&id)? {
                    leases.insert_with_ttl(&id, worker, LEASE_TIMEOUT)?;
                    return Ok(Some((id, payload)));
                }
            }
            Ok(None)
        })
    }

    fn finish_job(&self, worker: &str, id: &[u8], result: &[u8]) -> Result<()> {
        let mut batch = Batch::new();
        batch.remove_in(&self.jobs, id);
        batch.remove_in(&self.leases, id);
        batch.insert_in(&self.results, id, result);
        batch.merge_in(&self.counters, worker, 1_i64.to_le_bytes());
        // If power loss undoes this write, the job runs again. So it need not wait for a sync.
        self.jobs.write_with_durability(batch, Durability::Buffered)
    }

    fn run_worker(&self, worker: &str) -> Result<()> {
        while let Some((id, payload)) = self.lease_job(worker)? {
            self.finish_job(worker, &id, &payload.to_ascii_uppercase())?;
        }
        Ok(())
    }

    fn count_finished_jobs(&self) -> Result<i64> {
        let decode = |value: Bytes| i64::from_le_bytes(*value.as_array().expect("an i64 counter"));
        self.counters.iter().map(|entry| Ok(decode(entry?.1))).sum()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The program advances the store's clock instead of sleeping.
    let skipped_seconds = Arc::new(AtomicU64::new(0));
    let advance_clock = |duration: Duration| skipped_seconds.fetch_add(duration.as_secs(), Relaxed);
    let (start_time, offset) = (SystemTime::now(), skipped_seconds.clone());
    let clock = move || start_time + Duration::from_secs(offset.load(Relaxed));

    let directory = tempfile::tempdir()?;
    let db = Options::new().clock(clock).open(&directory)?;
    let queue = &JobQueue::open(&db)?;

    queue.jobs.ingest((0..JOB_COUNT).map(|id| (id.to_be_bytes(), format!("resize photo {id}"))))?;
    // Cancels the last 50 jobs, in one write.
    queue.jobs.remove_range((JOB_COUNT - 50).to_be_bytes()..)?;

    // This worker never finishes its job, and the others skip that job until the lease expires.
    queue.lease_job("crashed")?;
    thread::scope(|scope| {
        let workers = ["ann", "bob"].map(|worker| scope.spawn(move || queue.run_worker(worker)));
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;
    assert_eq!(queue.count_finished_jobs()?, 149);
    advance_clock(LEASE_TIMEOUT);
    queue.run_worker("ann")?;
    assert!(queue.jobs.is_empty()?);
    assert_eq!(queue.results.get(0_u64.to_be_bytes())?, Some("RESIZE PHOTO 0".into()));

    // Compaction would free the expired results later. This frees them now.
    advance_clock(RESULT_TTL);
    let expired_bytes = queue.results.estimate_prefix_size_bytes("")?;
    queue.results.compact_prefix("")?;
    assert_eq!(queue.results.estimate_prefix_size_bytes("")?, 0);

    let finished_count = queue.count_finished_jobs()?;
    println!("finished {finished_count} jobs, and freed {expired_bytes} bytes of expired results");
    for keyspace in db.metrics().keyspaces {
        println!("{:>8}: about {} keys in {} bytes", keyspace.name, keyspace.keys, keyspace.bytes);
    }
    Ok(())
}
