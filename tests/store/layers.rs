//! A module imports only from the layers below its own.

use std::fs;
use std::path::{Path, PathBuf};

/// From the lowest up, as in DESIGN.md.
const LAYERS: &[&[&str]] = &[
    &["error", "fork"],
    &["coding", "memory"],
    &["filter", "fs"],
    &["engine"],
    &["db"],
    &["tools"],
    &["lab", "remote", "toolbox"],
    // A program of its own, which can reach only the public interface.
    &["cli"],
];

fn layer(module: &str) -> usize {
    let layer = LAYERS.iter().position(|layer| layer.contains(&module));
    layer.unwrap_or_else(|| panic!("`{module}` is in no layer"))
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|e| e == "rs").then(|| path.into())),
    }
}

#[test]
fn imports_point_downward() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut imports = 0;
    for file in sources(&root) {
        let inside = file.strip_prefix(&root).unwrap().with_extension("");
        let module = inside.iter().next().unwrap().to_str().unwrap();
        if module == "lib" || layer(module) == LAYERS.len() - 1 {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            assert!(!line.contains("super::super"), "{file:?} climbs out of its module");
            for path in line.split("crate::").skip(1) {
                let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                assert!(used == module || layer(used) < layer(module), "{file:?} imports {used}");
                imports += 1;
            }
        }
    }
    assert!(imports > 100, "only {imports} imports were found");
}
