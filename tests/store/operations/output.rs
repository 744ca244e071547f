//! The result of an operation, in a form that the model and the executor both produce.

use super::data::Data;

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// No result, an absent key, or the end of a scan.
    None,
    Bool(bool),
    Count(u64),
    Value(Data),
    Entry(Data, Data),
    /// A failed `compare_and_swap`, with the key's current value.
    Mismatch(Option<Data>),
    /// The output for the keyspace of this name.
    Keyspace(String, Box<Output>),
    List(Vec<Output>),
}

impl Output {
    pub fn from_value(value: Option<impl Into<Data>>) -> Self {
        value.map_or(Self::None, |value| Self::Value(value.into()))
    }

    pub fn from_entry(entry: Option<(impl Into<Data>, impl Into<Data>)>) -> Self {
        entry.map_or(Self::None, |(key, value)| Self::Entry(key.into(), value.into()))
    }

    /// Converts entries in the form of `collect_all_keyspaces`.
    pub fn from_contents(contents: crate::fixtures::Model) -> Self {
        contents.iter().map(|(key, value)| Self::Entry(Data::new(key), Data::new(value))).collect()
    }

    /// Panics with the first element that differs from `expected`.
    pub fn assert_matches(&self, expected: &Self) {
        if let Some(difference) = self.find_difference(expected) {
            panic!("output differs from the model: {difference}");
        }
    }

    fn find_difference(&self, expected: &Self) -> Option<String> {
        match (self, expected) {
            _ if self == expected => None,
            (Self::Keyspace(name, actual), Self::Keyspace(expected_name, expected)) => {
                Some(match name == expected_name {
                    true => format!("keyspace {name}: {}", actual.find_difference(expected)?),
                    false => format!("expected keyspace {expected_name}, got keyspace {name}"),
                })
            }
            (Self::List(actual), Self::List(expected)) => {
                let index = actual.iter().zip(expected).take_while(|(a, b)| a == b).count();
                let difference = match (actual.get(index), expected.get(index)) {
                    (Some(actual), Some(expected)) => actual.find_difference(expected)?,
                    (actual, expected) => format!("expected {expected:?}, got {actual:?}"),
                };
                Some(format!("index {index}: {difference}"))
            }
            _ => Some(format!("expected {expected:?}, got {self:?}")),
        }
    }
}

impl FromIterator<Output> for Output {
    fn from_iter<I: IntoIterator<Item = Self>>(outputs: I) -> Self {
        Self::List(outputs.into_iter().collect())
    }
}
