//! A profile's settings as the engine's planner takes them, and the settings that suit a machine.

use nearpage::{Builder, Engine, Fill, Placement, PlacementPlan, Topology};
use nearpage_profiles::{Profile, Setting};

use crate::failure::{Failure, Result};
use crate::machine::memory_for_pool;
use crate::terminal::arguments::MOST_WORKERS;
use crate::terminal::units::{format_size, parse_size};

/// What the engine would do on the profile's machine, with the profile's settings.
pub(super) fn plan(profile: &Profile) -> Result<PlacementPlan> {
    let mut builder = Engine::builder()
        .topology(profile.topology().clone())
        .workers(workers(profile));
    for setting in profile.settings() {
        builder = apply(builder, setting)?;
    }
    let plan = builder.placement_plan()?;
    let pool: u64 = plan.shares.iter().map(|share| share.bytes).sum();
    // Without a setting the pool is yet to be chosen.
    let is_set = profile
        .settings()
        .iter()
        .any(|setting| setting.name == "pool");
    if is_set {
        check_pool(profile, pool)?;
    }
    Ok(plan)
}

/// Refuses a pool that would leave the profile's machine no memory for the rest of a run.
pub(super) fn check_pool(profile: &Profile, pool_bytes: u64) -> Result<()> {
    let (memory, needed) = (
        memory_bytes(profile.topology()),
        memory_for_pool(pool_bytes),
    );
    // Zero is a size that the machine did not tell.
    if memory == 0 || needed <= memory {
        return Ok(());
    }
    Err(Failure::Usage(format!(
        "a pool of {} does not fit the {} that the profile has on nodes with CPUs: with the rest \
         of a run it needs {}\n  fix: ask for a smaller pool",
        format_size(pool_bytes),
        format_size(memory),
        format_size(needed),
    )))
}

/// How many workers `bench` starts under this profile.
pub(super) fn workers(profile: &Profile) -> usize {
    let setting = profile
        .settings()
        .iter()
        .find(|setting| setting.name == "workers");
    setting
        .and_then(|setting| setting.value.parse().ok())
        .unwrap_or(1)
}

fn apply(builder: Builder, Setting { name, value, .. }: &Setting) -> Result<Builder> {
    let invalid = |cause: String| Failure::Usage(format!("invalid {name}: {cause}"));
    let size = || parse_size(value).map_err(invalid);
    let count = || {
        value
            .parse::<usize>()
            .map_err(|error| invalid(error.to_string()))
    };
    Ok(match *name {
        "pool" => builder.pool_size(size()?),
        "page-size" => builder.page_size(size()?.try_into().unwrap_or(usize::MAX)),
        "fill" => builder.fill(value.parse()?),
        "placement" => builder.placement(value.parse()?),
        "cleaners" => builder.cleaners(count()?),
        "partitions" => builder.partitions(count()?),
        _ => builder,
    })
}

/// The memory that can hold a pool, which leaves out nodes without CPUs.
fn memory_bytes(topology: &Topology) -> u64 {
    let homes = topology.homes().into_iter();
    homes
        .map(|home| home.memory_bytes)
        .fold(0, u64::saturating_add)
}

/// The largest power of two within a quarter of the memory and, on this machine, half of what is
/// available.
pub(crate) fn suitable_pool_bytes(topology: &Topology) -> u64 {
    const LEAST_BYTES: u64 = 1 << 20;
    const BYTES_IF_UNKNOWN: u64 = 128 << 20;
    let room = match memory_bytes(topology) {
        0 => BYTES_IF_UNKNOWN,
        bytes => bytes / 4,
    };
    let available = nearpage_numa::available_memory_bytes().filter(|_| topology.is_this_machine());
    let room = available.map_or(room, |bytes| room.min(bytes / 2));
    1 << room.max(LEAST_BYTES).ilog2()
}

/// The engine's defaults, that pool, and a worker for each core that no cleaner gets.
pub(super) fn suitable(topology: &Topology) -> Result<Vec<Setting>> {
    let pool = suitable_pool_bytes(topology);
    let builder = Engine::builder().topology(topology.clone()).pool_size(pool);
    let cleaners = builder.placement_plan()?.cleaners;
    let cores: usize = topology.homes().iter().map(|home| home.cores.len()).sum();
    let spared = cleaners
        .iter()
        .filter(|cleaner| cleaner.has_own_core)
        .count();
    Ok(vec![
        Setting::new("workers", (cores - spared).min(MOST_WORKERS as usize)),
        Setting::new("fill", Fill::default()),
        Setting::size("pool", pool),
        Setting::new("placement", Placement::default()),
        Setting::new("cleaners", 1),
    ])
}
