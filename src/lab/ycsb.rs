//! YCSB's workload files: lines of `name=value`, with the defaults of its `CoreWorkload`.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::point::Point;
use super::workload::{Distribution, InsertOrder, Mix, Workload};
use crate::error::{Error, Result};

/// Names with these prefixes tell YCSB's client how to run or to report, and change no request. Neither
/// does a name with a dot, such as a binding's `rocksdb.dir`.
const CLIENT_PROPERTIES: &[&str] = &[
    "threadcount",
    "target",
    "maxexecutiontime",
    "table",
    "columnfamily",
    "fieldnameprefix",
    "db",
    "hosts",
    "exporter",
    "exportfile",
    "measurement",
    "reportlatency",
    "latencytrackederrors",
    "core_workload_insertion_retry",
    "dataintegrity",
];

/// Each name in lower case, with its line and its value. The last of several wins.
struct Properties(BTreeMap<String, (usize, String)>);

impl Properties {
    fn parse(text: &str) -> Self {
        let (mut lines, mut properties) = (text.lines().map(str::trim).zip(1..), BTreeMap::new());
        while let Some((text, line)) =
            lines.find(|(text, _)| !text.is_empty() && !text.starts_with(['#', '!']))
        {
            let mut text = text.to_lowercase();
            // As in Java, an odd number of backslashes continues a line.
            while (text.len() - text.trim_end_matches('\\').len()) % 2 == 1 {
                text.pop();
                text.extend(lines.next().map(|(next, _)| next.to_lowercase()));
            }
            let (name, rest) =
                text.split_at(text.find(['=', ':', ' ', '\t']).unwrap_or(text.len()));
            let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest).trim();
            properties.insert(name.to_owned(), (line, value.to_owned()));
        }
        Self(properties)
    }

    fn take<T>(
        &mut self,
        name: &'static str,
        allowed: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parse = |(line, value): (usize, String)| {
            parse(&value)
                .ok_or_else(|| Error::invalid(name, format!("{value:?} on line {line}"), allowed))
        };
        self.0.remove(name).map(parse).transpose()
    }

    fn take_integer<T: FromStr>(&mut self, name: &'static str, default: T) -> Result<T> {
        Ok(self
            .take(name, "a whole number in plain digits", |text| text.parse().ok())?
            .unwrap_or(default))
    }

    fn take_proportion(&mut self, name: &'static str, default: f64) -> Result<f64> {
        let parse =
            |text: &str| text.parse().ok().filter(|share| (0.0..f64::INFINITY).contains(share));
        Ok(self.take(name, "a number such as 0.25", parse)?.unwrap_or(default))
    }

    /// The first of `all` is the default.
    fn take_choice<T: Copy>(
        &mut self,
        name: &'static str,
        all: &[T],
        name_of: fn(T) -> &'static str,
    ) -> Result<T> {
        let allowed = Vec::from_iter(all.iter().copied().map(name_of)).join(" or ");
        let find = |text: &str| all.iter().copied().find(|&choice| name_of(choice) == text);
        Ok(self.take(name, &allowed, find)?.unwrap_or(all[0]))
    }

    fn take_keyword(&mut self, name: &'static str, all: &[&'static str]) -> Result<&'static str> {
        self.take_choice(name, all, |word| word)
    }

    fn take_mix(&mut self) -> Result<Mix> {
        let weights = [
            self.take_proportion("readproportion", 0.95)?,
            self.take_proportion("updateproportion", 0.05)?,
            self.take_proportion("insertproportion", 0.0)?,
            self.take_proportion("scanproportion", 0.0)?,
            self.take_proportion("readmodifywriteproportion", 0.0)?,
        ];
        let sum: f64 = weights.iter().sum();
        if sum == 0.0 {
            return Err(Error::invalid("the sum of the proportions", 0, "above 0"));
        }
        let [_, writes, inserts, scans, read_modify_writes] = weights.map(|weight| weight / sum);
        Ok(Mix { writes, inserts, deletes: 0.0, scans, read_modify_writes, empty_scans: 0.0 })
    }
}

impl Point {
    /// The point that a YCSB workload file describes, and a note for each property that makes no
    /// difference here. Any other property that cannot be honoured is an error that names it.
    ///
    /// A record is one value, of `fieldcount` times `fieldlength` bytes. Where the file has no
    /// `recordcount` or `operationcount`, the workload's `keys` or `ops` is 0, and must be set.
    pub fn from_ycsb(name: &str, text: &str) -> Result<(Self, Vec<String>)> {
        let (mut file, mut notes) = (Properties::parse(text), Vec::new());
        let is_core = |class: &str| class.ends_with(".coreworkload").then_some(());
        file.take("workload", "site.ycsb.workloads.CoreWorkload", is_core)?;
        file.take_keyword("fieldlengthdistribution", &["constant"])?;
        file.take_keyword("insertstart", &["0"])?;
        for name in ["readallfields", "writeallfields"] {
            if file.take_keyword(name, &["true", "false"])? == "false" {
                notes.push(format!(
                    "{name}=false is not honoured: a record is read and written whole"
                ));
            }
        }
        let (records, operations) = (
            file.take_proportion("hotspotdatafraction", 0.2)?,
            file.take_proportion("hotspotopnfraction", 0.8)?,
        );
        let workload = Workload {
            name: name.into(),
            keys: file
                .take_integer("recordcount", 0)
                .and_then(|count| file.take_integer("insertcount", count))?,
            ops: file.take_integer("operationcount", 0)?,
            mix: file.take_mix()?,
            distribution: match file.take_choice(
                "requestdistribution",
                Distribution::ALL,
                Distribution::name,
            )? {
                Distribution::Hotspot { .. } => Distribution::Hotspot { records, operations },
                other => other,
            },
            absent: 0.0,
            insert_order: file.take_choice("insertorder", InsertOrder::ALL, InsertOrder::name)?,
            zero_padding: file.take_integer("zeropadding", 1)?,
            keys_follow_seed: false,
            scan_lengths: file.take_integer("minscanlength", 1)?
                ..=file.take_integer("maxscanlength", 1000)?,
            scan_lengths_are_zipfian: file
                .take_keyword("scanlengthdistribution", &["uniform", "zipfian"])?
                == "zipfian",
            ..Workload::default()
        };
        let value_bytes = file
            .take_integer("fieldcount", 10_u64)?
            .saturating_mul(file.take_integer("fieldlength", 100)?);

        for (name, (line, _)) in file.0 {
            if !name.contains('.') && !CLIENT_PROPERTIES.iter().any(|known| name.starts_with(known))
            {
                return Err(Error::invalid(
                    "a property",
                    format!("{name:?} on line {line}"),
                    "one of YCSB's core workload that can be honoured here. A comment starts with #",
                ));
            }
            notes.push(format!("{name} is not honoured: it is for YCSB's own client or a binding"));
        }
        Ok((Self { workload, value_bytes, ..Self::default() }, notes))
    }
}
