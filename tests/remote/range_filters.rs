//! Range filters in a published store.

use skipstone::Options;
use skipstone::remote::Keep;

use crate::{create_bucket, create_manual_options};

const KEY_COUNT: u32 = 4000;

#[test]
fn empty_scans_send_no_requests_also_for_purged_and_refiltered_tables() {
    let format_key = |number: u32| format!("key{number:07}");
    for (is_refiltered, is_purged) in [(false, false), (false, true), (true, false), (true, true)] {
        let (bucket, url) = create_bucket();
        let open = |bits| {
            create_manual_options()
                .range_filter_bits_per_key(bits)
                .open(bucket.path().join("db"))
                .unwrap()
        };
        open(if is_refiltered { 0.0 } else { 16.0 })
            .ingest((0..KEY_COUNT).map(|number| (format_key(2 * number), "value")))
            .unwrap();
        let db = open(16.0);
        db.refilter().unwrap();
        let local_bytes = db.metrics().range_filter_bytes;
        if is_purged {
            db.remove_range(format_key(KEY_COUNT)..).unwrap();
        }
        db.publish(&url, Keep::All).unwrap();
        assert!(!db.publish(&url, Keep::All).unwrap().is_new);

        let reader = Options::new().open_url(&url).unwrap();
        let published_bytes = reader.metrics().range_filter_bytes;
        assert!(published_bytes > 0 && (published_bytes < local_bytes) == is_purged);
        reader.reset_metrics();
        assert!((0..1000).all(|number| reader.prefix(format_key(2 * number + 1)).next().is_none()));
        let metrics = reader.metrics();
        assert!(
            metrics.range_reads_avoided > 990 && metrics.requests <= metrics.range_false_positives,
            "{metrics:?}"
        );
        assert!(
            (0..1000).all(|number| reader.prefix(format_key(2 * number)).try_count().unwrap() == 1)
        );
        assert!(reader.verify().unwrap().is_sound());
    }
}
