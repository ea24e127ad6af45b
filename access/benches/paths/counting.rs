//! The run that callgrind watches. It collects inside [`counted`] alone, and so on this thread
//! alone, and dumps after each call. A line of output names each dump and gives its operations.

use std::hint::black_box;

use fastrand::Rng;

use crate::Result;
use crate::scene::{Kind, Scene, Way, take_turn};

/// So few that the log's buffer holds all their changes, and no other thread has a say.
const OPERATIONS: usize = 4096;
/// The first few accesses to a page cost more, as they raise its standing in the pool.
const WARMING_TURNS: usize = 4;

pub fn run(name: &str, scene: &mut dyn Scene) -> Result<()> {
    let mut random = Rng::with_seed(1);
    for (way, Way(way_name, kind)) in scene.ways().iter().enumerate() {
        if *kind == Kind::Bare {
            continue;
        }
        let mut picks = scene.picks(&mut random, OPERATIONS);
        for _ in 0..WARMING_TURNS {
            take_turn(scene, way, &picks, |work| work())?;
            scene.engine().sync()?;
            if *kind == Kind::Missing {
                picks = scene.picks(&mut random, OPERATIONS);
            }
        }
        let work = take_turn(scene, way, &picks, counted)?;
        println!("{name}.{way_name} {}", work.units);
    }
    Ok(())
}

#[inline(never)]
fn counted(work: &mut dyn FnMut() -> nearpage::Result<u64>) -> nearpage::Result<u64> {
    // Not a tail call, which callgrind might take for a return.
    black_box(black_box(work)())
}
