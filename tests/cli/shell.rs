//! Running the command as a user would.

use std::fs;

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use serde_json::Value;
use tempfile::{TempDir, tempdir};

pub const BINARY: &str = env!("CARGO_BIN_EXE_skipstone");

/// A scratch directory to run commands in.
pub struct Shell(pub TempDir);

impl Shell {
    pub fn new() -> Self {
        Self(tempdir().unwrap())
    }

    pub fn with_file(name: &str, content: impl AsRef<[u8]>) -> Self {
        let shell = Self::new();
        fs::write(shell.0.path().join(name), content).unwrap();
        shell
    }

    pub fn pipe(&self, input: impl Into<Vec<u8>>, line: &str) -> Assert {
        Command::new(BINARY).current_dir(&self.0).args(line.split(' ')).write_stdin(input).assert()
    }

    pub fn run(&self, line: &str) -> Assert {
        self.pipe("", line)
    }

    pub fn output(&self, line: &str) -> String {
        String::from_utf8(self.run(line).success().get_output().stdout.clone()).unwrap()
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{line} --json"))).unwrap()
    }

    /// The command must fail with status 2, and a message that has each of `parts`.
    pub fn assert_refused(&self, line: &str, parts: &[&str]) {
        let assert = self.run(line).code(2).stdout("");
        let message = String::from_utf8_lossy(&assert.get_output().stderr);
        parts
            .iter()
            .for_each(|part| assert!(message.contains(part), "{part:?} is not in {message}"));
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }
}

pub fn encode_utf16le(text: &str) -> Vec<u8> {
    format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}
