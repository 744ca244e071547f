//! Counts the events that the library logs.

use std::cell::Cell;

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

thread_local!(static COUNT: Cell<(Level, u32)> = const { Cell::new((Level::WARN, 0)) });

/// How many events of this level `work` logs on this thread.
pub fn count_events(level: Level, work: impl FnOnce()) -> u32 {
    let _ = tracing::subscriber::set_global_default(Counter);
    COUNT.set((level, 0));
    work();
    COUNT.get().1
}

pub fn count_warnings(work: impl FnOnce()) -> u32 {
    count_events(Level::WARN, work)
}

struct Counter;

impl Subscriber for Counter {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn event(&self, event: &Event) {
        let (level, count) = COUNT.get();
        COUNT.set((level, count + u32::from(*event.metadata().level() == level)));
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
