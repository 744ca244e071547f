//! Progress on standard error. It shows only in a terminal, and is cleared when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn start_bar(bar: ProgressBar, template: &str, progress_label: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    let bar =
        bar.with_style(style).with_message(progress_label).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(120));
    }
    bar
}

pub fn spinner(progress_label: &'static str) -> ProgressBar {
    start_bar(ProgressBar::no_length(), "{spinner} {msg} ({elapsed})", progress_label)
}

pub fn start_step_bar(progress_label: &'static str, total: u64) -> ProgressBar {
    start_bar(ProgressBar::new(total), "{msg} {wide_bar} {format_percent}%", progress_label)
}

pub fn start_byte_bar(progress_label: &'static str, total: Option<u64>) -> ProgressBar {
    match total {
        Some(total) => {
            let template = "{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left";
            start_bar(ProgressBar::new(total), template, progress_label)
        }
        None => start_bar(
            ProgressBar::no_length(),
            "{spinner} {msg}: {bytes} ({elapsed})",
            progress_label,
        ),
    }
}
