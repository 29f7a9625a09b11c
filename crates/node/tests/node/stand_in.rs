//! A broker that answers by itself, on every device, and remembers what it was made to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

use gpushare_broker_api::{
    self as api, Answer, Arrival, Attach, Count, HUB, Leg, LegState, Moved, Order,
};
use gpushare_protocol::{Channel, Listener};
use gpushare_units::{Bytes, GpuUuid, Grant};

use crate::broker::{PATIENCE, eventually};

const TICK: Duration = Duration::from_millis(5);
pub const MOVED: Moved = Moved {
    bytes: Bytes::mib(96),
    paused: Duration::from_millis(9),
    copying: Duration::from_millis(4),
    is_peer_to_peer: true,
};

/// A device, and a sandbox's name.
type Place = (GpuUuid, String);

pub struct StandIn(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub held: BTreeMap<Place, (Grant, Count)>,
    /// As they were last named, by sandbox.
    pub named: BTreeMap<String, Vec<Leg>>,
    pub peers: BTreeMap<GpuUuid, Vec<GpuUuid>>,
    /// The device that the last hand-over went to.
    pub handed_to: Option<GpuUuid>,
    /// What the daemon did that would have lost a real sandbox its data.
    pub harms: Vec<String>,

    /// These have all their device's time.
    pub busy: BTreeSet<Place>,
    /// These wait for others all the time.
    pub waiting: BTreeSet<Place>,
    /// No hand-over ends, and no leg joins or leaves.
    pub is_slow: bool,
    /// Neither a hand-over nor a leg gets onto it.
    pub failing: Option<GpuUuid>,
    /// It knows only the first version's orders.
    pub is_old: bool,
    /// So many more orders, counts and departures aside, are answered. The next is obeyed, and then nothing is.
    pub answers_left: Option<usize>,
    pub has_frozen: bool,
    /// This device's process answers nothing.
    pub hung: Option<GpuUuid>,
    /// Why a source last gave up.
    pub stayed: Option<String>,
    /// This device's process ends at once.
    pub dying: Option<GpuUuid>,

    listed: BTreeMap<Place, LegState>,
    arriving: BTreeMap<Place, (Channel, Arrival)>,
    runs: u64,
}

impl StandIn {
    pub fn listen(state_dir: &Path) -> Self {
        let folder = state_dir.join(api::DIRECTORY);
        std::fs::create_dir_all(&folder).unwrap();
        let (listener, state) = (Listener::bind(&folder).unwrap(), Arc::default());
        let shared = Arc::downgrade(&state);
        thread::spawn(move || {
            while shared.strong_count() > 0 {
                match (listener.accept(), shared.clone()) {
                    (Ok(daemon), shared) => drop(thread::spawn(move || serve(&shared, &daemon))),
                    _ => thread::sleep(TICK),
                }
            }
        });
        Self(state)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&State) -> bool) {
        eventually(what, || holds(&self.state()).then_some(()));
    }
}

fn serve(shared: &Weak<Mutex<State>>, daemon: &Channel) {
    let Ok((Attach { gpu: device, peers, .. }, _)) = api::receive(daemon, PATIENCE) else { return };
    shared.upgrade().map(|state| state.lock().unwrap().peers.insert(device, peers));
    let mut counted_at = Instant::now();
    loop {
        while shared.upgrade().is_some_and(|state| state.lock().unwrap().hung == Some(device)) {
            thread::sleep(TICK);
        }
        let order = api::receive(daemon, TICK);
        let Some(state) = shared.upgrade() else { return };
        let mut state = state.lock().unwrap();
        if state.dying.take_if(|dying| *dying == device).is_some() {
            return state.lose(device);
        }
        let (order, file) = match order {
            Err(error) if error.kind() == ErrorKind::TimedOut => continue,
            Err(_) => return,
            Ok(_) if state.has_frozen => continue,
            Ok(order) => order,
        };
        if order == Order::Count {
            state.run(device, std::mem::replace(&mut counted_at, Instant::now()).elapsed());
        } else if let Some(left) = state.answers_left
            && !matches!(order, Order::Departure { .. })
        {
            (state.answers_left, state.has_frozen) = (left.checked_sub(1), left == 0);
        }
        let answer = state.obey(device, order, file);
        if !state.has_frozen {
            let _ = api::send(daemon, &answer, None);
        }
    }
}

impl State {
    /// The devices that hold something of a sandbox.
    pub fn places(&self, name: &str) -> BTreeSet<GpuUuid> {
        self.held.keys().filter(|(_, held)| held == name).map(|&(device, _)| device).collect()
    }

    pub fn count(&mut self, device: GpuUuid, name: &str) -> &mut Count {
        &mut self.held.get_mut(&(device, name.into())).unwrap().1
    }

    fn run(&mut self, device: GpuUuid, time: Duration) {
        for (place, (_, count)) in self.held.iter_mut().filter(|(place, _)| place.0 == device) {
            count.gpu_time += time * u32::from(self.busy.contains(place));
            count.held_by_contention += time * u32::from(self.waiting.contains(place));
        }
    }

    fn lose(&mut self, device: GpuUuid) {
        self.runs += 1;
        self.held.retain(|place, _| place.0 != device);
        self.arriving.retain(|place, _| place.0 != device);
        if device == HUB {
            (self.named, self.listed) = Default::default();
        }
    }

    fn hold(&mut self, place: Place, grant: Grant) -> Answer {
        let new = Count { name: place.1.clone(), run: self.runs, ..Count::default() };
        let count = self.held.remove(&place).map_or(new, |(_, count)| count);
        self.held.insert(place, (grant.clone(), Count { quota: grant.memory, ..count }));
        Answer::Served
    }

    fn obey(&mut self, device: GpuUuid, order: Order, file: Option<OwnedFd>) -> Answer {
        match order {
            Order::Count => {
                let here = self.held.iter().filter(|(place, _)| place.0 == device);
                Answer::Counts(here.map(|(_, (_, count))| count.clone()).collect())
            }
            Order::Serve { name, grant } => {
                if self.handed_to.is_some_and(|to| to != device) {
                    self.harms.push(format!("{name} is served on {device}, which it has left"));
                }
                self.hold((device, name), grant)
            }
            Order::Release { name } => {
                let place = (device, name);
                let is_listed =
                    self.listed.get(&place).is_some_and(|it| !matches!(it, LegState::Failed(_)));
                if is_listed || self.handed_to == Some(device) {
                    self.harms.push(format!("{} is released on {device}, in use", place.1));
                }
                self.arriving.remove(&place);
                Answer::Counts(Vec::from_iter(self.held.remove(&place).map(|(_, count)| count)))
            }
            _ if self.is_old => {
                Answer::Refused("the broker does not understand an order: unknown variant".into())
            }
            Order::Receive { name, grant } => {
                let pending = (file.unwrap().into(), Arrival::Pending);
                self.arriving.insert((device, name.clone()), pending);
                self.hold((device, name), grant)
            }
            Order::Send { name } => {
                let is_awaited = |(place, (_, it)): &(&Place, &(_, _))| {
                    place.1 == name && *it == Arrival::Pending
                };
                let to = self.arriving.iter().find(is_awaited).map(|(place, _)| place.0);
                if to != self.failing
                    && Channel::from(file.unwrap()).send_packet(&[1], None).is_ok()
                {
                    self.handed_to = to;
                }
                Answer::Served
            }
            Order::Arrival { name } => Answer::Arrival(self.arrival((device, name))),
            Order::Departure { .. } => {
                Answer::Arrival(self.stayed.clone().map_or(Arrival::Pending, Arrival::Failed))
            }
            Order::ServeLeg { name, grant } => self.hold((device, name), grant),
            Order::Spread { name, grant, legs } => {
                for Leg { gpu, .. } in &legs {
                    if !self.held.contains_key(&(*gpu, name.clone())) {
                        self.harms.push(format!("{name} is spread over {gpu}, which has no leg"));
                    }
                    self.listed.entry((*gpu, name.clone())).or_insert(LegState::Joining);
                }
                self.named.insert(name.clone(), legs);
                self.hold((device, name), grant)
            }
            Order::Legs { name } => Answer::Legs(self.legs(&name)),
        }
    }

    fn arrival(&mut self, place: Place) -> Arrival {
        let Some((channel, arrival)) = self.arriving.get_mut(&place) else {
            return Arrival::Failed("no such move is known".into());
        };
        if *arrival == Arrival::Pending && !self.is_slow {
            *arrival = match channel.receive_packet(&mut [0], Duration::ZERO) {
                Ok(_) => Arrival::Arrived(MOVED),
                Err(error) if error.kind() == ErrorKind::TimedOut => Arrival::Pending,
                Err(_) => Arrival::Failed("the source has hung up".into()),
            };
        }
        arrival.clone()
    }

    /// A leg that is left out stays while another cannot be joined.
    fn legs(&mut self, name: &str) -> Vec<(GpuUuid, LegState)> {
        let named = Vec::from_iter(self.named.get(name).into_iter().flatten().map(|leg| leg.gpu));
        let is_stuck = self.is_slow || self.failing.is_some_and(|gpu| named.contains(&gpu));
        self.listed.retain(|(gpu, held), state| {
            *state = match (named.contains(gpu), &state) {
                _ if held != name => return true,
                (true, LegState::Joining) if self.is_slow => return true,
                (true, _) if self.failing == Some(*gpu) => LegState::Failed("it is full".into()),
                (true, _) => LegState::Serving,
                (false, _) if is_stuck => LegState::Leaving,
                (false, _) => return false,
            };
            true
        });
        let own = self.listed.iter().filter(|(place, _)| place.1 == name);
        own.map(|(place, state)| (place.0, state.clone())).collect()
    }
}
