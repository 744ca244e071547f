//! Choosing a keyspace, and naming the keyspaces in a report.

use anyhow::{Context, Result};
use clap::Args;
use skipstone::{DEFAULT_KEYSPACE, Db, Keyspace};

use crate::output::text::{print_message, quote, truncate};

const MAX_LIST_CHARS: usize = 400;

#[derive(Args)]
pub struct KeyspaceFlag {
    /// The keyspace, which `load`, `put` and `merge` create if it does not exist [default: default]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    keyspace: Option<String>,
}

impl KeyspaceFlag {
    pub fn name(&self) -> &str {
        self.keyspace.as_deref().unwrap_or(DEFAULT_KEYSPACE)
    }

    pub fn is_given(&self) -> bool {
        self.keyspace.is_some()
    }

    /// Returns the flag as a command-line argument, if it was given.
    pub fn to_argument(&self) -> Option<String> {
        self.keyspace.as_ref().map(|name| format!("--keyspace={name}"))
    }

    pub fn create(&self, db: &Db) -> Result<Keyspace> {
        Ok(db.keyspace(self.name())?)
    }

    pub fn find(&self, db: &Db) -> Result<Keyspace> {
        find(db, self.name())
    }

    /// Prints a note if the default keyspace was used implicitly and the store has others.
    pub fn note_other_keyspaces(&self, db: &Db) {
        if self.keyspace.is_none() && db.keyspaces().len() > 1 {
            print_message(&format!(
                "note: this result is for the default keyspace; --keyspace selects one of: {}",
                format_keyspace_names(db)
            ));
        }
    }
}

pub fn find(db: &Db, name: &str) -> Result<Keyspace> {
    let found = db.keyspaces().into_iter().find(|keyspace| keyspace.name() == name);
    found.with_context(|| {
        format!(
            "unknown keyspace {}; expected one of: {}",
            quote(name.as_bytes()),
            format_keyspace_names(db)
        )
    })
}

fn format_keyspace_names(db: &Db) -> String {
    let names =
        Vec::from_iter(db.keyspaces().iter().map(|keyspace| quote(keyspace.name().as_bytes())));
    truncate(&names.join(", "), MAX_LIST_CHARS)
}

/// Returns the quoted name of keyspace `number`, or `#number` if it was removed.
pub fn format_keyspace_label(keyspaces: &[Keyspace], number: u64) -> String {
    match keyspaces.iter().find(|keyspace| keyspace.number() == number) {
        Some(keyspace) => quote(keyspace.name().as_bytes()),
        None if number == 0 => quote(DEFAULT_KEYSPACE.as_bytes()),
        None => format!("#{number}"),
    }
}
