//! The catalog as of the last durable epoch. A checkpoint needs one that is cut exactly between two
//! epochs, and the live relations cannot give that without stopping their writers.

use std::sync::Mutex;

use super::record::{Bounds, Flaw};
use super::{Point, replay};
use crate::support::sync::lock;
use crate::volume::Catalog;

struct State {
    catalog: Catalog,
    point: Result<Point, Flaw>,
}

pub(super) struct Shadow {
    bounds: Bounds,
    state: Mutex<State>,
    /// Durable epochs with their records of structure. They wait here while a checkpoint encodes.
    pending: Mutex<Vec<(Point, Vec<u8>)>>,
}

impl Shadow {
    pub fn new(catalog: Catalog, point: Point, bounds: Bounds) -> Self {
        Self {
            bounds,
            state: Mutex::new(State {
                catalog,
                point: Ok(point),
            }),
            pending: Mutex::default(),
        }
    }

    pub fn push(&self, point: Point, structure: Vec<u8>) {
        lock(&self.pending).push((point, structure));
    }

    pub fn try_catch_up(&self) {
        if let Ok(mut state) = self.state.try_lock() {
            self.catch_up(&mut state);
        }
    }

    fn catch_up(&self, state: &mut State) {
        let pending = std::mem::take(&mut *lock(&self.pending));
        for (point, structure) in pending {
            let replayed = |_| replay(&mut state.catalog, &structure, self.bounds);
            state.point = state.point.and_then(replayed).map(|_| point);
        }
    }

    /// The encoded catalog, and the point of the log that it stands at.
    pub fn snapshot(&self) -> Result<(Vec<u8>, Point), Flaw> {
        let mut state = lock(&self.state);
        self.catch_up(&mut state);
        state.point.map(|point| (state.catalog.encode(), point))
    }
}
