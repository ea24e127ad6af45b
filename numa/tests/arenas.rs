//! Arenas and zeroed memory on the running machine, as the kernel sees them.

mod support;

use nearpage_numa::*;
use support::{
    MIB, anywhere, assert_says, at_home, child, home_node,
    memory::{self, Mapping, address, assert_usable},
};

#[test]
fn arenas_are_aligned_populated_zeroed_and_fenced_by_gaps() {
    let sizes = [1, 3 * MIB + 5, 70 * MIB, 4096];
    for backing in [Backing::Auto, Backing::Small] {
        let mut pool = Arenas::map(&sizes.map(at_home), backing).unwrap();
        assert_usable(&mut pool);
        assert_eq!(pool.base().addr().get() % (2 * MIB), 0);
        let layout: Vec<_> = pool
            .arenas()
            .iter()
            .map(|arena| (arena.offset(), arena.bytes()))
            .collect();
        assert_eq!(
            layout,
            [0, 2 * MIB, 6 * MIB, 76 * MIB]
                .into_iter()
                .zip(sizes)
                .collect::<Vec<_>>()
        );
        assert!((76 * MIB + 4096..77 * MIB).contains(&pool.span_bytes()));
        assert_eq!(
            Mapping::at(address(&pool, 1) - 1).unwrap().permissions(),
            "---p"
        );
        for arena in 0..sizes.len() {
            assert_ne!(pool.arenas()[arena].backing(), Backing::Auto);
            assert!(
                Mapping::at(address(&pool, arena)).unwrap().has_flag("dc"),
                "not forked"
            );
        }
    }
}

#[test]
fn the_kernel_has_bound_pages_on_their_node_or_the_refusal_is_reported() {
    let nodes: Vec<_> = Topology::detect()
        .unwrap()
        .homes()
        .iter()
        .map(|home| home.node)
        .collect();
    let bindings = nodes
        .iter()
        .copied()
        .map(Binding::Node)
        .chain([Binding::Interleave(nodes.clone())]);
    let requests: Vec<_> = bindings
        .map(|binding| ArenaRequest::new(MIB, binding))
        .collect();
    let pool = Arenas::map(&requests, Backing::Small).unwrap();
    if !pool.fallbacks().is_empty() {
        return assert_says(pool.fallbacks().join("\n"), &["got it unbound"]);
    }
    for (index, node) in nodes.iter().enumerate() {
        assert_eq!(
            memory::placement(address(&pool, index)),
            (format!("bind:{node}"), vec![node.0])
        );
    }
    let (policy, holders) = memory::placement(address(&pool, nodes.len()));
    assert_says(policy, &["interleave:"]);
    assert_eq!(holders.into_iter().map(NodeId).collect::<Vec<_>>(), nodes);
}

#[test]
fn a_tiny_arena_takes_small_pages_without_complaint() {
    let pool = Arenas::map(&[anywhere(64 << 10)], Backing::Auto).unwrap();
    assert_eq!(
        (pool.arenas()[0].backing(), pool.span_bytes()),
        (Backing::Small, 64 << 10)
    );
    assert!(pool.fallbacks().is_empty());
    assert_eq!(pool.hugepage_share(), 0.0);
}

#[test]
fn the_hugepage_share_is_what_smaps_shows() {
    // Too wasteful for hugetlb. How much of it is transparently huge is up to the kernel.
    let pool = Arenas::map(&[anywhere(4 * MIB + MIB / 2)], Backing::Auto).unwrap();
    let shown = || {
        let mapping = Mapping::at(address(&pool, 0)).unwrap();
        mapping.bytes("AnonHugePages:") as f64 / mapping.bytes("Size:") as f64
    };
    let (before, share, after) = (shown(), pool.hugepage_share(), shown());
    assert!(
        (before.min(after)..=before.max(after)).contains(&share),
        "{before} {share} {after}"
    );
}

#[test]
fn dropping_gives_the_address_space_back() {
    child::isolated(|| {
        let pool = Arenas::map(&[anywhere(MIB), anywhere(MIB)], Backing::Small).unwrap();
        let table = ZeroedMemory::new(MIB, true).unwrap();
        let base = address(&pool, 0);
        let probes = [
            base - 1,
            base,
            base + MIB,
            base + pool.span_bytes(),
            table.as_ptr().addr().get(),
        ];
        assert!(probes.iter().all(|probe| Mapping::at(*probe).is_some()));
        drop((pool, table));
        assert!(probes.iter().all(|probe| Mapping::at(*probe).is_none()));
    });
}

#[test]
fn more_than_the_machine_has_is_refused_before_anything_is_touched() {
    child::isolated(|| {
        let topology = Topology::detect().unwrap();
        let total: u64 = topology.nodes().iter().map(|node| node.memory_bytes).sum();
        assert!((1..=total).contains(&available_memory_bytes().unwrap()));
        let requests = [anywhere(256 * MIB), anywhere(2 * total as usize)];
        let error = Arenas::map(&requests, Backing::Small).unwrap_err();
        assert_says(error, &["the machine has", "fix: ask for a smaller pool"]);
        let error = Arenas::map(&requests[1..], Backing::Auto).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
        assert!(memory::peak_bytes() < 64 * MIB);
    });
}

#[test]
fn senseless_requests_are_errors() {
    let bound = |binding| ArenaRequest::new(MIB, binding);
    for (requests, complaint) in [
        (vec![], "empty"),
        (vec![anywhere(MIB), anywhere(0)], "empty"),
        (
            vec![anywhere(usize::MAX), anywhere(usize::MAX)],
            "than a process can address",
        ),
        (vec![bound(Binding::Interleave(vec![]))], "no node"),
        (
            vec![bound(Binding::Node(NodeId(u32::MAX)))],
            "node 4294967295",
        ),
        (
            vec![bound(Binding::Interleave(vec![home_node(), NodeId(5000)]))],
            "node 5000",
        ),
    ] {
        assert_says(
            Arenas::map(&requests, Backing::Auto).unwrap_err(),
            &[complaint, "\n  fix: "],
        );
    }
    assert_says(
        ZeroedMemory::new(usize::MAX, true).unwrap_err(),
        &["cannot map"],
    );
}

#[test]
fn backings_are_written_as_they_are_parsed() {
    use Backing::*;
    for (backing, name) in [
        (Auto, "auto"),
        (Huge1G, "1g"),
        (Huge2M, "2m"),
        (Transparent, "thp"),
        (Small, "small"),
    ] {
        assert_eq!(
            (backing.to_string().as_str(), name.parse().ok()),
            (name, Some(backing))
        );
    }
    assert_says(
        "4k".parse::<Backing>().unwrap_err(),
        &["\"4k\"", "auto, 1g, 2m, thp or small"],
    );
}

#[test]
#[allow(unsafe_code)]
fn zeroed_memory_costs_only_what_is_written() {
    for (huge, most_bytes) in [(false, 128 << 10), (true, 4 * MIB)] {
        let bytes = (4 << 30) + 1;
        let mut table = ZeroedMemory::new(bytes, huge).unwrap();
        let start = table.as_ptr().addr().get();
        assert!(!huge || start.is_multiple_of(2 * MIB));
        assert_eq!(Mapping::at(start).unwrap().bytes("Rss:"), 0);
        assert!(Mapping::at(start).unwrap().has_flag("dc"), "not forked");
        for offset in [0, bytes - 1] {
            // SAFETY: both offsets are below `bytes`.
            let seen = [7, 8].map(|byte| unsafe { memory::replace(&mut table, offset, byte) });
            assert_eq!(seen, [0, 7]);
        }
        assert!((1..=most_bytes).contains(&Mapping::at(start).unwrap().bytes("Rss:")));
    }
}

const _: () = {
    const fn shareable<T: Send + Sync + std::fmt::Debug>() {}
    shareable::<(Arenas, ZeroedMemory, Topology, Error)>();
};
