//! A profile with its placement plan: as a profile file whose comments hold the plan, or as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use nearpage::{CpuId, PlacementPlan};
use nearpage_numa::format_list;
use nearpage_profiles::Profile;
use serde::Serialize;

use super::planning;
use crate::failure::Result;
use crate::terminal::output::table;
use crate::terminal::text::{counted, one_line};
use crate::terminal::units::format_size;

#[derive(Serialize)]
pub(super) struct Shown {
    #[serde(flatten)]
    summary: Summary,
    nodes: Vec<Node>,
    allowed_cpus: Vec<u32>,
    drives: Vec<Drive>,
    settings: BTreeMap<&'static str, String>,
    plan: Plan,
    #[serde(skip)]
    file: String,
}

/// What `--list` tells of a profile too.
#[derive(Serialize)]
pub(super) struct Summary {
    pub name: String,
    pub description: String,
    pub origin: String,
    pub source: String,
    pub sockets: usize,
    pub cores: usize,
    pub cpus: usize,
    pub memory_bytes: u64,
}

#[derive(Serialize)]
struct Node {
    id: u32,
    cpus: Vec<u32>,
    memory_bytes: u64,
    distances: Option<Vec<u32>>,
}

#[derive(Serialize)]
struct Drive {
    address: String,
    node: Option<u32>,
}

#[derive(Serialize)]
struct Plan {
    pool_bytes: u64,
    shares: Vec<Share>,
    /// One for each worker, in the order in which they attach.
    workers: Vec<Worker>,
    cleaners: Vec<Cleaner>,
    /// Every allowed CPU, in the order in which workers would take them.
    fill_order: Vec<u32>,
    fallbacks: Vec<String>,
}

#[derive(Serialize)]
struct Share {
    node: u32,
    memory_node: Option<u32>,
    bytes: u64,
    partitions: usize,
}

#[derive(Serialize)]
struct Worker {
    cpu: u32,
    node: u32,
}

#[derive(Serialize)]
struct Cleaner {
    node: u32,
    cpus: Vec<u32>,
    has_own_core: bool,
}

impl Summary {
    pub fn of(profile: &Profile) -> Self {
        let topology = profile.topology();
        let memory = topology.nodes().iter().map(|node| node.memory_bytes);
        Self {
            name: profile.name().to_owned(),
            description: profile.description().to_owned(),
            origin: profile.origin().to_string(),
            source: profile.source().to_owned(),
            sockets: topology.sockets(),
            cores: topology.cores(),
            cpus: topology.cpus().len(),
            memory_bytes: memory.fold(0, u64::saturating_add),
        }
    }
}

impl Shown {
    pub fn of(profile: &Profile) -> Result<Self> {
        let (topology, has_distances) = (profile.topology(), profile.has_distances());
        let distances = |from| {
            topology
                .nodes()
                .iter()
                .map(move |to| topology.distance(from, to.id))
        };
        let nodes = topology.nodes().iter().map(|node| Node {
            id: node.id.0,
            cpus: ids(&node.cpus),
            memory_bytes: node.memory_bytes,
            distances: has_distances.then(|| distances(node.id).collect()),
        });
        let drives = profile.drives().iter().map(|drive| Drive {
            address: drive.address.clone(),
            node: drive.node.map(|node| node.0),
        });
        let allowed = topology.cpus().iter().filter(|cpu| cpu.allowed);
        let settings = profile.settings().iter();
        Ok(Self {
            summary: Summary::of(profile),
            nodes: nodes.collect(),
            allowed_cpus: allowed.map(|cpu| cpu.id.0).collect(),
            drives: drives.collect(),
            settings: settings
                .map(|setting| (setting.name, setting.value.clone()))
                .collect(),
            plan: Plan::of(planning::plan(profile)?, planning::workers(profile)),
            file: profile.to_string(),
        })
    }

    fn row(&self, node: &Node) -> [String; 6] {
        let plan = &self.plan;
        let or_none = |text: String| {
            if text.is_empty() {
                "none".to_owned()
            } else {
                text
            }
        };
        let list = |cpus: BTreeSet<u32>| or_none(format_list(cpus));
        let workers = plan.workers.iter().filter(|worker| worker.node == node.id);
        let cleaners = || {
            plan.cleaners
                .iter()
                .filter(|cleaner| cleaner.node == node.id)
        };
        let mut cleaning = list(
            cleaners()
                .flat_map(|cleaner| cleaner.cpus.clone())
                .collect(),
        );
        if cleaners().any(|cleaner| !cleaner.has_own_core) {
            cleaning += " (shared)";
        }
        let share = plan
            .shares
            .iter()
            .find(|share| share.node == node.id)
            .map(|share| {
                let place = match share.memory_node {
                    Some(other) if other != node.id => format!(" on node {other}"),
                    Some(_) => String::new(),
                    None => " interleaved".to_owned(),
                };
                let partitions = counted(share.partitions as u64, "partition");
                format!("{}{place}, {partitions}", format_size(share.bytes))
            });
        let drives = self
            .drives
            .iter()
            .filter(|drive| drive.node == Some(node.id));
        [
            node.id.to_string(),
            format_size(node.memory_bytes),
            or_none(share.unwrap_or_default()),
            list(workers.map(|worker| worker.cpu).collect()),
            cleaning,
            or_none(Vec::from_iter(drives.map(|drive| &drive.address[..])).join(" ")),
        ]
    }

    fn plan_lines(&self) -> Vec<String> {
        const FIRST_SHOWN: usize = 16;
        let (summary, plan) = (&self.summary, &self.plan);
        let count = |count: usize, noun| counted(count as u64, noun);
        let mut lines = vec![
            format!(
                "{}, {}, {}, {}, {}",
                count(summary.sockets, "socket"),
                count(self.nodes.len(), "node"),
                count(summary.cores, "core"),
                count(summary.cpus, "CPU"),
                format_size(summary.memory_bytes),
            ),
            format!(
                "Placement plan for a pool of {}, {} and {}:",
                format_size(plan.pool_bytes),
                count(plan.workers.len(), "worker"),
                count(plan.cleaners.len(), "cleaner"),
            ),
        ];
        let header = [
            "node",
            "memory",
            "share of the pool",
            "CPUs that work",
            "CPUs that clean",
            "NVMe drives",
        ];
        let rows = table(
            header,
            header.len(),
            self.nodes.iter().map(|node| self.row(node)),
        );
        lines.extend(rows.lines());
        let first = plan
            .workers
            .iter()
            .take(FIRST_SHOWN)
            .map(|worker| worker.cpu.to_string());
        let more = if plan.workers.len() > FIRST_SHOWN {
            ", ..."
        } else {
            ""
        };
        lines.push(format!(
            "Workers take CPUs in the order {}{more}",
            Vec::from_iter(first).join(", ")
        ));
        if plan.workers.len() > plan.fill_order.len() {
            lines.push("There are more workers than CPUs, so some share one".to_owned());
        }
        let unplaced = self.drives.iter().filter(|drive| drive.node.is_none());
        lines.extend(
            unplaced
                .map(|drive| format!("The node of the NVMe drive {} is not known", drive.address)),
        );
        lines.extend(
            plan.fallbacks
                .iter()
                .map(|fallback| format!("Fallback: {fallback}")),
        );
        lines
    }
}

impl Plan {
    fn of(plan: PlacementPlan, workers: usize) -> Self {
        let shares = plan.shares.iter().map(|share| Share {
            node: share.node.0,
            memory_node: share.memory_node.map(|node| node.0),
            bytes: share.bytes,
            partitions: share.partitions,
        });
        let workers = plan
            .workers
            .iter()
            .cycle()
            .take(workers)
            .map(|place| Worker {
                cpu: place.cpu.0,
                node: place.node.0,
            });
        let cleaners = plan.cleaners.iter().map(|cleaner| Cleaner {
            node: cleaner.node.0,
            cpus: ids(&cleaner.cpus),
            has_own_core: cleaner.has_own_core,
        });
        Self {
            pool_bytes: plan.shares.iter().map(|share| share.bytes).sum(),
            shares: shares.collect(),
            workers: workers.collect(),
            cleaners: cleaners.collect(),
            fill_order: plan.workers.iter().map(|place| place.cpu.0).collect(),
            fallbacks: plan.fallbacks,
        }
    }
}

impl Display for Shown {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        // The plan comes last, where a terminal leaves it in view.
        writeln!(out, "{}", self.file)?;
        let mut lines = self.plan_lines().into_iter();
        lines.try_for_each(|line| writeln!(out, "# {}", one_line(&line)))
    }
}

fn ids(cpus: &[CpuId]) -> Vec<u32> {
    cpus.iter().map(|cpu| cpu.0).collect()
}
