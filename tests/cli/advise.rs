//! `advise` says what `probe` will measure.

use std::fs;

use crate::shell::Shell;

#[test]
fn advise_is_read_only_and_predicts_the_result_of_refilter() {
    let shell = Shell::with_file(
        "stored.txt",
        format_keys((0..30_000).map(|index| index * 7919 % 30_000 * 2)),
    );
    // Most lookups fall in a tenth of the keys, and repeat.
    let lookup_keys = format_keys(
        (0..40_000).map(|index| index * 7919 % if index % 10 == 0 { 60_000 } else { 6001 }),
    );
    fs::write(shell.0.path().join("lookups.csv"), format!("id\n{lookup_keys}")).unwrap();
    shell.output("load db stored.txt --keyspace k --memtable-bytes 100KiB --background inline --bits-per-key 6 --prefix-filter fixed:7");

    let lookups = "db lookups.csv --key id --keyspace k";
    let (before, advice) = (shell.json("inspect db"), shell.json(&format!("advise {lookups}")));
    assert_eq!(shell.json("inspect db"), before);
    assert_eq!(
        advice["today"]["wasted_reads"],
        shell.json(&format!("probe {lookups}"))["false_positives"]
    );
    let figure = |choice: &str, name: &str| {
        advice[choice][name].as_f64().unwrap() / advice["today"][name].as_f64().unwrap()
    };
    assert!(
        figure("least_waste", "wasted_reads") < 0.3 && figure("least_waste", "filter_bytes") < 1.05,
        "{advice:#}"
    );
    assert!(
        figure("least_memory", "held_out_wasted_reads") <= 1.0
            && figure("least_memory", "wasted_reads") <= 1.0
            && figure("least_memory", "filter_bytes") < 0.7
    );
    assert_eq!(advice["least_waste"]["allocation"], "adaptive");

    for (index, choice) in
        [&advice["least_waste"], &advice["least_memory"], &advice["candidates"][4]]
            .into_iter()
            .enumerate()
    {
        let copy = format!("copy{index}");
        shell.output(&format!("checkpoint db {copy}"));
        let command = choice["command"]
            .as_str()
            .unwrap()
            .replace("skipstone refilter db", &format!("refilter {copy}"));
        shell.output(&command);
        let probed = shell.json(&format!("probe {}", lookups.replace("db", &copy)));
        assert_eq!(
            [&probed["false_positives"], &probed["filter_bytes"]],
            [&choice["wasted_reads"], &choice["filter_bytes"]]
        );
    }
    assert!(
        shell
            .output(&format!("advise {lookups}"))
            .contains(advice["least_waste"]["command"].as_str().unwrap())
    );
}

/// A store of the even numbers below 40,000, loaded in order.
fn create_sorted_store() -> Shell {
    let shell = Shell::with_file("stored.txt", format_keys((0..20_000).map(|index| 2 * index)));
    shell.output("load db stored.txt --memtable-bytes 64KiB --background inline --bits-per-key 6");
    shell.output("flush db");
    shell
}

fn format_keys(numbers: impl Iterator<Item = u32>) -> String {
    numbers.map(|number| format!("key{number:06}\n")).collect()
}

fn write_absent_keys(shell: &Shell, indexes: impl Iterator<Item = u32>) {
    let keys = format_keys(indexes.map(|index| 2 * index + 1));
    fs::write(shell.0.path().join("lookups.txt"), keys).unwrap();
}

#[test]
fn advise_refuses_a_small_or_narrow_sample() {
    let shell = create_sorted_store();
    write_absent_keys(&shell, (0..300).map(|index| index * 61 + 7).cycle().take(3000));
    shell.assert_refused("advise db lookups.txt", &["too small", "is 300", "1000"]);
    write_absent_keys(&shell, 0..5000);
    shell.assert_refused("advise db lookups.txt", &["too narrow", "75%"]);
}

#[test]
fn advise_rejects_adaptive_if_its_gain_does_not_hold_on_the_held_out_part() {
    let shell = create_sorted_store();
    // The frequent keys move halfway through the file.
    let frequent = |start| (start..start + 1000).cycle().take(6000);
    write_absent_keys(
        &shell,
        frequent(3000).chain((0..20_000).step_by(10)).chain(frequent(15_000)),
    );
    let advice = shell.json("advise db lookups.txt");
    let get_number = |candidate: &serde_json::Value, name: &str| candidate[name].as_f64().unwrap();
    let mut candidates = advice["candidates"].as_array().unwrap().iter();
    let adaptive = candidates.rfind(|one| one["allocation"] == "adaptive").unwrap();
    assert!(
        get_number(adaptive, "expected_wasted_reads")
            < get_number(&advice["least_waste"], "expected_wasted_reads")
    );
    assert_ne!(advice["least_waste"]["allocation"], "adaptive");
    assert!(
        get_number(&advice["least_memory"], "wasted_reads")
            <= get_number(&advice["today"], "wasted_reads")
    );
}
