//! A small crashed volume on two devices. Its catalog has every kind of relation, and its log every
//! type of record. What it should hold comes from a model, not from the engine.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use nearpage::{Builder, Engine, MemoryStorage, RelationOptions, Strategy, Worker};

use crate::image::{Image, builder, describe_page, describe_relation};

pub struct Sample {
    pub image: Image,
    pub expected: String,
    pub without_the_last_commit: String,
}

pub static SAMPLE: LazyLock<Sample> = LazyLock::new(make);

struct Modelled {
    kind: u32,
    is_logged: bool,
    pages: Vec<Option<Vec<u8>>>,
}

/// Does each step to the engine and to the model, and makes it durable.
struct Scribe {
    worker: Worker,
    engine: Engine,
    model: BTreeMap<&'static str, Modelled>,
    steps: usize,
}

impl Scribe {
    fn open(builder: Builder, model: BTreeMap<&'static str, Modelled>, steps: usize) -> Self {
        let engine = builder.open().unwrap();
        let worker = engine.worker().unwrap();
        Self {
            worker,
            engine,
            model,
            steps,
        }
    }

    fn pages(&mut self, name: &str) -> &mut Vec<Option<Vec<u8>>> {
        &mut self.model.get_mut(name).unwrap().pages
    }

    fn text(&mut self, bytes: usize) -> Vec<u8> {
        self.steps += 1;
        format!("step {} ", self.steps)
            .bytes()
            .cycle()
            .take(bytes)
            .collect()
    }

    fn create(&mut self, name: &'static str, kind: u32, is_logged: bool, pages: usize) {
        let options = RelationOptions::new().kind(kind).logged(is_logged);
        self.engine.create_with(name, &options).unwrap();
        self.model.insert(
            name,
            Modelled {
                kind,
                is_logged,
                pages: Vec::new(),
            },
        );
        self.allocate(name, pages, 100);
    }

    fn allocate(&mut self, name: &str, count: usize, bytes: usize) {
        // Those that are full bypass the log.
        let relation = self
            .engine
            .relation(name)
            .unwrap()
            .with_strategy(Strategy::BulkWrite);
        for _ in 0..count {
            let mut payload = self.text(bytes);
            let allocated = self.worker.atomically(|change| {
                change.allocate(&relation)?.write(0, &payload);
                Ok(())
            });
            allocated.unwrap();
            payload.resize(self.engine.payload_size(), 0);
            let pages = self.pages(name);
            match pages.iter().position(Option::is_none) {
                Some(free) => pages[free] = Some(payload),
                None => pages.push(Some(payload)),
            }
        }
        self.engine.sync().unwrap();
    }

    fn write(&mut self, name: &str, page: usize, ranges: &[(usize, usize)]) {
        let relation = self.engine.relation(name).unwrap();
        let writes: Vec<_> = ranges
            .iter()
            .map(|&(at, bytes)| (at, self.text(bytes)))
            .collect();
        let written = self.worker.atomically(|change| {
            let mut page = change.write(&relation, page as u64)?;
            writes.iter().for_each(|(at, bytes)| page.write(*at, bytes));
            Ok(())
        });
        self.worker.wait_durable(written.unwrap().1).unwrap();
        for (at, bytes) in writes {
            self.pages(name)[page].as_mut().unwrap()[at..][..bytes.len()].copy_from_slice(&bytes);
        }
    }

    fn shift(&mut self, name: &str, page: usize, from: std::ops::Range<usize>, to: usize) {
        let relation = self.engine.relation(name).unwrap();
        let moved = self.worker.atomically(|change| {
            change
                .write(&relation, page as u64)?
                .copy_within(from.clone(), to);
            Ok(())
        });
        self.worker.wait_durable(moved.unwrap().1).unwrap();
        self.pages(name)[page]
            .as_mut()
            .unwrap()
            .copy_within(from, to);
    }

    fn free(&mut self, name: &str, page: usize) {
        let relation = self.engine.relation(name).unwrap();
        (self
            .worker
            .atomically(|change| change.free(&relation, page as u64)))
        .unwrap();
        self.pages(name)[page] = None;
    }

    fn describe(&self) -> String {
        let mut text = String::new();
        for (name, relation) in &self.model {
            text += &describe_relation(name, relation.kind, relation.is_logged);
            text.extend(
                (0..)
                    .zip(&relation.pages)
                    .map(|(page, bytes)| describe_page(page, bytes.as_deref())),
            );
        }
        text
    }
}

fn make() -> Sample {
    let storage = MemoryStorage::simulator(2, 1);
    let mut scribe = Scribe::open(builder(&storage), BTreeMap::new(), 0);
    scribe.create("table", 7, true, 8);
    scribe.free("table", 3);
    scribe.free("table", 5);
    scribe.create("cut", 0, true, 6);
    scribe.create("doomed", 0, true, 2);
    scribe.create("stored", 1, false, 3);
    scribe.create("scratch", 2, false, 2);
    scribe.create("größe", u32::MAX, false, 3);
    scribe.free("größe", 1);
    scribe.engine.close().unwrap();

    let mut scribe = Scribe::open(builder(&storage), scribe.model, scribe.steps);
    let relation = |scribe: &Scribe, name| scribe.engine.relation(name).unwrap();
    scribe.write("table", 0, &[(3, 20), (4000, 64)]);
    scribe.write("table", 1, &[(0, 4064)]);
    // So that some pages on the device are ahead of the checkpoint.
    scribe.engine.flush().unwrap();
    scribe.write("table", 0, &[(10, 5)]);
    scribe.allocate("table", 4, 3000);
    scribe.shift("table", 9, 10..2000, 21);
    scribe.allocate("table", 2, 4000);
    scribe.free("table", 2);
    scribe.write("scratch", 0, &[(0, 8)]);
    scribe.pages("scratch").clear();
    scribe
        .engine
        .drop_relation(&relation(&scribe, "doomed"))
        .unwrap();
    scribe.model.remove("doomed");
    scribe
        .engine
        .truncate(&relation(&scribe, "cut"), 2)
        .unwrap();
    scribe.pages("cut").truncate(2);
    scribe.allocate("cut", 1, 10);
    scribe.create("new", 9, true, 2);
    scribe
        .engine
        .make_logged(&relation(&scribe, "größe"))
        .unwrap();
    scribe.model.get_mut("größe").unwrap().is_logged = true;
    scribe.write("größe", 2, &[(50, 100)]);
    let without_the_last_commit = scribe.describe();
    scribe.write("table", 4, &[(0, 4064)]);

    let expected = scribe.describe();
    scribe.engine.abandon();
    drop(scribe.worker);
    Sample {
        image: without_spare_space(Image::of(&storage, 2)),
        expected,
        without_the_last_commit,
    }
}

/// A crashed volume that has been looked after, and what it should hold. It has an added device, holes, additions to
/// its catalog, several timelines and a striped log.
pub fn grown() -> (Image, String) {
    let storage = MemoryStorage::simulator(1, 1);
    let mut scribe = Scribe::open(builder(&storage), BTreeMap::new(), 0);
    scribe.create("table", 7, true, 40);
    for name in ["a", "b", "c", "d"] {
        scribe.create(name, 0, true, 0);
    }
    scribe.engine.close().unwrap();

    let storage = Image(vec![storage.contents(0), Vec::new()]).storage();
    let settings = builder(&storage).add_devices(1).log_size(2 << 20);
    let mut scribe = Scribe::open(settings.clone(), scribe.model, scribe.steps);
    scribe.allocate("table", 20, 4000);
    scribe.engine.abandon();

    let storage = storage.after_kill();
    let mut scribe = Scribe::open(
        settings.storage(storage.clone()),
        scribe.model,
        scribe.steps,
    );
    (2..36).for_each(|page| scribe.free("table", page));
    scribe.engine.shrink().unwrap();
    scribe.allocate("a", 1, 10);
    scribe.engine.checkpoint().unwrap();
    scribe.allocate("table", 2, 100);
    // The log's first segments are too small to be striped.
    for page in (36..60).cycle().take(72) {
        scribe.write("table", page, &[(0, 4064)]);
    }
    let expected = scribe.describe();
    scribe.engine.abandon();
    (without_spare_space(Image::of(&storage, 2)), expected)
}

pub fn without_spare_space(mut image: Image) -> Image {
    let inspection = image.inspect().unwrap().unwrap();
    let volume = inspection.volume();
    let extents = inspection
        .relations()
        .into_iter()
        .flat_map(|relation| relation.extents);
    let used: Vec<_> = extents
        .chain(volume.catalogs)
        .chain(volume.log_segments)
        .collect();
    for (device, bytes) in image.0.iter_mut().enumerate() {
        let ours = used.iter().filter(|extent| extent.device == device);
        bytes.truncate(
            ours.map(|extent| extent.offset + extent.bytes)
                .max()
                .unwrap() as usize,
        );
    }
    image
}
