//! The textbook's Bloom filter, small enough to see whole. Its hashes are those of `Classic`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skipstone::filter::{KeyHash, classic_places};

const BIT_COUNT: usize = 10;
const HASH_COUNT: usize = 3;
/// The words that are searched for a false positive.
const CANDIDATE_WORDS: &str = "fig kiwi lime plum peach melon grape lemon mango olive date guava cherry papaya quince \
    apricot banana coconut lychee orange tomato walnut almond carrot garlic ginger onion pepper potato radish \
    basil bean beet celery chive corn cress dill fennel kale leek lentil mint okra parsley pea rice sage thyme yam";

fn compute_bit_indexes(word: &str) -> Vec<usize> {
    classic_places(KeyHash::of(word.as_bytes()), BIT_COUNT).take(HASH_COUNT).collect()
}

/// Describes the filter of `words`, and a probe of `query`, or of a false positive if `finds_false_positive`.
pub fn describe_filter(words: &[&str], query: Option<&str>, finds_false_positive: bool) -> Value {
    let mut bits = [false; BIT_COUNT];
    words.iter().flat_map(|word| compute_bit_indexes(word)).for_each(|index| bits[index] = true);
    let may_contain = |word: &str| compute_bit_indexes(word).iter().all(|&index| bits[index]);
    // The clearest example has three different bits.
    let find_false_positive = || {
        let false_positives =
            CANDIDATE_WORDS.split(' ').filter(|word| may_contain(word) && !words.contains(word));
        false_positives.max_by_key(|word| BTreeSet::from_iter(compute_bit_indexes(word)).len())
    };
    let query = if finds_false_positive { find_false_positive() } else { query };
    let describe = |word: &str| {
        let probes = Vec::from_iter(
            compute_bit_indexes(word)
                .into_iter()
                .map(|index| json!({ "place": index, "is_set": bits[index] })),
        );
        json!({ "word": word, "bits": probes, "is_maybe": may_contain(word), "was_added": words.contains(&word) })
    };
    json!({
        "bits": String::from_iter(bits.map(|is_set| if is_set { '1' } else { '0' })),
        "words": Vec::from_iter(words.iter().copied().map(describe)),
        "asked": query.map(describe),
    })
}
