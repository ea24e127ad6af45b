//! From the settings to a placement plan.

use nearpage_iodriver::Driver;
use nearpage_numa::Topology;

use super::Builder;
use crate::plan::{Plan, Wishes};
use crate::{Fill, PlacementPlan, Result};

impl Builder {
    /// The order in which pinned workers take cores. By default they spread over the nodes.
    pub fn fill(mut self, fill: Fill) -> Self {
        self.fill = fill;
        self
    }

    /// Where [`Self::open`] would put the pool, the workers and the cleaners. This needs no device,
    /// and neither allocates nor pins. Pages are taken to be 4 KiB unless a size was set.
    pub fn placement_plan(&self) -> Result<PlacementPlan> {
        let without_devices = Self {
            pool_bytes: self.pool_bytes,
            page_size: self.page_size,
            extent_bytes: self.extent_bytes,
            log_bytes: self.log_bytes,
            cleaners: self.cleaners,
            partitions: self.partitions,
            ..Self::new().io(Driver::Memory)
        };
        without_devices.check()?;
        let page_size = self.new_page_size();
        Ok(PlacementPlan::of(self.plan(page_size)?, page_size))
    }

    pub(super) fn plan(&self, page_size: u32) -> Result<Plan> {
        let wishes = Wishes {
            pages: (self.pool_bytes / u64::from(page_size)) as usize,
            page_size: page_size as usize,
            placement: self.placement,
            fill: self.fill,
            partitions: self.partitions,
            cleaners_per_node: self.cleaners,
            workers: self.workers,
        };
        Plan::new(
            &self.topology.clone().map_or_else(Topology::detect, Ok)?,
            wishes,
        )
    }
}
