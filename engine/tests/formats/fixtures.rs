//! Volumes that earlier code wrote. Their files never change: a later version must open them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nearpage::{Builder, Engine};
use tempfile::TempDir;

use crate::image::{Image, LABELS, SUPERBLOCKS, builder, describe};
use crate::sample::{SAMPLE, grown, without_spare_space};

const CRASHED: [&str; 2] = ["device0", "device1"];
/// The same volume after its recovery and a clean close.
const CLOSED: [&str; 2] = ["device0-closed", "device1-closed"];
/// From format 2 on, what [`grown`] makes.
const GROWN: [&str; 2] = ["device0-grown", "device1-grown"];

/// Each format, with how many types of record the log of its crashed volume has.
const FORMATS: [(u32, usize); 2] = [(1, 9), (2, 10)];

fn stored(format: u32, file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/format-{format}/{file}"))
}

/// A copy that passes the offline check. It lasts as long as the folder.
fn copy_of(format: u32, files: [&str; 2]) -> (TempDir, Builder) {
    let folder = tempfile::tempdir().unwrap();
    let mut builder = Engine::builder().pool_size(4 << 20);
    for file in files {
        let copy = folder.path().join(file);
        fs::write(&copy, fs::read(stored(format, file)).unwrap()).unwrap();
        builder = builder.path(copy);
    }
    let inspection = builder.inspect().unwrap().unwrap();
    assert_eq!(inspection.volume().format, format);
    let report = inspection.check(|_| ()).unwrap();
    assert!(
        report.problems.is_empty() && report.repairable.is_empty(),
        "{report:?}"
    );
    (folder, builder)
}

fn assert_is_whole_and_takes_changes(format: u32, engine: Engine, builder: Builder) {
    let expected = fs::read_to_string(stored(format, "contents.txt")).unwrap();
    assert_eq!(describe(&engine).0, expected);
    let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
    let (reused, _) = (worker.atomically(|change| Ok(change.allocate(&table)?.number()))).unwrap();
    assert_eq!(reused.get(), 2);
    worker
        .atomically(|change| change.free(&table, reused))
        .unwrap();
    engine.close().unwrap();
    assert_eq!(describe(&builder.open().unwrap()).0, expected);
}

#[test]
fn crashed_volume_of_each_format_recovers_whole_and_takes_changes() {
    for (format, types) in FORMATS {
        let ((_folder, builder), mut kinds) = (copy_of(format, CRASHED), BTreeSet::new());
        let note_kind = |record: nearpage::RecordSummary| {
            kinds.insert(record.kind);
            true
        };
        let inspection = builder.inspect().unwrap().unwrap();
        inspection.records(note_kind).unwrap();
        assert_eq!(kinds.len(), types, "{kinds:?}");
        drop(inspection);

        let engine = builder.clone().open().unwrap();
        assert!(engine.recovery().was_interrupted());
        assert_eq!(engine.recovery().emptied(), ["scratch"]);
        assert_is_whole_and_takes_changes(format, engine, builder);
    }
}

#[test]
fn closed_volume_of_each_format_opens_whole_and_takes_changes() {
    for (format, _) in FORMATS {
        let (_folder, builder) = copy_of(format, CLOSED);
        let engine = builder.clone().open().unwrap();
        assert!(!engine.recovery().was_interrupted() && engine.recovery().emptied().is_empty());
        assert_is_whole_and_takes_changes(format, engine, builder);
    }
}

fn assert_grown_recovers(image: &Image, expected: &str) {
    const MAY_HAVE_HOLES: u64 = 2 << 32;
    assert_ne!(image.u64(0, SUPERBLOCKS[0] + 32) & MAY_HAVE_HOLES, 0);
    let inspection = image.inspect().unwrap().unwrap();
    assert!(inspection.check(|_| ()).unwrap().problems.is_empty());
    let engine = image.open().unwrap();
    assert!(engine.recovery().written_pages() >= 24);
    assert_eq!(describe(&engine).0, expected);
}

#[test]
fn stored_volume_with_an_added_device_and_holes_recovers_whole() {
    let image = Image(GROWN.map(|file| fs::read(stored(2, file)).unwrap()).into());
    let log = image.inspect().unwrap().unwrap().volume().log_segments;
    assert!(log.iter().any(|segment| segment.device == 1));
    assert_grown_recovers(&image, &fs::read_to_string(stored(2, "grown.txt")).unwrap());
}

#[test]
fn first_open_of_a_volume_of_format_1_survives_a_power_cut_at_any_point() {
    const FORMAT_AT: usize = 8;
    let expected = fs::read_to_string(stored(1, "contents.txt")).unwrap();
    for files in [CRASHED, CLOSED] {
        let image = Image(
            files
                .map(|file| fs::read(stored(1, file)).unwrap())
                .to_vec(),
        );
        assert_eq!(image.u64(0, FORMAT_AT), 1);
        for nth in 1.. {
            let storage = image.storage();
            storage.cut_power_at(nth);
            let is_past_the_open = builder(&storage).open().map(Engine::abandon).is_ok();
            let storage = storage.after_power_loss(nth);
            assert_eq!(
                describe(&builder(&storage).open().unwrap()).0,
                expected,
                "cut {nth}"
            );
            let after = Image::of(&storage, 2);
            assert!(
                LABELS.iter().all(|at| [0, 1]
                    .map(|device| after.u64(device, at + FORMAT_AT) as u32)
                    == [2, 2])
            );
            if is_past_the_open {
                break;
            }
        }
    }
}

/// Set `NEARPAGE_SAVE_SAMPLE` to a new folder to keep these volumes, as fixtures of a new format.
#[test]
fn sample_written_by_this_version_recovers_to_its_model() {
    let storage = SAMPLE.image.storage();
    let engine = builder(&storage).open().unwrap();
    assert_eq!(describe(&engine).0, SAMPLE.expected);
    engine.close().unwrap();
    let closed = without_spare_space(Image::of(&storage, 2));
    assert_eq!(describe(&closed.open().unwrap()).0, SAMPLE.expected);
    let (grown, grown_contents) = grown();
    assert_grown_recovers(&grown, &grown_contents);

    if let Some(folder) = std::env::var_os("NEARPAGE_SAVE_SAMPLE").map(PathBuf::from) {
        fs::create_dir(&folder).unwrap();
        for (names, image) in [(CRASHED, &SAMPLE.image), (CLOSED, &closed), (GROWN, &grown)] {
            for (name, bytes) in names.iter().zip(&image.0) {
                fs::write(folder.join(name), bytes).unwrap();
            }
        }
        fs::write(folder.join("contents.txt"), &SAMPLE.expected).unwrap();
        fs::write(folder.join("grown.txt"), grown_contents).unwrap();
    }
}
