//! The scratch files of `sweep` are private, and do not outlive it.

#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::tempdir;

use crate::shell::BINARY;

const SHORT_SWEEP: &str = "--keys 100 --ops 100";
const LONG_SWEEP: &str = "--keys 2M --ops 100M --value-bytes 8 --memtable-bytes 64KiB";

/// A child process, which is killed when this is dropped.
struct Sweep(Child);

impl Sweep {
    fn start(temp_directory: &Path, flags: &str) -> Self {
        let mut command = Command::new(BINARY);
        command.arg("sweep").args(flags.split(' ')).env("TMPDIR", temp_directory);
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Returns the number of the signal that ended the process.
    fn stop(&mut self, signal_name: &str) -> Option<i32> {
        let script = format!("kill -{signal_name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
        let _open_stdin = self.0.stdin.take();
        self.0.wait().unwrap().signal()
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn list_recursively(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| list_recursively(&path).into_iter().chain([path])).collect()
}

fn wait_for_file(directory: &Path, name_part: &str) -> PathBuf {
    let deadline = Instant::now() + Duration::from_secs(60);
    let is_match = |path: &PathBuf| {
        path.is_file() && path.file_name().unwrap().to_string_lossy().contains(name_part)
    };
    loop {
        if let Some(path) = list_recursively(directory).into_iter().find(is_match) {
            return path;
        }
        assert!(Instant::now() < deadline, "no file name contains {name_part:?}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn signal_removes_the_scratch_files() {
    for (flags, name_part, signal_name, signal) in [
        (LONG_SWEEP, ".sst", "INT", 2),
        (LONG_SWEEP, ".sst", "TERM", 15),
        ("--trace -", "skipstone-", "INT", 2),
    ] {
        let directory = tempdir().unwrap();
        let mut sweep = Sweep::start(directory.path(), flags);
        wait_for_file(directory.path(), name_part);
        assert_eq!(sweep.stop(signal_name), Some(signal));
        assert_eq!(list_recursively(directory.path()), Vec::<PathBuf>::new());
    }
}

#[test]
fn scratch_directories_are_private() {
    let directory = tempdir().unwrap();
    let _sweep = Sweep::start(directory.path(), LONG_SWEEP);
    let table = wait_for_file(directory.path(), ".sst");
    for path in table.ancestors().skip(1).take_while(|&path| path != directory.path()) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o700, "{path:?}");
    }
}

#[test]
fn sweep_removes_the_scratch_files_of_a_killed_sweep_but_not_of_a_running_one() {
    let directory = tempdir().unwrap();
    let run_short_sweep =
        || assert!(Sweep::start(directory.path(), SHORT_SWEEP).0.wait().unwrap().success());
    let users_directory = directory.path().join("skipstone-sweep-results");
    fs::create_dir(&users_directory).unwrap();
    let mut sweep = Sweep::start(directory.path(), "--trace -");
    let trace = wait_for_file(directory.path(), "skipstone-");
    run_short_sweep();
    assert_eq!(sweep.stop("KILL"), Some(9));
    assert!(trace.exists());
    run_short_sweep();
    assert_eq!(list_recursively(directory.path()), [users_directory]);
}
