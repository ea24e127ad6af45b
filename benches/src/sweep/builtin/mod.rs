//! The sweeps that come with the command. Each is written out as a sweep file for the machine at
//! hand, so `--print` shows all that there is to it.

mod growth;
mod hardware;
mod itself;
mod peers;
mod postgres;
mod shapes;
mod size;

use nearpage::Topology;

use self::size::Size;
use crate::failure::{Failure, Result};
use crate::terminal::text::suggest;

/// Each built-in sweep, and what it shows.
pub(crate) const NAMES: &[(&str, &str)] = &[
    (
        "peers",
        "beside fio, LMDB, redb, RocksDB and PostgreSQL, with tail latency and growth",
    ),
    (
        "self",
        "against itself: many workers, a hot page, the log, a large pool",
    ),
    ("postgres", "the next four, after findings in PostgreSQL"),
    (
        "freelist",
        "select-only with and without a cleaner and partitions",
    ),
    (
        "extension",
        "copy into a relation that grows by pages or by extents",
    ),
    ("dropping", "drop, truncate and recovery across pool sizes"),
    (
        "readahead",
        "readahead always, never and by strategy, and the time to warm",
    ),
    (
        "scaling",
        "from one core to all, filled compactly or spread",
    ),
    (
        "pages",
        "a pool on small pages and on each kind of hugepage",
    ),
];

/// A sweep's name, and the text of its file.
type File = (String, String);

/// The sweeps that `name` stands for, sized to `machine`. A smoke test has the same variants, with
/// too little data and time to measure anything.
pub(crate) fn files(name: &str, machine: &Topology, is_smoke: bool) -> Option<Vec<File>> {
    let parts: &[fn(&Size) -> Vec<File>] = match name {
        "peers" => &[
            peers::device,
            peers::lookup,
            peers::ycsb,
            peers::tail,
            growth::all,
            shapes::all,
        ],
        "self" => &[itself::all],
        "postgres" => &[
            postgres::freelist,
            postgres::extension,
            postgres::dropping,
            postgres::readahead,
        ],
        "freelist" => &[postgres::freelist],
        "extension" => &[postgres::extension],
        "dropping" => &[postgres::dropping],
        "readahead" => &[postgres::readahead],
        "scaling" => &[hardware::scaling],
        "pages" => &[hardware::pages],
        _ => return None,
    };
    let size = Size::new(machine, is_smoke);
    Some(parts.iter().flat_map(|part| part(&size)).collect())
}

/// Those that `parts` names, or all without any. A part also stands for the sweeps whose names go on
/// from it with a dash.
pub(crate) fn select(mut files: Vec<File>, whole: &str, parts: &str) -> Result<Vec<File>> {
    let covers = |part: &str, (name, _): &File| {
        (name.strip_prefix(part)).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    let parts: Vec<_> = parts.split_terminator(',').map(str::trim).collect();
    if let Some(part) = (parts.iter()).find(|part| !files.iter().any(|file| covers(part, file))) {
        let names: Vec<_> = files.iter().map(|(name, _)| name).collect();
        return Err(Failure::Usage(format!(
            "{part:?} is not a sweep of {whole}\n  fix: {}",
            suggest(part, &names)
        )));
    }
    files.retain(|file| parts.is_empty() || parts.iter().any(|part| covers(part, file)));
    Ok(files)
}

#[cfg(test)]
mod tests {
    use toml::{Table, Value};

    use super::*;
    use crate::profile::Choice;
    use crate::terminal::units::parse_size;

    fn sweeps(name: &str, machine: &Topology) -> Vec<Table> {
        let texts = files(name, machine, false).unwrap().into_iter();
        texts.map(|(_, text)| text.parse().unwrap()).collect()
    }

    /// Those of `[base]`, `[vary]` and its named variants.
    fn values<'a>(sweep: &'a Table, option: &str) -> impl Iterator<Item = &'a Value> {
        let varied = sweep["vary"].get(option).and_then(Value::as_array);
        let axes = sweep["vary"].as_table().unwrap().values();
        let variants = axes.filter_map(Value::as_table).flat_map(Table::values);
        let named: Vec<_> = variants.filter_map(|it| it.get(option)).collect();
        sweep["base"]
            .get(option)
            .into_iter()
            .chain(varied.into_iter().flatten())
            .chain(named)
    }

    fn pools(sweep: &Table) -> impl Iterator<Item = u64> {
        values(sweep, "pool").map(|pool| parse_size(pool.as_str().unwrap()).unwrap())
    }

    #[test]
    fn no_pool_takes_over_half_of_any_machine() {
        let profiles = nearpage_profiles::builtin_names().map(|name| Choice::load(name).unwrap());
        for machine in profiles
            .map(|it| it.topology())
            .chain([Topology::simulated(1, 1, 1)])
        {
            let memory_bytes: u64 = machine.homes().iter().map(|it| it.memory_bytes).sum();
            for sweep in NAMES.iter().flat_map(|(name, _)| sweeps(name, &machine)) {
                assert!(pools(&sweep).max().unwrap() <= memory_bytes / 2, "{sweep}");
            }
        }
    }

    #[test]
    fn an_append_has_a_pool_as_large_as_its_data_if_a_quarter_of_the_memory_holds_it() {
        let largest_pool_mib = |memory_mib| {
            let size = Size {
                memory_mib,
                ..Size::new(&Topology::simulated(1, 2, 1), false)
            };
            let mut files = peers::device(&size).into_iter();
            let (_, text) = files.find(|(name, _)| name == "device-append").unwrap();
            pools(&text.parse().unwrap()).max().unwrap() >> 20
        };
        assert_eq!(largest_pool_mib(16 << 10), 1024);
        assert_eq!(largest_pool_mib(1024), 256);
    }

    #[test]
    fn a_large_server_gets_the_sizes_of_the_threads_and_all_of_its_cpus() {
        let machine = Choice::load("xeon-8480-2s").unwrap().topology();
        let most_workers = |sweep| values(sweep, "workers").filter_map(Value::as_integer).max();
        let (freelist, scaling) = (sweeps("freelist", &machine), sweeps("scaling", &machine));
        assert_eq!(pools(&freelist[0]).next(), Some(5 << 30));
        assert_eq!(most_workers(&freelist[0]), Some(224));
        assert_eq!(most_workers(&scaling[0]), Some(224));
        assert!(pools(&sweeps("dropping", &machine)[0]).max() >= Some(64 << 30));
    }
}
