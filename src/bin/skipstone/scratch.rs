//! The private directory that holds a sweep's stores and its trace.
//!
//! It is removed when the sweep returns, gets a termination signal or runs out of memory. After
//! SIGKILL or a power failure, the next sweep finds its lock released and removes it.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, process, thread};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};

const NAME_PREFIX: &str = "skipstone-sweep-";
const LOCK_FILE_NAME: &str = "OWNER";
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_REMOVE_ATTEMPTS: usize = 100;

/// The signal thread holds this lock until the process ends, which keeps the main thread from
/// exiting first with an error about its removed files.
static ACTIVE_DIRECTORY: Mutex<Option<PathBuf>> = Mutex::new(None);

/// A process has at most one.
pub struct ScratchDirectory {
    path: PathBuf,
    lock_file: Option<File>,
}

impl ScratchDirectory {
    pub fn create() -> Result<Self> {
        let parent = env::temp_dir();
        remove_orphan_directories(&parent);
        spawn_signal_thread().context("cannot install the signal handlers")?;
        Self::create_in(&parent)
            .with_context(|| format!("cannot create a scratch directory in {}", parent.display()))
    }

    fn create_in(parent: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let path = {
            let mut active_directory = ACTIVE_DIRECTORY.lock();
            active_directory.insert(builder.prefix(NAME_PREFIX).tempdir_in(parent)?.keep()).clone()
        };
        let mut directory = Self { path, lock_file: None };
        let mut lock_file = File::create_new(directory.path.join(LOCK_FILE_NAME))?;
        // Write only after locking: a file that has content and no lock then proves a dead owner.
        lock_file.lock()?;
        writeln!(lock_file, "{}", process::id())?;
        directory.lock_file = Some(lock_file);
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ScratchDirectory {
    fn drop(&mut self) {
        // NFS cannot remove a directory that has an open file.
        self.lock_file = None;
        remove_directory(&mut ACTIVE_DIRECTORY.lock());
    }
}

/// Does not wait for the lock, since the calling thread may hold it.
pub fn try_remove_active_directory() {
    if let Some(mut active_directory) = ACTIVE_DIRECTORY.try_lock() {
        remove_directory(&mut active_directory);
    }
}

fn remove_directory(directory: &mut Option<PathBuf>) {
    let Some(path) = directory.take() else { return };
    // The sweep may still be creating files, which fails an attempt.
    for _ in 0..MAX_REMOVE_ATTEMPTS {
        let _ = fs::remove_dir_all(&path);
        if !path.exists() {
            break;
        }
    }
}

fn remove_orphan_directories(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_scratch_directory = entry.file_name().to_string_lossy().starts_with(NAME_PREFIX)
            && entry.file_type().is_ok_and(|file_type| file_type.is_dir());
        if is_scratch_directory && is_orphan(&entry.path()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_orphan(directory: &Path) -> bool {
    let path = directory.join(LOCK_FILE_NAME);
    fs::symlink_metadata(&path).is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
        && File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok())
}

/// A signal handler cannot remove files, so it sets a flag that a thread polls.
fn spawn_signal_thread() -> io::Result<()> {
    let mut signals = vec![SIGINT, SIGTERM];
    // `nohup` redirects the terminal and ignores SIGHUP, and a handler would override that.
    if io::stdout().is_terminal() || io::stderr().is_terminal() {
        signals.extend(cfg_select! {
            unix => Some(signal_hook::consts::SIGHUP),
            _ => None::<i32>,
        });
    }
    let received_signal = Arc::new(AtomicUsize::new(0));
    for signal in signals {
        signal_hook::flag::register_usize(signal, received_signal.clone(), signal as usize)?;
    }
    let poll_signal = move || {
        while received_signal.load(Ordering::SeqCst) == 0 {
            thread::sleep(SIGNAL_POLL_INTERVAL);
        }
        let signal = received_signal.load(Ordering::SeqCst) as i32;
        let mut active_directory = ACTIVE_DIRECTORY.lock();
        remove_directory(&mut active_directory);
        // A shell stops its loop or script only if the child died of the signal.
        let _ = signal_hook::low_level::emulate_default_handler(signal);
        process::exit(128 + signal)
    };
    thread::Builder::new().name("signals".into()).spawn(poll_signal).map(drop)
}
