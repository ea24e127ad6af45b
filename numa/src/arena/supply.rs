//! What the kernel's counters and switches say about hugepages, before we ask for any.

use std::{collections::BTreeMap, io, path::Path};

use super::{ArenaRequest, Backing};
use crate::{NodeId, sys::task, text};

/// Why a backing cannot be had, and how to get it.
#[derive(Clone, Debug)]
pub(super) struct Shortage {
    /// The reason in full, for an error about this backing.
    pub(super) reason: String,
    /// The reason in short and naming the backing, for a list of several.
    pub(super) brief: String,
    pub(super) fix: String,
}

impl Shortage {
    fn plain(reason: String, fix: impl Into<String>) -> Shortage {
        Shortage {
            brief: reason.clone(),
            reason,
            fix: fix.into(),
        }
    }

    /// The counters showed enough, or could not be read, and the kernel said no.
    pub(super) fn withheld(backing: Backing, cause: &io::Error) -> Shortage {
        let pages = backing.description();
        let reason = match cause.raw_os_error() {
            Some(libc::EFAULT | libc::ENOMEM) => {
                format!("the kernel withheld {pages} (a cgroup limit, or others took them)")
            }
            _ => format!("the kernel refused {pages} ({cause})"),
        };
        let kib = backing.page_bytes() >> 10;
        let fix = format!(
            "raise this cgroup's hugetlb limit, or /sys/kernel/mm/hugepages/hugepages-{kib}kB/nr_hugepages"
        );
        Shortage::plain(reason, fix)
    }
}

/// What keeps all of `requests` from having `backing` at once, if anything is known to.
pub(super) fn shortage(
    root: &Path,
    backing: Backing,
    requests: &[&ArenaRequest],
) -> Option<Shortage> {
    match backing {
        Backing::Huge1G | Backing::Huge2M => hugetlb(root, backing, requests),
        Backing::Transparent => transparent(root),
        Backing::Auto | Backing::Small => None,
    }
}

fn hugetlb(root: &Path, backing: Backing, requests: &[&ArenaRequest]) -> Option<Shortage> {
    let (page, pages) = (backing.page_bytes(), backing.description());
    let size = format!("hugepages/hugepages-{}kB", page >> 10);
    let machine = format!("sys/kernel/mm/{size}");
    if root.join("sys/kernel/mm").exists() && !root.join(&machine).exists() {
        let reason = format!("this machine has no {pages}");
        return Some(Shortage::plain(reason, "choose another page size"));
    }
    let count = |pool: &str, name| text::read_number(root.join(pool).join(name));

    let mut total = 0;
    let mut by_node: BTreeMap<NodeId, u64> = BTreeMap::new();
    for request in requests {
        let (needed, nodes) = (request.bytes.div_ceil(page) as u64, request.binding.nodes());
        total += needed;
        for node in nodes {
            *by_node.entry(*node).or_default() += needed.div_ceil(nodes.len() as u64);
        }
    }

    // The kernel may make this many more on demand, on any node.
    let surplus = count(&machine, "nr_overcommit_hugepages")?
        .saturating_sub(count(&machine, "surplus_hugepages")?);
    // Pages that others have reserved and not yet touched still count as free.
    let unpromised =
        count(&machine, "free_hugepages")?.saturating_sub(count(&machine, "resv_hugepages")?);
    let short = |place: String, pool: &str, free: u64, needed: u64| {
        let target = count(pool, "nr_hugepages").unwrap_or(0) + needed.saturating_sub(free);
        (free.saturating_add(surplus) < needed).then(|| Shortage {
            reason: format!("{place} has {free} free and needs {needed}"),
            brief: match unpromised {
                0 => format!("no {pages} are free"),
                _ => format!("{place} has too few {pages} ({free} of {needed})"),
            },
            fix: format!("echo {target} | sudo tee /{pool}/nr_hugepages"),
        })
    };
    let nodes = by_node.into_iter().filter_map(|(node, needed)| {
        let pool = format!("sys/devices/system/node/node{node}/{size}");
        short(
            format!("node {node}"),
            &pool,
            count(&pool, "free_hugepages")?,
            needed,
        )
    });
    // One error names every node, so that it takes one round to fix them.
    nodes
        .reduce(|all, next| Shortage {
            reason: format!("{}, {}", all.reason, next.reason),
            fix: format!("{}\n  and: {}", all.fix, next.fix),
            brief: all.brief,
        })
        .or_else(|| short("the machine".into(), &machine, unpromised, total))
}

fn transparent(root: &Path) -> Option<Shortage> {
    const SWITCHES: &str = "sys/kernel/mm/transparent_hugepage";
    if task::is_thp_disabled() {
        return Some(Shortage::plain(
            "transparent hugepages are disabled for this process by prctl".into(),
            "start it from a parent that does not set PR_SET_THP_DISABLE",
        ));
    }
    if root.join("sys/kernel/mm").exists() && !root.join(SWITCHES).exists() {
        return Some(Shortage::plain(
            "this kernel has no transparent hugepages".into(),
            "use a kernel built with CONFIG_TRANSPARENT_HUGEPAGE",
        ));
    }
    // Since Linux 6.8 each size has a switch of its own, which may defer to the general one.
    let (switch, setting) = ["hugepages-2048kB/enabled", "enabled"]
        .into_iter()
        .filter_map(|name| Some((name, text::read(root.join(SWITCHES).join(name))?)))
        .find(|(_, setting)| !setting.contains("[inherit]"))?;
    setting.contains("[never]").then(|| {
        Shortage::plain(
            "transparent hugepages are set to never".into(),
            format!("echo madvise | sudo tee /{SWITCHES}/{switch}"),
        )
    })
}
