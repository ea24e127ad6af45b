//! Arenas on reserved hugepages. These tests have a binary to themselves, because an `Auto` arena
//! of any other test would take their pages.

mod support;

use std::{
    fs::{self, File},
    path::PathBuf,
};

use nearpage_numa::*;
use support::{
    MIB, assert_says, at_home,
    cgroup::Cgroup,
    child, home_node,
    memory::{self, Mapping, address, assert_usable},
    restrict,
};

/// Hugepages added to the home node until this is dropped. Only one test at a time holds any.
struct Reserved {
    pool: PathBuf,
    before: usize,
    _turn: File,
}

impl Reserved {
    fn new(page_bytes: usize, pages: usize) -> Reserved {
        let turn = File::open("/sys/kernel/mm/hugepages").unwrap();
        turn.lock().unwrap();
        let (node, kib) = (home_node(), page_bytes >> 10);
        let pool = format!("/sys/devices/system/node/node{node}/hugepages/hugepages-{kib}kB");
        let mut reserved = Reserved {
            pool: pool.into(),
            before: 0,
            _turn: turn,
        };
        reserved.before = reserved.count("nr_hugepages") - reserved.count("surplus_hugepages");
        reserved
            .resize(reserved.count("nr_hugepages") + pages)
            .expect("this test needs root");
        assert!(
            reserved.count("free_hugepages") >= pages,
            "the kernel cannot find {pages} pages"
        );
        reserved
    }

    fn count(&self, name: &str) -> usize {
        fs::read_to_string(self.pool.join(name))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    fn resize(&self, pages: usize) -> std::io::Result<()> {
        fs::write(self.pool.join("nr_hugepages"), pages.to_string())
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        let _ = self.resize(self.before);
    }
}

#[test]
#[ignore = "needs root, to reserve hugepages"]
fn reserved_hugepages_are_taken_on_their_node_and_given_back() {
    let reserved = Reserved::new(2 * MIB, 40);
    let free = reserved.count("free_hugepages");
    for backing in [Backing::Auto, Backing::Huge2M] {
        let mut pool = Arenas::map(&[at_home(71 * MIB), at_home(8 * MIB)], backing).unwrap();
        assert!(
            pool.arenas()
                .iter()
                .all(|arena| arena.backing() == Backing::Huge2M)
        );
        assert_eq!((pool.hugepage_share(), pool.fallbacks()), (1.0, &[][..]));
        assert_eq!(
            Mapping::at(address(&pool, 1))
                .unwrap()
                .bytes("KernelPageSize:"),
            2 * MIB
        );
        assert_eq!(memory::placement(address(&pool, 0)).1, [home_node().0]);
        assert_eq!(reserved.count("free_hugepages"), free - 40);
        assert_usable(&mut pool);
    }
    assert_eq!(reserved.count("free_hugepages"), free);
}

#[test]
#[ignore = "needs root and 1 GiB of contiguous memory"]
fn a_gigantic_page_is_aligned_behind_a_smaller_arena() {
    let _reserved = Reserved::new(1 << 30, 1);
    let mut pool = Arenas::map(&[at_home(MIB), at_home(1020 * MIB)], Backing::Auto).unwrap();
    assert_eq!(
        pool.arenas()[1].backing(),
        Backing::Huge1G,
        "{:?}",
        pool.fallbacks()
    );
    assert_eq!(
        (pool.arenas()[1].offset(), pool.span_bytes()),
        (1 << 30, 2 << 30)
    );
    assert_eq!(
        Mapping::at(address(&pool, 1))
            .unwrap()
            .bytes("KernelPageSize:"),
        1 << 30
    );
    assert_usable(&mut pool);
}

#[test]
#[ignore = "needs root, to reserve hugepages"]
fn an_exhausted_node_is_an_error_whose_fix_works_or_a_fallback() {
    let reserved = Reserved::new(2 * MIB, 4);
    let free = reserved.count("free_hugepages");
    let _all = Arenas::map(&[at_home(free * 2 * MIB)], Backing::Huge2M).unwrap();
    let requests = [at_home(8 * MIB)];

    let mut pool = Arenas::map(&requests, Backing::Auto).unwrap();
    assert_says(&pool.fallbacks()[0], &["wanted 2 MiB hugepages, got"]);
    assert_usable(&mut pool);

    let error = Arenas::map(&requests, Backing::Huge2M).unwrap_err();
    let target = reserved.count("nr_hugepages") + 4;
    let fix = format!(
        "fix: echo {target} | sudo tee {}/nr_hugepages",
        reserved.pool.display()
    );
    assert_says(error, &["has 0 free and needs 4", &fix]);
    reserved.resize(target).unwrap();
    assert_usable(&mut Arenas::map(&requests, Backing::Huge2M).unwrap());
}

/// The counters show 8 free pages and the cgroup grants 2, so only a fault can tell.
fn outgrow_a_hugetlb_cgroup(prepare: fn()) {
    if !child::is_child() {
        let _reserved = Reserved::new(2 * MIB, 8);
        return Cgroup::hugetlb_2m(4 * MIB).rerun();
    }
    Cgroup::enter();
    prepare();
    let error = Arenas::map(&[at_home(16 * MIB)], Backing::Huge2M).unwrap_err();
    assert_says(
        error,
        &["withheld", "fix: raise this cgroup's hugetlb limit"],
    );

    let mut pool = Arenas::map(&[at_home(4 * MIB), at_home(12 * MIB)], Backing::Auto).unwrap();
    let on_hugetlb = [0, 1].map(|arena| pool.arenas()[arena].backing() == Backing::Huge2M);
    assert_eq!(on_hugetlb, [true, false]);
    assert_says(&pool.fallbacks()[0], &["1 of 2 arenas", "withheld"]);
    assert_usable(&mut pool);
}

#[test]
#[ignore = "needs root and a hugetlb cgroup"]
fn a_hugetlb_cgroup_limit_is_an_error_or_a_fallback_and_not_sigbus() {
    outgrow_a_hugetlb_cgroup(|| ());
}

#[test]
#[ignore = "needs root and a hugetlb cgroup"]
fn a_hugetlb_cgroup_limit_is_not_sigbus_before_linux_5_14_either() {
    outgrow_a_hugetlb_cgroup(restrict::forget_populate);
}
