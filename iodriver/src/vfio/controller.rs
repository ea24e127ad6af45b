//! One drive from its reset to its shutdown: its admin commands, and who gets which queue pair.
//!
//! ```text
//! start ──> running ──> drop: queues deleted, shut down, DMA ended, memory unmapped
//!              └──> stop: DMA ended ──> stopped for good, and its registers left alone
//! ```
//! Locks are taken in the order `state`, then a pair's.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use nearpage_numa::NodeId;

use super::admin::Admin;
use super::hardware::Function;
use super::pair::{Member, Pair};
use super::registers::Registers;
use super::rings::Rings;
use crate::lock;
use crate::nvme::{Command, ControllerIdentity, IDENTIFY_BYTES, Namespace, namespace_ids};

/// Room for two of the engine's deepest queues. More would only cycle through more cache.
const MAX_ENTRIES: usize = 512;
const MIN_SHUTDOWN_TIME: Duration = Duration::from_secs(5);
const MAX_SHUTDOWN_TIME: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Controller {
    pub identity: ControllerIdentity,
    pub max_pairs: usize,
    pub timeout: Duration,
    /// Why it was stopped. Set once its DMA has ended.
    failure: OnceLock<String>,
    state: Mutex<State>,
    /// After `state`, so that the device is let go of after its memory.
    pub registers: Registers,
    /// Dropped last, which tells that the shutdown is over.
    pub tenancy: Arc<()>,
}

#[derive(Debug)]
struct State {
    admin: Admin,
    /// A pair's id is its index plus one. They last until the shutdown.
    pairs: Vec<Arc<Mutex<Pair>>>,
}

/// A place in a queue pair.
pub(super) struct Seat {
    pub pair: Arc<Mutex<Pair>>,
    pub member: Member,
    pub is_shared: bool,
}

impl Controller {
    pub fn start(function: Arc<dyn Function>, timeout: Duration) -> io::Result<Self> {
        let registers = Registers::new(function)?;
        let admin = Admin::new(&registers)?;
        admin
            .start(&registers)
            .inspect_err(|_| registers.end_dma())?;
        let mut controller = Self {
            identity: ControllerIdentity::default(),
            max_pairs: 0,
            timeout,
            failure: OnceLock::new(),
            state: Mutex::new(State {
                admin,
                pairs: Vec::new(),
            }),
            registers,
            tenancy: Arc::new(()),
        };
        controller.identity =
            ControllerIdentity::parse(&controller.identify(Command::identify_controller())?);
        let wanted = controller.registers.max_pairs();
        let granted = controller.run(
            &mut lock(&controller.state),
            Command::ask_for_queues(wanted),
        )?;
        let granted = (granted & 0xFFFF).min(granted >> 16) as usize + 1;
        controller.max_pairs = granted.min(wanted.into());
        Ok(controller)
    }

    /// Without an id, the first that is active.
    pub fn namespace(&self, id: Option<u32>) -> io::Result<Namespace> {
        let identify = |id| Namespace::parse(id, &self.identify(Command::identify_namespace(id))?);
        if !self.registers.can_list_namespaces() {
            return identify(id.unwrap_or(1));
        }
        let active = namespace_ids(&self.identify(Command::list_namespaces())?);
        match id.or(active.first().copied()) {
            // A full list may go on.
            Some(id) if active.contains(&id) || active.len() == IDENTIFY_BYTES / 4 => identify(id),
            _ => Err(io::Error::new(
                io::ErrorKind::NotFound,
                format!("the drive has no such namespace; its active ones are {active:?}"),
            )),
        }
    }

    fn identify(&self, command: Command) -> io::Result<[u8; IDENTIFY_BYTES]> {
        let state = &mut *lock(&self.state);
        self.run(state, state.admin.with_page(command))?;
        Ok(state.admin.page())
    }

    fn run(&self, state: &mut State, command: Command) -> io::Result<u32> {
        self.check()?;
        let timeout = self.timeout.max(self.registers.ready_time());
        match state.admin.run(&self.registers, command, timeout) {
            Ok(answer) => answer.status.result().map(|()| answer.result),
            Err(why) => Err(self.stop_locked(state, why)),
        }
    }

    /// Gives an idle pair on `node`, else a new one there, else the one with the fewest members.
    pub fn seat(&self, node: Option<NodeId>) -> io::Result<Seat> {
        let state = &mut *lock(&self.state);
        self.check()?;
        let rank = |pair: &Arc<Mutex<Pair>>| {
            let pair = lock(pair);
            (pair.members(), pair.node != node)
        };
        let pair = match state.pairs.iter().min_by_key(|pair| rank(pair)).cloned() {
            Some(best) if state.pairs.len() == self.max_pairs || rank(&best) == (0, false) => best,
            // If there is no memory to pin, sharing will do.
            Some(best) => self
                .create_pair(state, node)
                .or_else(|_| self.check().map(|()| best))?,
            None => self.create_pair(state, node)?,
        };
        let (member, is_shared) = {
            let mut pair = lock(&pair);
            (pair.join(), pair.members() > 1)
        };
        Ok(Seat {
            pair,
            member,
            is_shared,
        })
    }

    fn create_pair(&self, state: &mut State, node: Option<NodeId>) -> io::Result<Arc<Mutex<Pair>>> {
        let id = state.pairs.len() as u16 + 1;
        let entries = self.registers.max_entries().min(MAX_ENTRIES) as u16;
        let rings = Rings::new(&self.registers, id, entries, node)?;
        let [submissions, completions] = rings.addresses();
        self.run(
            state,
            Command::create_completion_queue(id, entries).with_data([completions, 0]),
        )?;
        let created = self.run(
            state,
            Command::create_submission_queue(id, entries).with_data([submissions, 0]),
        );
        if let Err(error) = created {
            // The drive must forget the first ring before that is unmapped.
            if let Err(error) = self.run(state, Command::delete_queues(id)[1]) {
                self.stop_locked(state, format!("it cannot delete a queue: {error}"));
            }
            return Err(error);
        }
        let pair = Arc::new(Mutex::new(Pair::new(
            rings,
            entries - 1,
            node,
            self.timeout,
        )));
        state.pairs.push(pair.clone());
        Ok(pair)
    }

    /// After an error no command is running, or ever will.
    #[inline]
    pub fn check(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |why| Err(stopped(why)))
    }

    /// Ends all of the drive's DMA, and gives the error for its commands. The caller holds no pair.
    pub fn stop(&self, why: String) -> io::Error {
        self.stop_locked(&mut lock(&self.state), why)
    }

    fn stop_locked(&self, state: &mut State, why: String) -> io::Error {
        // Whoever enters a pair after us sees the failure, so no doorbell is ever rung again.
        let _pairs: Vec<_> = state.pairs.iter().map(|pair| lock(pair)).collect();
        stopped(self.failure.get_or_init(|| {
            self.registers.end_dma();
            why
        }))
    }
}

#[cold]
fn stopped(why: &str) -> io::Error {
    io::Error::other(format!(
        "the drive was stopped, because {why}\n  fix: open the volume again, which resets the drive"
    ))
}

impl Drop for Controller {
    fn drop(&mut self) {
        let state = &mut *lock(&self.state);
        for command in (1..=state.pairs.len() as u16).flat_map(Command::delete_queues) {
            // The reset below deletes what this does not.
            let _ = self.run(state, command);
        }
        if self.failure.get().is_none() {
            let time = (self.identity.shutdown_time).clamp(MIN_SHUTDOWN_TIME, MAX_SHUTDOWN_TIME);
            let has_shut_down = self.registers.shut_down(time);
            self.registers.end_dma();
            // Last, since a subscriber may panic.
            if !has_shut_down {
                tracing::warn!(
                    "{:?} did not shut down within {time:?}",
                    self.registers.function
                );
            }
        }
    }
}
