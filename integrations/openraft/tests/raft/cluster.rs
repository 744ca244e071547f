//! Tests of three node processes, through the client.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use bytes::Bytes;

use skipstone::{MAX_KEY_BYTES, Options};
use skipstone_openraft::{Addresses, Client, Command, MAX_COMMAND_BYTES, StateMachine};

use crate::processes::{Cluster, NODE_IDS, wait_until};
use crate::storage::list_data_keyspaces;

/// Returns the value of `key`. Half of the values are long enough to be stored as blobs.
fn create_value(key: u64) -> Bytes {
    let mut random = fastrand::Rng::with_seed(key);
    (0..random.usize(..4096)).map(|_| random.u8(..)).collect()
}

#[derive(Default)]
struct Workload {
    acknowledged_keys: Mutex<Vec<u64>>,
    is_stopped: AtomicBool,
}

impl Workload {
    /// Writes new keys, and after each reads the last key that any client has written.
    fn run_client(&self, client_index: u64, addresses: &Addresses) {
        let mut client = Client::new(addresses);
        for key in (client_index << 32..).take_while(|_| !self.is_stopped.load(Ordering::Relaxed)) {
            if client.put(key.to_string(), create_value(key)).is_ok() {
                self.acknowledged_keys.lock().unwrap().push(key);
            }
            let Some(key) = self.acknowledged_keys.lock().unwrap().last().copied() else {
                continue;
            };
            if let Ok(value) = client.get(key.to_string()) {
                assert!(value == Some(create_value(key)), "stale read of key {key}");
            }
        }
    }

    fn wait_for_writes(&self, write_count: usize) {
        let get_count = || self.acknowledged_keys.lock().unwrap().len();
        let expected_count = get_count() + write_count;
        wait_until("writes are acknowledged", || get_count() >= expected_count);
    }
}

/// `RAFT_SEED` and `RAFT_ROUND_COUNT` choose the kills. The threads' timing is not repeatable.
#[test]
fn random_kills_lose_no_acknowledged_write() {
    let mut cluster = Cluster::create(Options::new().memtable_bytes(128 << 10), 200, 20);
    let get_setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(get_setting("RAFT_SEED", 1));
    NODE_IDS.into_iter().for_each(|id| cluster.start_node(id));
    let workload = Arc::new(Workload::default());
    let clients = [0, 1, 2, 3].map(|index| {
        let (workload, addresses) = (workload.clone(), cluster.addresses.clone());
        thread::spawn(move || workload.run_client(index, &addresses))
    });

    let mut kill_count = 0;
    for round in 0..get_setting("RAFT_ROUND_COUNT", 6) {
        workload.wait_for_writes(random.usize(1..40));
        let mut ids = NODE_IDS;
        random.shuffle(&mut ids);
        let ids = &ids[..=round as usize % 3];
        ids.iter().for_each(|&id| cluster.kill_node(id));
        if ids.len() == 1 {
            // The other two nodes purge their logs meanwhile, so the restarted node needs a snapshot.
            workload.wait_for_writes(random.usize(40..80));
        }
        ids.iter().for_each(|&id| cluster.start_node(id));
        // A second kill interrupts recovery, or the transfer of a snapshot.
        thread::sleep(Duration::from_millis(random.u64(..100)));
        cluster.kill_node(ids[0]);
        cluster.start_node(ids[0]);
        kill_count += ids.len() + 1;
    }
    workload.wait_for_writes(10);
    workload.is_stopped.store(true, Ordering::Relaxed);
    clients.into_iter().for_each(|client| client.join().unwrap());
    // openraft publishes its metrics after it responds. This write's predecessors are in them.
    let mut client = Client::new(&cluster.addresses);
    wait_until("a write succeeds", || client.put("last", "").is_ok());
    cluster.wait_until_replicated();

    let keys = workload.acknowledged_keys.lock().unwrap();
    for id in NODE_IDS {
        let db = cluster.kill_and_open(id);
        let machine = StateMachine::open(&db).unwrap();
        for &key in keys.iter() {
            let value = machine.get(key.to_string().as_bytes()).unwrap();
            assert!(value == Some(create_value(key)), "node {id} lost key {key}");
        }
        println!("node {id} has {:?}", list_data_keyspaces(&db));
    }
    println!("{} acknowledged writes survived {kill_count} kills", keys.len());
}

#[test]
fn oversized_input_is_refused_and_the_cluster_continues() -> io::Result<()> {
    let mut cluster = Cluster::create(Options::new(), 5000, 1000);
    NODE_IDS.into_iter().rev().for_each(|id| cluster.start_node(id));
    let mut client = Client::new(&cluster.addresses);
    let error = client.put(vec![0; MAX_KEY_BYTES + 1], "").unwrap_err();
    assert_eq!(error.to_string(), "key has 65536 bytes; the limit is 65535");
    let error = client.put("key", vec![0; MAX_COMMAND_BYTES]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidInput);

    // The node also checks the limits. 3 is the index of the variant `Request::Write`.
    let command = Command(vec![(vec![0; MAX_KEY_BYTES + 1].into(), None)]);
    let request = postcard::to_vec(&(3_u8, command)).unwrap();
    let mut stream = TcpStream::connect(cluster.addresses[&1])?;
    stream.write_all(&(request.len() as u32).to_be_bytes())?;
    stream.write_all(&request)?;
    // A message length above the limit closes the connection.
    stream.write_all(&u32::MAX.to_be_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    assert!(response.ends_with("key has 65536 bytes; the limit is 65535"), "{response:?}");

    let (key, value) = (Bytes::from(vec![0; MAX_KEY_BYTES]), Bytes::from(vec![1; 4_000_000]));
    client.put(key.clone(), value.clone())?;
    assert!(client.get(key.clone())? == Some(value));
    client.write(Command(vec![(key.clone(), None)]))?;
    assert_eq!(client.get(key)?, None);
    Ok(())
}

const KEY_BYTES: u64 = 16;
const VALUE_BYTES: u64 = 234;

/// Returns a key and a value of random bytes.
fn create_record(index: u64) -> (Bytes, Bytes) {
    let mut record = vec![0; (KEY_BYTES + VALUE_BYTES) as usize];
    fastrand::Rng::with_seed(index).fill(&mut record);
    let mut value = Bytes::from(record);
    (value.split_to(KEY_BYTES as usize), value)
}

/// Writes `record_count` records to nodes 1 and 2, and then starts node 3 from their snapshot.
/// Calls `on_caught_up`, and then checks every record of node 3.
fn check_catch_up(record_count: u64, on_caught_up: impl FnOnce(&Cluster)) {
    const RECORDS_PER_COMMAND: u64 = 1000;
    let command_count = record_count / RECORDS_PER_COMMAND;
    let mut cluster = Cluster::create(Options::new(), 5000, command_count / 4);
    cluster.start_node(2);
    cluster.start_node(1);
    let mut client = Client::new(&cluster.addresses);
    for first_index in (0..record_count).step_by(RECORDS_PER_COMMAND as usize) {
        let records = (first_index..first_index + RECORDS_PER_COMMAND).map(create_record);
        let command = Command(records.map(|(key, value)| (key, Some(value))).collect());
        wait_until("a write succeeds", || client.write(command.clone()).is_ok());
    }
    wait_until("a write succeeds", || client.put("last", "").is_ok());
    wait_until("nodes 1 and 2 have purged their logs", || {
        [1, 2].into_iter().all(|id| cluster.get_status(id).purged_index.is_some())
    });
    cluster.start_node(3);
    cluster.wait_until_replicated();
    on_caught_up(&cluster);

    let db = cluster.kill_and_open(3);
    let machine = StateMachine::open(&db).unwrap();
    assert_ne!(list_data_keyspaces(&db), ["raft/data/0"], "node 3 installed no snapshot");
    for (key, value) in (0..record_count).map(create_record) {
        assert_eq!(machine.get(&key).unwrap(), Some(value));
    }
}

#[test]
fn empty_node_catches_up_from_a_snapshot() {
    check_catch_up(8000, |cluster| assert!(cluster.get_status(3).applied_index >= Some(8)));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "replicates 1 GB, and needs --release and 6 GB of disk"]
fn snapshot_of_one_gigabyte_takes_under_256_mib() {
    check_catch_up(1_000_000_000 / (KEY_BYTES + VALUE_BYTES), |cluster| {
        let peaks_mib = NODE_IDS.map(|id| cluster.read_peak_resident_mib(id));
        for (id, peak_mib) in NODE_IDS.into_iter().zip(peaks_mib) {
            println!("node {id}: peak resident {peak_mib} MiB, {:?}", cluster.get_status(id));
        }
        assert!(peaks_mib.iter().all(|&peak_mib| peak_mib <= 256));
    });
}
