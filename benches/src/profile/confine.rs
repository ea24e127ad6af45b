//! Carving a profile's shape out of a host.
//!
//! Each node of the profile gets a host node of its own with enough cores, threads and memory. Nodes
//! that share a socket in the profile share one on the host, and others do not.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use nearpage_numa::{CpuId, Home, NodeId, Topology};

use super::Choice;
use crate::failure::{Failure, Result};
use crate::terminal::text::counted;
use crate::terminal::units::format_size;

/// The part of a host that has a profile's shape.
#[derive(Clone, Debug)]
pub(crate) struct Confinement {
    topology: Topology,
}

/// Finds the profile's shape in what `host` allows, or says in one sentence why it is not there.
pub(crate) fn confine(
    choice: &Choice,
    host: &Topology,
) -> std::result::Result<Confinement, String> {
    let (wanted, offered) = (sockets(choice.profile.topology()), sockets(host));
    let nodes_for = |wanted: &Vec<Home>, offered: &Vec<Home>| assign(wanted, offered, holds);
    let Some(places) = assign(&wanted, &offered, |a, b| nodes_for(a, b).is_some()) else {
        return Err(format!(
            "the profile {} needs {}",
            choice.name(),
            shortfall(&wanted, &offered)
        ));
    };
    let mut cpus = Vec::new();
    let mut limit_bytes: BTreeMap<NodeId, u64> = BTreeMap::new();
    for (wanted, offered) in wanted
        .iter()
        .zip(places.into_iter().map(|place| &offered[place]))
    {
        let places = nodes_for(wanted, offered).expect("the socket was chosen for this");
        for (wanted, offered) in wanted
            .iter()
            .zip(places.into_iter().map(|place| &offered[place]))
        {
            cpus.extend(take_cores(wanted, offered).expect("the node was chosen for this"));
            let is_known = wanted.memory_bytes > 0;
            limit_bytes.insert(
                offered.node,
                if is_known {
                    wanted.memory_bytes
                } else {
                    u64::MAX
                },
            );
        }
    }
    let topology = host.restricted_to(&cpus).with_memory_limits(&limit_bytes);
    Ok(Confinement { topology })
}

impl Confinement {
    /// The host with only the chosen CPUs and nodes allowed, and no more memory than the profile has.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The chosen CPUs, in ascending order.
    pub fn cpus(&self) -> Vec<CpuId> {
        let allowed = self.topology.cpus().iter().filter(|cpu| cpu.allowed);
        allowed.map(|cpu| cpu.id).collect()
    }

    /// Confines this process for good, and gives the topology for its engine. Call it before
    /// starting threads.
    pub fn apply(&self) -> Result<Topology> {
        if !self.topology.is_this_machine() {
            let cause = "cannot confine this process to the CPUs of another machine";
            return Err(Failure::Run(cause.to_owned()));
        }
        nearpage_numa::confine_process(&self.cpus())
            .map_err(|error| Failure::Run(error.to_string()))?;
        Ok(self.topology().clone())
    }
}

/// The nodes that can have workers, by socket, each with its cores in the order to take them. A node
/// that spans sockets, as where NUMA is off, counts to the first.
fn sockets(topology: &Topology) -> Vec<Vec<Home>> {
    let socket_of: BTreeMap<_, _> = topology
        .cpus()
        .iter()
        .map(|cpu| (cpu.id, cpu.socket))
        .collect();
    let mut sockets: BTreeMap<u32, Vec<Home>> = BTreeMap::new();
    for mut home in topology.homes() {
        // The kernel does its housekeeping on CPU 0.
        home.cores
            .sort_by_key(|core| (socket_of[&core[0]], core.contains(&CpuId(0))));
        if let Some(core) = home.cores.first() {
            sockets.entry(socket_of[&core[0]]).or_default().push(home);
        }
    }
    sockets.into_values().collect()
}

fn holds(wanted: &Home, offered: &Home) -> bool {
    has_memory(wanted, offered) && take_cores(wanted, offered).is_some()
}

/// Firmware and the kernel keep part of the memory that is installed, so a tenth may be missing.
/// Zero is a size that the machine did not tell.
fn has_memory(wanted: &Home, offered: &Home) -> bool {
    offered.memory_bytes == 0 || offered.memory_bytes >= wanted.memory_bytes / 10 * 9
}

fn take_cores(wanted: &Home, offered: &Home) -> Option<Vec<CpuId>> {
    let mut threads: Vec<usize> = wanted.cores.iter().map(Vec::len).collect();
    // Widest first, or a narrow core could use up the only wide one.
    threads.sort_by_key(|&count| Reverse(count));
    let mut free: Vec<&Vec<CpuId>> = offered.cores.iter().collect();
    let mut cpus = Vec::new();
    for count in threads {
        let index = free.iter().position(|core| core.len() >= count)?;
        cpus.extend(&free.remove(index)[..count]);
    }
    Some(cpus)
}

/// For each of `wanted`, the index of one of `offered` that it `fits` and has to itself.
fn assign<T>(wanted: &[T], offered: &[T], fits: impl Fn(&T, &T) -> bool) -> Option<Vec<usize>> {
    /// Gives `seeker` a free place, or one whose owner can move.
    fn seat(
        seeker: usize,
        options: &[Vec<usize>],
        owners: &mut [Option<usize>],
        tried: &mut [bool],
    ) -> bool {
        let free = options[seeker]
            .iter()
            .find(|&&place| owners[place].is_none());
        for &place in free.into_iter().chain(&options[seeker]) {
            let is_new = !std::mem::replace(&mut tried[place], true);
            if is_new && owners[place].is_none_or(|owner| seat(owner, options, owners, tried)) {
                owners[place] = Some(seeker);
                return true;
            }
        }
        false
    }
    if wanted.len() > offered.len() {
        return None;
    }
    let fitting = |item| {
        (0..offered.len())
            .filter(|&place| fits(item, &offered[place]))
            .collect()
    };
    let options: Vec<Vec<usize>> = wanted.iter().map(fitting).collect();
    let mut owners = vec![None; offered.len()];
    for seeker in 0..wanted.len() {
        seat(
            seeker,
            &options,
            &mut owners,
            &mut vec![false; offered.len()],
        )
        .then_some(())?;
    }
    (0..wanted.len())
        .map(|seeker| owners.iter().position(|&owner| owner == Some(seeker)))
        .collect()
}

/// What is needed and what there is, for each count in which the host falls short.
fn shortfall(wanted: &[Vec<Home>], offered: &[Vec<Home>]) -> String {
    let most = |sockets: &[Vec<Home>], measure: fn(&Home) -> u64| {
        sockets.iter().flatten().map(measure).max().unwrap_or(0)
    };
    let counts = |sockets: &[Vec<Home>]| {
        let widest = |home: &Home| home.cores.iter().map(Vec::len).max().unwrap_or(0) as u64;
        [
            (sockets.len() as u64, "socket", ""),
            (
                sockets.iter().map(Vec::len).max().unwrap_or(0) as u64,
                "node",
                " a socket",
            ),
            (
                most(sockets, |home| home.cores.len() as u64),
                "core",
                " a node",
            ),
            (most(sockets, widest), "thread", " a core"),
        ]
    };
    let (mut needs, mut has) = (Vec::new(), Vec::new());
    for ((need, noun, each), (have, ..)) in counts(wanted).into_iter().zip(counts(offered)) {
        if need > have {
            needs.push(counted(need, noun) + each);
            has.push(counted(have, noun) + each);
        }
    }
    let lacks_memory = |home: &&Home| {
        !offered
            .iter()
            .flatten()
            .any(|other| has_memory(home, other))
    };
    if let Some(bytes) = wanted
        .iter()
        .flatten()
        .filter(lacks_memory)
        .map(|home| home.memory_bytes)
        .max()
    {
        needs.push(format_size(bytes) + " a node");
        has.push(format_size(most(offered, |home| home.memory_bytes)) + " a node");
    }
    if needs.is_empty() {
        // Each count is met somewhere, but not often enough or not in one place.
        (needs, has) = (describe(wanted), describe(offered));
    }
    format!("{}; this host allows {}", needs.join(", "), has.join(", "))
}

fn describe(sockets: &[Vec<Home>]) -> Vec<String> {
    let node = |home: &Home| {
        let cores = counted(home.cores.len() as u64, "core");
        let cpus = counted(home.cores.concat().len() as u64, "CPU");
        format!("{cores} with {cpus} and {}", format_size(home.memory_bytes))
    };
    let socket = |homes: &Vec<Home>| {
        format!(
            "a socket of {}",
            Vec::from_iter(homes.iter().map(node)).join(" + ")
        )
    };
    sockets.iter().map(socket).collect()
}
