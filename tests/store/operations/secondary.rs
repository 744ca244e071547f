//! A secondary that follows the store of a model test.

use skipstone::fs::MemoryFs;
use skipstone::{Db, Error, Options, Result, Snapshot};

use super::model::Model;
use super::operators::add_callbacks;
use crate::fixtures::{
    Model as Contents, STORE_PATH, TestClock, collect_all_keyspaces, collect_entries,
};

/// How often the secondary catches up in one list of operations, and how often it is then read in full.
const CATCH_UP_COUNT: usize = 35;
const COMPARISON_COUNT: usize = 5;

pub struct SecondaryChecker {
    options: Options,
    clock: TestClock,
    catch_up_interval: usize,
    db: Option<Db>,
    /// A snapshot from the last comparison, and its default keyspace at that time.
    snapshot: Option<(Snapshot, Contents)>,
}

impl SecondaryChecker {
    pub fn new(disk: &MemoryFs, operation_count: usize) -> Self {
        let clock = TestClock::default();
        let options = add_callbacks(Options::new().file_system(disk.clone()), &clock);
        Self {
            options,
            clock,
            catch_up_interval: operation_count.div_ceil(CATCH_UP_COUNT),
            db: None,
            snapshot: None,
        }
    }

    /// `model` has just applied the operation at `index`.
    pub fn follow_operation(&mut self, index: usize, model: &Model) {
        if !(index + 1).is_multiple_of(self.catch_up_interval) {
            return;
        }
        self.clock.set_millis(model.get_time_millis());
        let db =
            self.db.get_or_insert_with(|| self.options.open_secondary(STORE_PATH).unwrap()).clone();
        db.catch_up().unwrap();
        if (index + 1).is_multiple_of(self.catch_up_interval * CATCH_UP_COUNT / COMPARISON_COUNT) {
            match self.compare_contents(&db, model) {
                // The largest stores have more files than the descriptor budget.
                Err(Error::Outdated { .. }) => {}
                result => result.unwrap(),
            }
        }
    }

    fn compare_contents(&mut self, db: &Db, model: &Model) -> Result<()> {
        assert!(
            collect_all_keyspaces(db)? == model.collect_contents(),
            "the secondary differs from the model"
        );
        let current = (db.snapshot(), collect_entries(db.iter())?);
        if let Some((snapshot, expected)) = self.snapshot.replace(current) {
            assert!(
                collect_entries(snapshot.iter())? == expected,
                "the secondary's snapshot has changed"
            );
            for (key, value) in expected.iter().step_by(8) {
                assert_eq!(snapshot.get(key)?.as_deref(), Some(&value[..]));
            }
        }
        Ok(())
    }
}
