//! The flags of `sweep` that take a list, each of which becomes an axis.

use std::fmt;
use std::sync::Arc;

use clap::builder::{StringValueParser, TypedValueParser};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use skipstone::Durability;
use skipstone::lab::{AbsentKeys, Distribution, InsertOrder, Point, Sweep};

use crate::input::numbers::{parse_count, parse_fraction};
use crate::input::settings::{SettingFlags, create_enum_parser, describe_parse_error, parse_size};

const WORKLOAD_HEADING: &str = "The workload. A list such as 1,2,3 makes an axis";
const STORE_HEADING: &str = "The store. A list makes an axis";

/// One value of an axis: its text on the command line, and the function that applies it to a point.
#[derive(Clone)]
struct AxisValue(String, Arc<dyn Fn(&mut Point) + Send + Sync>);

impl fmt::Display for AxisValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Parses a value with `P`, and pairs it with the function that applies it to a point.
#[derive(Clone)]
struct AxisValueParser<P: TypedValueParser>(P, fn(&mut Point, P::Value));

impl<P: TypedValueParser> TypedValueParser for AxisValueParser<P> {
    type Value = AxisValue;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        text: &std::ffi::OsStr,
    ) -> Result<AxisValue, clap::Error> {
        let text = text.to_string_lossy();
        let (value, apply) = (self.0.parse_ref(command, flag, text.trim().as_ref())?, self.1);
        Ok(AxisValue(text.trim().into(), Arc::new(move |point| apply(point, value.clone()))))
    }
}

fn create_axis_flag<P: TypedValueParser>(
    id: &str,
    parser: P,
    apply: fn(&mut Point, P::Value),
) -> Arg {
    let flag = Arg::new(id.to_owned())
        .long(id.replace('_', "-"))
        .value_parser(AxisValueParser(parser, apply));
    flag.value_delimiter(',')
        .action(clap::ArgAction::Append)
        .ignore_case(true)
        .allow_negative_numbers(true)
}

fn create_workload_flags() -> Vec<Arg> {
    let create_count_flag = |id, apply, help: &'static str| {
        create_axis_flag(id, parse_count, apply).value_name("COUNT").help(help)
    };
    let create_fraction_flag = |id, apply, help: &'static str| {
        create_axis_flag(id, parse_fraction, apply).value_name("FRACTION").help(help)
    };
    // A YCSB file sets these parameters, so they conflict with `--workload`.
    let generator_flags = [
        create_axis_flag("distribution", create_enum_parser(Distribution::ALL, Distribution::name), |point, value| point.workload.distribution = value)
            .value_name("NAME")
            .help("The request distribution: uniform, zipfian, latest, sequential or hotspot [default: uniform]"),
        create_axis_flag("insert_order", create_enum_parser(InsertOrder::ALL, InsertOrder::name), |point, value| point.workload.insert_order = value)
            .value_name("ORDER")
            .help("Whether keys are loaded in `hashed` order or `ordered` [default: hashed]"),
        create_fraction_flag("writes", |point, fraction| point.workload.mix.writes = fraction, "The fraction of operations that overwrite a key. Those that are not writes, inserts, deletes or scans are point lookups"),
        create_fraction_flag("inserts", |point, fraction| point.workload.mix.inserts = fraction, "The fraction of operations that insert a new key"),
        create_fraction_flag("deletes", |point, fraction| point.workload.mix.deletes = fraction, "The fraction of operations that delete a key"),
        create_fraction_flag("scans", |point, fraction| point.workload.mix.scans = fraction, "The fraction of operations that are range scans"),
        create_fraction_flag("empty_scans", |point, fraction| point.workload.mix.empty_scans = fraction, "The fraction of operations that scan a prefix which no key has"),
        create_count_flag(
            "scan_length",
            |point, max_length| point.workload.scan_lengths = 1..=u32::try_from(max_length).unwrap_or(u32::MAX),
            "The maximum number of keys that a scan reads [default: 100]",
        ),
    ];
    // A trace also determines these parameters.
    let non_trace_flags = [
        create_count_flag(
            "keys",
            |point, keys| point.workload.keys = keys,
            "The number of keys to load, such as 200k [default: 1M]",
        ),
        create_count_flag(
            "ops",
            |point, ops| point.workload.ops = ops,
            "The number of operations after the load [default: 400k]",
        ),
        create_fraction_flag(
            "absent",
            |point, fraction| point.workload.absent = fraction,
            "The fraction of point lookups whose key is absent [default: 0.5, and 0 for YCSB]",
        ),
        create_axis_flag(
            "absent_keys",
            create_enum_parser(AbsentKeys::ALL, AbsentKeys::name),
            |point, value| point.workload.absent_keys = value,
        )
        .value_name("POSITION")
        .help(
            "Whether absent keys are `inside` the stored key range, or `outside`, where no filter is probed [default: inside]",
        ),
    ];
    let common_flags = [
        create_axis_flag("value_bytes", parse_size, |point, bytes| point.value_bytes = bytes)
            .value_name("SIZE")
            .help("The size of each value [default: 100]"),
        create_axis_flag("seed", clap::value_parser!(u64), |point, seed| point.seed = seed)
            .value_name("NUMBER")
            .help("The random seed. The same seed gives the same counts [default: 1]"),
    ];
    let flags = non_trace_flags
        .into_iter()
        .chain(generator_flags.map(|flag| flag.conflicts_with("workload")));
    flags
        .map(|flag| flag.conflicts_with("file"))
        .chain(common_flags)
        .map(|flag| flag.help_heading(WORKLOAD_HEADING))
        .collect()
}

/// Each value is parsed by the flag of the same name in `SettingFlags`.
fn create_store_flags() -> Vec<Arg> {
    let single = SettingFlags::augment_args(Command::new(""));
    // No workload has merges.
    let flags = single.get_arguments().filter(|flag| flag.get_id() != "merge_operator");
    let settings = flags.map(|flag| {
        let id = flag.get_id().to_string();
        let long = format!("--{}", id.replace('_', "-"));
        let parse = StringValueParser::new().try_map(move |text| {
            SettingFlags::parse([format!("{long}={text}")]).map_err(|error| describe_parse_error(&error))
        });
        let help = match &*id {
            "memtable_bytes" => {
                "The size of one memtable [default: flush by write count, for at least four sorted runs]".into()
            }
            _ => flag.get_help().cloned().unwrap_or_default(),
        };
        let names = Vec::from_iter(
            flag.get_possible_values().iter().map(|value| value.get_name().to_owned()),
        );
        create_axis_flag(&id, parse, |point, flags| point.set(|options| flags.apply_to(options)))
            .value_names(flag.get_value_names().unwrap_or_default().to_vec().into_iter().take(1))
            .help(if names.is_empty() {
                help
            } else {
                format!("{help} [values: {}]", names.join(", ")).into()
            })
    });
    let others = [
        create_axis_flag("cache_bytes", parse_size, |point, bytes| {
            point.set(|options| options.cache_bytes(bytes))
        })
        .value_name("SIZE")
        .help("The capacity of the block cache, which starts empty [default: 64MiB]"),
        create_axis_flag("memory_bytes", parse_size, |point, bytes| {
            point.set(|options| options.memory_bytes(bytes))
        })
        .value_name("SIZE")
        .help("One budget for the cache, the indexes and the filters [default: no limit]"),
        create_axis_flag(
            "durability",
            create_enum_parser(Durability::ALL, Durability::name),
            |point, value| point.set(|options| options.durability(value)),
        )
        .value_name("MODE")
        .help("Whether each write after the load is `synced` or `buffered` [default: buffered]"),
    ];
    settings.chain(others).map(|flag| flag.help_heading(STORE_HEADING)).collect()
}

/// The axis flags, in command-line order.
pub struct Axes(Vec<(String, Vec<AxisValue>)>);

impl Axes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|(given, _)| given == name)
    }

    pub fn apply_to(&self, sweep: Sweep) -> Sweep {
        let add = |sweep: Sweep, (name, values): &(String, Vec<AxisValue>)| {
            sweep.axis(name, values.clone(), |point, value| value.1(point))
        };
        self.0.iter().fold(sweep, add)
    }
}

impl FromArgMatches for Axes {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |id: &clap::Id| {
            let values = matches.try_get_many::<AxisValue>(id.as_str()).ok()??;
            Some((id.to_string(), values.cloned().collect()))
        };
        Ok(Self(matches.ids().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|axes| *self = axes)
    }
}

impl Args for Axes {
    fn augment_args(command: Command) -> Command {
        command.args(create_workload_flags()).args(create_store_flags())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
