//! Pinning the main thread does not shrink what the process is allowed.

use std::thread;

use nearpage_numa::{CpuId, Topology, current_thread_cpus, pin_current_thread};

fn allowed() -> Vec<CpuId> {
    let topology = Topology::detect().unwrap();
    topology
        .cpus()
        .iter()
        .filter(|cpu| cpu.allowed)
        .map(|cpu| cpu.id)
        .collect()
}

fn main() {
    let given = current_thread_cpus().unwrap();
    for cpu in [given[0], given[given.len() - 1]] {
        pin_current_thread(&[cpu]).unwrap();
        assert_eq!(allowed(), given);
        assert_eq!(thread::spawn(allowed).join().unwrap(), given);
        assert_eq!(current_thread_cpus().unwrap(), [cpu]);
    }
    pin_current_thread(&[given[0], CpuId(60_000)]).unwrap_err();
    assert_eq!(allowed(), given);
}
