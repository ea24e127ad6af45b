//! RocksDB's options for a run, and the words for them in the report.

use std::fmt::Write;

use rocksdb::{
    BlockBasedOptions, Cache, DBCompressionType, DataBlockIndexType, MemtableFactory, Options,
    PlainTableFactoryOptions, SliceTransform,
};

use crate::bench::store::Setup;
use crate::bench::volume::Durability;
use crate::machine;
use crate::terminal::units::format_size;

const BLOOM_BITS: i32 = 10;
const MEMTABLES: u64 = 4;
const MOST_MEMTABLE_BYTES: u64 = 128 << 20;

/// The format of the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// Mapped files with a hash index, which RocksDB has for data in memory. They cannot be scanned.
    Plain,
    /// The usual one, with a block cache.
    Blocks,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    pub format: Format,
    /// Whether the data fits in memory.
    pub fits: bool,
    durability: Option<Durability>,
}

impl Tuning {
    pub fn new(setup: &Setup<'_>) -> Self {
        // Indexes, memtables and the copies that a compaction makes come on top.
        let data_bytes = setup.record_count().saturating_mul(setup.record_bytes());
        let fits = data_bytes <= setup.room_bytes() / 2;
        Self {
            format: match fits && !setup.is_scanned() {
                true => Format::Plain,
                false => Format::Blocks,
            },
            fits,
            durability: setup.durability(),
        }
    }

    pub fn for_load(self) -> Options {
        let mut options = self.common(None);
        options.create_if_missing(true);
        options.set_disable_auto_compactions(true);
        options.set_write_buffer_size(128 << 20);
        // What the allocator kept of the load would count against a limit. Blocks of more than
        // 32 MiB it always gives back.
        options.set_arena_block_size(33 << 20);
        options
    }

    pub fn for_run(self, cache: &Cache, room_bytes: u64) -> Options {
        let mut options = self.common(Some(cache));
        options.set_use_direct_reads(!self.fits);
        options.set_use_direct_io_for_flush_and_compaction(!self.fits);
        if self.durability.is_none() {
            return options;
        }
        options.set_write_buffer_size(self.memtable_bytes(room_bytes) as usize);
        options.set_max_write_buffer_number(MEMTABLES as i32);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(true);
        // The log is written when its buffer is full or a flush asks, and not for each operation.
        options.set_manual_wal_flush(true);
        if self.format == Format::Plain {
            // With no scans the memtables need no order either. That kind has one writer at a time.
            let bucket_count = self.memtable_bytes(room_bytes) as usize / 512;
            options.set_allow_concurrent_memtable_write(false);
            options.set_memtable_factory(MemtableFactory::HashLinkList { bucket_count });
        }
        options
    }

    /// What is left beside the memtables and the indexes, less a share for the allocator's waste.
    pub fn cache_bytes(self, room_bytes: u64, index_bytes: u64) -> u64 {
        let held = index_bytes + MEMTABLES * self.memtable_bytes(room_bytes);
        room_bytes.saturating_sub(held + (4 << 20)) / 4 * 3
    }

    pub fn describe(self, room_bytes: u64, cache_bytes: u64) -> String {
        let mut text = match self.format {
            Format::Plain => "PlainTable with a hash index, mapped".to_owned(),
            Format::Blocks => format!(
                "BlockBasedTable with a hash index in each block, cache of {}",
                format_size(cache_bytes)
            ),
        };
        text += if self.fits { "" } else { ", direct I/O" };
        text += ", Bloom filters, no compression, compacted after the load";
        if let Some(durability) = self.durability {
            let log = match durability {
                Durability::Sync => "one FlushWAL(sync) for all writers that wait",
                Durability::Async => "manual_wal_flush",
                Durability::Off => "disableWAL",
            };
            let memtable = format_size(self.memtable_bytes(room_bytes));
            let kind = match self.format {
                Format::Plain => "HashLinkList",
                Format::Blocks => "SkipList",
            };
            let _ = write!(text, ", {kind} memtables of {memtable}, {log}");
        }
        text
    }

    fn memtable_bytes(self, room_bytes: u64) -> u64 {
        (self.durability).map_or(0, |_| (room_bytes / 16).min(MOST_MEMTABLE_BYTES))
    }

    fn common(self, cache: Option<&Cache>) -> Options {
        let mut options = Options::default();
        options.set_max_background_jobs(machine::allowed_cpus().clamp(2, 16) as i32);
        options.set_compression_type(DBCompressionType::None);
        options.set_level_compaction_dynamic_level_bytes(true);
        // The keys that are asked for exist, so the last level needs no filter.
        options.set_optimize_filters_for_hits(true);
        options.set_keep_log_file_num(1);
        match self.format {
            Format::Plain => {
                options.set_allow_mmap_reads(true);
                options.set_prefix_extractor(SliceTransform::create_noop());
                options.set_plain_table_factory(&PlainTableFactoryOptions {
                    user_key_length: 0,
                    bloom_bits_per_key: BLOOM_BITS,
                    hash_table_ratio: 0.75,
                    index_sparseness: 1,
                });
            }
            Format::Blocks => {
                let mut blocks = BlockBasedOptions::default();
                match cache {
                    Some(cache) => blocks.set_block_cache(cache),
                    None => blocks.disable_cache(),
                }
                blocks.set_bloom_filter(BLOOM_BITS.into(), false);
                blocks.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
                blocks.set_block_restart_interval(4);
                options.set_block_based_table_factory(&blocks);
            }
        }
        options
    }
}
