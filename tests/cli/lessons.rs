//! The lessons and the transcripts show what the command really prints. `SKIPSTONE_REWRITE=1`
//! brings them up to date.

use std::path::Path;
use std::{env, fs};

use crate::shell::Shell;

/// Each file of `directory` that has this extension must be what `replay` makes of it.
fn check_or_rewrite_files(
    directory: &str,
    extension: &str,
    expected_file_count: usize,
    replay: impl Fn(&str) -> String,
) {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.extension().unwrap() == extension));
    assert_eq!(paths.len(), expected_file_count);
    for path in paths {
        let expected = fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
        let actual = replay(&expected);
        if env::var_os("SKIPSTONE_REWRITE").is_some() {
            fs::write(&path, actual).unwrap();
        } else {
            assert!(actual == expected, "{} should be:\n{actual}", path.display());
        }
    }
}

/// In a block, a line with `$ ` is a shell command, and one with `> ` is for `skipstone run`.
fn replay_lesson(lesson: &str) -> String {
    let script = Vec::from_iter(lesson.lines().filter_map(|line| line.strip_prefix("> ")));
    let shell = Shell::with_file("script", script.join("\n"));
    let echo = shell.output("run script --echo");
    let mut echo = echo.split_inclusive('\n').peekable();
    let (mut actual, mut is_output) = (String::new(), false);
    for line in lesson.split_inclusive('\n') {
        is_output &= !line.starts_with("```");
        if let Some(command) = line.strip_prefix("$ skipstone ") {
            actual.extend([line, &shell.output(command.trim_end())]);
        } else if line.starts_with("> ") {
            actual.extend(echo.next());
            actual.extend(std::iter::from_fn(|| echo.next_if(|line| !line.starts_with("> "))));
        } else {
            actual += if is_output { "" } else { line };
            continue;
        }
        is_output = true;
    }
    actual
}

#[test]
fn the_lessons_show_real_output() {
    check_or_rewrite_files("docs/learn", "md", 7, replay_lesson);
}

#[test]
fn transcripts_match_their_expected_output() {
    check_or_rewrite_files("tests/transcripts", "txt", 3, |transcript| {
        let (script, _) = transcript.split_once("----\n").unwrap();
        format!("{script}----\n{}", Shell::with_file("script", transcript).output("run script"))
    });
}
