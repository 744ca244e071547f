//! Tests of the command.

mod advise;
mod blobs;
mod browser;
mod commands;
mod copies;
mod entry_kinds;
mod filters;
mod input;
mod lessons;
mod limits;
mod live_writer;
mod range_filters;
mod scratch;
mod shell;
mod sweep;
mod view;
mod watching;
