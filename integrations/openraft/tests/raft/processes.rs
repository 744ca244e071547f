//! Runs three nodes as child processes, each of which executes the current test again.
//!
//! The parent opens the ports, and passes each listener as a child's standard input. So no other
//! program can take the port of a killed node.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{ExitStatusExt, parent_id};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, io, process, thread};

use openraft::{Config, SnapshotPolicy};
use skipstone::{Db, Options};
use skipstone_openraft::{Addresses, Client, Node, Status};
use tempfile::TempDir;

pub const NODE_IDS: [u64; 3] = [1, 2, 3];
const SIGKILL: i32 = 9;
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Cluster {
    pub addresses: Addresses,
    listeners: BTreeMap<u64, TcpListener>,
    /// The nonblocking listeners of the nodes that are not running.
    idle_listeners: Arc<Mutex<BTreeMap<u64, TcpListener>>>,
    children: BTreeMap<u64, Child>,
    directory: TempDir,
}

impl Cluster {
    /// Returns a cluster with no running node. In a child process it runs that node instead, and
    /// never returns. Nodes purge their whole log after each `snapshot_interval` entries.
    pub fn create(options: Options, election_timeout_ms: u64, snapshot_interval: u64) -> Self {
        if let Ok(id) = env::var("RAFT_NODE_ID") {
            let config = Config {
                heartbeat_interval: election_timeout_ms / 4,
                election_timeout_min: election_timeout_ms,
                election_timeout_max: election_timeout_ms * 2,
                snapshot_policy: SnapshotPolicy::LogsSinceLast(snapshot_interval),
                max_in_snapshot_log_to_keep: 0,
                ..Config::default()
            };
            run_node(id.parse().unwrap(), options, config);
        }
        let listeners =
            NODE_IDS.map(|id| (id, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()));
        let cluster = Self {
            idle_listeners: Arc::default(),
            addresses: listeners
                .iter()
                .map(|(id, listener)| (*id, listener.local_addr().unwrap()))
                .collect(),
            listeners: listeners.into(),
            children: BTreeMap::new(),
            directory: TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        };
        NODE_IDS.into_iter().for_each(|id| cluster.refuse_connections(id));
        let idle_listeners = Arc::downgrade(&cluster.idle_listeners);
        thread::spawn(move || {
            while let Some(listeners) = idle_listeners.upgrade() {
                for listener in listeners.lock().unwrap().values() {
                    while listener.accept().is_ok() {}
                }
                thread::sleep(Duration::from_millis(5));
            }
        });
        cluster
    }

    /// Closes each new connection to node `id` until it starts, so that no peer waits for a timeout.
    fn refuse_connections(&self, id: u64) {
        let listener = self.listeners[&id].try_clone().unwrap();
        listener.set_nonblocking(true).unwrap();
        self.idle_listeners.lock().unwrap().insert(id, listener);
    }

    pub fn start_node(&mut self, id: u64) {
        let listener = self.idle_listeners.lock().unwrap().remove(&id).unwrap();
        listener.set_nonblocking(false).unwrap();
        let addresses: Vec<_> = self.addresses.values().map(ToString::to_string).collect();
        let child = Command::new(env::current_exe().unwrap())
            .args([
                thread::current().name().unwrap(),
                "--exact",
                "--include-ignored",
                "--nocapture",
            ])
            .env("RAFT_NODE_ID", id.to_string())
            .env("RAFT_ADDRESSES", addresses.join(" "))
            .env("RAFT_DIRECTORY", self.directory.path())
            .env("RAFT_PARENT_ID", process::id().to_string())
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .spawn();
        self.children.insert(id, child.unwrap());
    }

    pub fn kill_node(&mut self, id: u64) {
        let mut child = self.children.remove(&id).unwrap();
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(SIGKILL), "node {id} had exited");
        self.refuse_connections(id);
    }

    /// Kills node `id`, and opens its store.
    pub fn kill_and_open(&mut self, id: u64) -> Db {
        self.kill_node(id);
        Db::open(self.directory.path().join(id.to_string())).unwrap()
    }

    pub fn get_status(&self, id: u64) -> Status {
        Client::new(&self.addresses).get_status(id).unwrap()
    }

    /// Returns the highest index that a running node has applied.
    fn get_applied_index(&self) -> Option<u64> {
        self.children.keys().filter_map(|&id| self.get_status(id).applied_index).max()
    }

    pub fn wait_until_replicated(&self) {
        let index = self.get_applied_index();
        wait_until("all running nodes have applied the log", || {
            self.children.keys().all(|&id| self.get_status(id).applied_index >= index)
        });
    }

    #[cfg(target_os = "linux")]
    pub fn read_peak_resident_mib(&self, id: u64) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.children[&id].id())).unwrap();
        let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        field.trim_end_matches("kB").trim().parse::<u64>().unwrap().div_ceil(1024)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for child in self.children.values_mut() {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn run_node(id: u64, options: Options, config: Config) -> ! {
    let get_variable = |name| env::var(name).unwrap();
    let addresses = get_variable("RAFT_ADDRESSES");
    let addresses = (1..).zip(addresses.split(' ').map(|text| text.parse().unwrap())).collect();
    let db = options.open(Path::new(&get_variable("RAFT_DIRECTORY")).join(id.to_string())).unwrap();
    let listener = io::stdin().as_fd().try_clone_to_owned().unwrap().into();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let node = runtime.block_on(Node::start(id, &db, listener, &addresses, config)).unwrap();
    while parent_id().to_string() == get_variable("RAFT_PARENT_ID") {
        runtime.block_on(node.raft.is_initialized()).expect("openraft stopped with a fatal error");
        thread::sleep(Duration::from_millis(50));
    }
    process::exit(0)
}

pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {description}");
        thread::sleep(Duration::from_millis(10));
    }
}
