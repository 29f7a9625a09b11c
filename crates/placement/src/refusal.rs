//! Which GPUs fit, and what to say when too few do.

use std::fmt;
use std::sync::Arc;

use gpushare_units::{Bytes, Isolation, Model, Percent, Sandbox};

use crate::gpu::Positions;
use crate::{Demand, Gpu, Load};

/// Why a node cannot take a pod.
///
/// Its text holds nothing of the node's own, so that the scheduler can count nodes by reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub shortage: Shortage,
    gpus: usize,
    memory: Bytes,
    compute: Percent,
    isolation: Isolation,
    needs_hub: bool,
}

/// The first need, in this order, that too few of a node's GPUs meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shortage {
    /// The node has too few GPUs.
    Gpus,
    /// They are of other models.
    Model,
    /// They are too small, even when empty.
    Size,
    /// Those that would do have a fault.
    Faulty,
    /// The pod is a sandbox, and the node runs none of its kind.
    Broker,
    /// They lack free memory, and even together they lack the room.
    Memory,
    /// They lack free memory, though together they have the room.
    Fragmented,
    /// Those with the memory lack unreserved time, and so do all of them together.
    Compute,
    /// Those with the memory lack unreserved time, though together they have the room.
    FragmentedCompute,
    Slots,
    /// Those with the room have pods of the other isolation.
    Isolation,
    /// Those that would do are cordoned.
    Cordoned,
}

impl Refusal {
    fn of(demand: &Demand, shortage: Shortage) -> Self {
        let &Demand { gpus, memory, compute, isolation, needs_hub, .. } = demand;
        Self { shortage, gpus, memory, compute, isolation, needs_hub }
    }
}

/// The GPUs of `family` that would fit if they were empty: at least as many as are asked for.
pub(crate) fn suitable(
    family: Positions,
    demand: &Demand,
    gpus: &[Gpu],
) -> Result<Positions, Refusal> {
    open(capable(family, demand, gpus)?, demand, gpus)
}

fn open(capable: Positions, demand: &Demand, gpus: &[Gpu]) -> Result<Positions, Refusal> {
    let open = capable.such_that(|at| !gpus[at].cordoned);
    if open.size() < demand.gpus { Err(Refusal::of(demand, Shortage::Cordoned)) } else { Ok(open) }
}

/// The same, cordoned or not.
fn capable(family: Positions, demand: &Demand, gpus: &[Gpu]) -> Result<Positions, Refusal> {
    let require = |kept: Positions, shortage| {
        if kept.size() < demand.gpus { Err(Refusal::of(demand, shortage)) } else { Ok(kept) }
    };
    let all = require(family, Shortage::Gpus)?;
    let asked_for = require(of_models(demand.models, all, gpus), Shortage::Model)?;
    let alone = Load::default().held_memory_with(demand);
    let large = require(asked_for.such_that(|at| gpus[at].allocatable >= alone), Shortage::Size)?;
    let sound = require(large.such_that(|at| gpus[at].usable), Shortage::Faulty)?;
    let is_served = |at: usize| gpus[at].has_broker && (gpus[at].has_hub || !demand.needs_hub);
    match demand.isolation {
        Isolation::Process => Ok(sound),
        Isolation::Sandbox => require(sound.such_that(is_served), Shortage::Broker),
    }
}

/// The GPUs of `family` that fit now: at least as many as are asked for.
pub(crate) fn fitting(
    family: Positions,
    demand: &Demand,
    gpus: &[Gpu],
) -> Result<Positions, Refusal> {
    let capable = capable(family, demand, gpus)?;
    let suitable = open(capable, demand, gpus)?;
    let with_memory = suitable.such_that(|at| gpus[at].has_memory_for(demand));
    let with_time = with_memory.such_that(|at| gpus[at].has_time_for(demand));
    let with_slot = with_time.such_that(|at| gpus[at].has_a_slot_for(demand));
    let fitting = with_slot.such_that(|at| gpus[at].has_company_for(demand));
    let shortage = if fitting.size() >= demand.gpus {
        return Ok(fitting);
    } else if capable != suitable
        && capable.such_that(|at| gpus[at].has_room_for(demand)).size() >= demand.gpus
    {
        Shortage::Cordoned
    } else if with_slot.size() >= demand.gpus {
        Shortage::Isolation
    } else if with_time.size() >= demand.gpus {
        Shortage::Slots
    } else {
        match (with_memory.size() >= demand.gpus, have_room_together(demand, suitable, gpus)) {
            (false, false) => Shortage::Memory,
            (false, true) => Shortage::Fragmented,
            (true, false) => Shortage::Compute,
            (true, true) => Shortage::FragmentedCompute,
        }
    };
    Err(Refusal::of(demand, shortage))
}

fn of_models(models: &[Model], all: Positions, gpus: &[Gpu]) -> Positions {
    if models.is_empty() {
        return all;
    }
    // A node's GPUs are nearly always alike, and comparing words is the dearest step here.
    let mut last: Option<(&Arc<Model>, bool)> = None;
    all.such_that(|at| {
        let model = &gpus[at].model;
        let known = last.filter(|(last, _)| *last == model);
        last.insert(known.unwrap_or_else(|| (model, model.is_among(models)))).1
    })
}

fn have_room_together(demand: &Demand, suitable: Positions, gpus: &[Gpu]) -> bool {
    let memory: u128 =
        suitable.map(|at| u128::from(gpus[at].free_memory(demand.isolation).0)).sum();
    let percent: u128 = suitable.map(|at| u128::from(gpus[at].free_percent())).sum();
    let count = demand.gpus as u128;
    memory >= count * u128::from(demand.memory.0)
        && percent >= count * u128::from(demand.compute.get())
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const FULL: &str = "and the node's GPUs together lack the room (wait, add GPUs,";
        const FRAGMENTED: &str = "though the node's GPUs together have the room \
             (fragmentation: restart small pods to repack them,";
        let Self { shortage, gpus, memory, compute, isolation, needs_hub } = *self;
        let (besides, others) = match isolation {
            Isolation::Process => (String::new(), "sandboxes"),
            Isolation::Sandbox => {
                (format!(" besides the broker's {}", Sandbox::BROKER_MEMORY), "Process pods")
            }
        };
        let (too_few, have, are) = match gpus {
            1 => ("no GPU".into(), "has", "is"),
            _ if isolation == Isolation::Sandbox => {
                (format!("fewer than {gpus} GPUs of one model"), "have", "are")
            }
            _ => (format!("fewer than {gpus} GPUs"), "have", "are"),
        };
        let room = match shortage {
            Shortage::Fragmented | Shortage::FragmentedCompute => FRAGMENTED,
            _ => FULL,
        };
        match shortage {
            Shortage::Gpus if gpus == 1 => {
                write!(f, "no GPU is listed in the GpuNode (check the device plugin's log)")
            }
            Shortage::Gpus => write!(f, "{too_few} are on one node (ask for fewer gpus)"),
            Shortage::Model => write!(
                f,
                "{too_few} {are} among the share's models (kubectl get gpunodes shows the names)"
            ),
            Shortage::Size => {
                write!(
                    f,
                    "{too_few} {are} large enough for {memory}{besides} (ask for less memory)"
                )
            }
            Shortage::Faulty => write!(
                f,
                "{too_few} that would do {are} free of faults (kubectl describe gpunodes shows them)"
            ),
            Shortage::Broker if needs_hub => write!(
                f,
                "no broker runs sandboxes with multiGpu (ask an admin to check the chart's \
                 sandbox.enabled, and whether the broker or the device plugin is outdated)"
            ),
            Shortage::Broker => write!(
                f,
                "no broker runs sandboxes (ask an admin to check the chart's sandbox.enabled, \
                 the broker's pod and the device plugin's version)"
            ),
            Shortage::Memory | Shortage::Fragmented => {
                write!(
                    f,
                    "{too_few} {have} {memory} of memory free{besides}, {room} or ask for less memory)"
                )
            }
            Shortage::Compute | Shortage::FragmentedCompute => write!(
                f,
                "{too_few} with the memory free {have} {compute} of compute unreserved, \
                 {room} or ask for a lower requestPercent)"
            ),
            Shortage::Slots if isolation == Isolation::Sandbox => write!(
                f,
                "{too_few} with room {have} a slot free (wait, or give the device plugin more \
                 slots, of which sandboxes use up to {})",
                Sandbox::MOST_ON_A_GPU
            ),
            Shortage::Slots => write!(
                f,
                "{too_few} with room {have} a slot free (wait, or give the device plugin more slots)"
            ),
            Shortage::Isolation => write!(
                f,
                "{too_few} with room {are} free of {others} \
                 (wait, add GPUs, or ask an admin about the chart's sandbox.mixWithProcess)"
            ),
            Shortage::Cordoned => write!(
                f,
                "{too_few} with room {are} free of a cordon (wait, or ask an admin to lift it)"
            ),
        }
    }
}

impl std::error::Error for Refusal {}
