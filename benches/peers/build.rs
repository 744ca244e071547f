//! Lets the program find the RocksDB that `run` installed, and that library its own C++ runtime.
//! Also builds the hardware CRC32C that the library lacks.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(library_directory) = env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{library_directory}");
        println!("cargo::rustc-link-arg=-Wl,--allow-shlib-undefined");
        if get_cargo_variable("CARGO_CFG_TARGET_ARCH") == "x86_64" {
            build_crc32c_library(&library_directory);
        }
    }
}

/// conda-forge builds RocksDB without SSE4.2, so it computes the CRC32C of every WAL record and blob
/// in software, which takes most of the time of a large read. This compiles RocksDB's own
/// `crc32c.cc` with SSE4.2, as a library for `LD_PRELOAD`.
fn build_crc32c_library(library_directory: &str) {
    let source_directory = get_cargo_variable("DEP_ROCKSDB_CARGO_MANIFEST_DIR") + "/rocksdb";
    let output_path = get_cargo_variable("OUT_DIR") + "/librocksdb_crc32c.so";
    let status = Command::new("c++")
        .current_dir(&source_directory)
        .args(["-std=c++20", "-O2", "-DNDEBUG", "-DROCKSDB_PLATFORM_POSIX", "-I.", "-Iinclude"])
        .args(["-msse4.2", "-mpclmul", "-shared", "-fPIC", "util/crc32c.cc", "-o", &output_path])
        // This library loads the C++ runtime first, and RocksDB needs the one installed with it.
        .arg(format!("-Wl,-rpath,{library_directory}"))
        .status()
        .expect("cannot run `c++`; install a C++20 compiler");
    assert!(status.success(), "cannot compile {source_directory}/util/crc32c.cc: {status}");
    println!("cargo::rustc-env=ROCKSDB_CRC32C_LIBRARY={output_path}");
}

fn get_cargo_variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
}
