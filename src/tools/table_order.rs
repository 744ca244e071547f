//! Orders tables by age when the manifest is lost, from the [`RunOrderHint`] in each.

use std::collections::BTreeSet;

use crate::engine::format::{RunOrderHint, TableId};

/// What is known of one table.
pub struct TableAge<'a> {
    pub id: TableId,
    /// `None` if the hint is unreadable. Such a table counts as the oldest.
    pub hint: Option<&'a RunOrderHint>,
    /// Such a table was committed after the compactions that ran while it was written.
    pub is_ingested: bool,
    pub first_key: &'a [u8],
    pub last_key: &'a [u8],
}

/// Returns the indexes of `tables`, such that of two that overlap, the older comes first.
pub fn sort_oldest_first(tables: &[TableAge]) -> Vec<usize> {
    let get_write_time = |index: usize| {
        let TableAge { id, hint, is_ingested, .. } = tables[index];
        (hint.map(|hint| (hint.flushed_sequence, is_ingested)), id, index)
    };
    let mut by_first_key = Vec::from_iter(0..tables.len());
    by_first_key.sort_by_key(|&index| tables[index].first_key);

    let (mut newer_lists, mut older_counts) =
        (vec![Vec::new(); tables.len()], vec![0_usize; tables.len()]);
    for (position, &a) in by_first_key.iter().enumerate() {
        for &b in by_first_key[position + 1..]
            .iter()
            .take_while(|&&b| tables[b].first_key <= tables[a].last_key)
        {
            let (earlier, later) =
                if get_write_time(a) < get_write_time(b) { (a, b) } else { (b, a) };
            let is_earlier_newer = tables[earlier].hint.is_some()
                && tables[later]
                    .hint
                    .is_some_and(|hint| hint.newer_tables.contains(&tables[earlier].id));
            let (older, newer) = if is_earlier_newer { (later, earlier) } else { (earlier, later) };
            newer_lists[older].push(newer);
            older_counts[newer] += 1;
        }
    }

    // A topological sort. Tables that a crash left behind can form a cycle, which is broken at the
    // table that has the fewest older ones left.
    let mut remaining = BTreeSet::from_iter(
        (0..tables.len()).map(|index| (older_counts[index], get_write_time(index))),
    );
    let mut sorted = Vec::new();
    while let Some((_, (_, _, index))) = remaining.pop_first() {
        sorted.push(index);
        for &newer in &newer_lists[index] {
            if remaining.remove(&(older_counts[newer], get_write_time(newer))) {
                older_counts[newer] -= 1;
                remaining.insert((older_counts[newer], get_write_time(newer)));
            }
        }
    }
    sorted
}

#[test]
fn ingested_table_is_newer_than_a_compaction_that_ran_during_the_ingest() {
    let hint = Some(&RunOrderHint::default());
    let create_age = |id, is_ingested| TableAge {
        id: TableId(id),
        hint,
        is_ingested,
        first_key: b"a",
        last_key: b"z",
    };
    assert_eq!(sort_oldest_first(&[create_age(5, true), create_age(6, false)]), [1, 0]);
}
