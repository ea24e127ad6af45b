//! What nearpage is measured against. Each peer is a `--store` of `nearpage bench`, so that it has
//! the same options, report and sweeps.

mod fio;
mod postgres;

use std::env;
use std::fmt::{self, Display};
use std::path::PathBuf;

use clap::ValueEnum;
use rustix::fs::{Access, access};

use crate::command::Options;
use crate::failure::{Failure, Result};
use crate::workloads::{Kind, Recipe};

/// The stores that the command has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum StoreName {
    /// This engine
    Nearpage,
    /// LMDB, for lookup and ycsb, in a build with the feature lmdb
    Lmdb,
    /// redb, for lookup and ycsb, in a build with the feature redb
    Redb,
    /// RocksDB, for lookup and ycsb, in a build with the feature rocksdb
    Rocksdb,
    /// The device's limit, for page-read, page-write, scan and append, by fio on PATH
    Fio,
    /// PostgreSQL, for the workloads of the four experiments, by its programs on PATH
    Postgres,
}

impl StoreName {
    /// Why this build or machine lacks it, with the fix.
    pub(crate) fn missing(self) -> Option<String> {
        match self {
            Self::Nearpage => None,
            Self::Lmdb => (!cfg!(feature = "lmdb")).then(|| self.not_built("LMDB")),
            Self::Redb => (!cfg!(feature = "redb")).then(|| self.not_built("redb")),
            Self::Rocksdb => (!cfg!(feature = "rocksdb")).then(|| self.not_built("RocksDB")),
            Self::Fio => (find_program("fio").is_none())
                .then(|| "fio is not on PATH\n  fix: install the package fio".to_owned()),
            Self::Postgres => postgres::missing(),
        }
    }

    /// The recipe of a workload on this store. The machine is not looked at, so a recipe that
    /// drives a program asks [`Self::missing`] when it measures.
    pub(crate) fn recipe(self, kind: Kind, options: &mut Options) -> Result<Box<dyn Recipe>> {
        match self {
            Self::Nearpage => kind.recipe_on_engine(options),
            #[cfg(feature = "lmdb")]
            Self::Lmdb => crate::store::peer::recipe::<crate::store::peer::Lmdb>(kind, options),
            #[cfg(feature = "redb")]
            Self::Redb => crate::store::peer::recipe::<crate::store::peer::Redb>(kind, options),
            #[cfg(feature = "rocksdb")]
            Self::Rocksdb => {
                crate::store::peer::recipe::<crate::store::peer::RocksDb>(kind, options)
            }
            Self::Fio => Ok(Box::new(fio::FioRecipe::take(kind, options)?)),
            Self::Postgres => Ok(Box::new(postgres::PostgresRecipe::take(kind, options)?)),
            #[allow(unreachable_patterns, reason = "a build may have every peer")]
            _ => Err(Failure::Usage(self.missing().unwrap_or_default())),
        }
    }

    fn not_built(self, title: &str) -> String {
        format!(
            "this build has no {title}\n  fix: cargo build --release -p nearpage-cli --features {self}"
        )
    }
}

impl Display for StoreName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("no variant is skipped");
        formatter.write_str(value.get_name())
    }
}

/// The first executable file of this name on `PATH`.
fn find_program(name: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&folders).map(|folder| folder.join(name));
    candidates.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
}
