//! The thread that keeps one device's connection to the broker. It sends one order at a time, and
//! blocks on nothing but its own poll.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpushare_broker_api::{self as api, Answer, Attach, IncidentKind, Order};
use gpushare_protocol::Channel;
use gpushare_units::GpuUuid;
use gpushare_usage::Problem;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::incident::named;
use super::roster::{Roster, Service, subject};
use super::{Incident, Office, PROMPT};
use crate::store;

/// What a crash can lose of the totals.
const COUNT_PERIOD: Duration = Duration::from_secs(2);
/// While GPUs may be lent, by who is busy.
const LENDING_COUNT_PERIOD: Duration = Duration::from_millis(250);
/// Time for a broker to be started, before processes are turned away.
const ABSENCE: Duration = Duration::from_secs(5);
/// Longer than a release, or making a context.
const SILENCE: Duration = Duration::from_secs(10);
/// How often an absent broker is looked for, and waiting processes are answered.
const TICK: Duration = Duration::from_millis(100);
/// The pause before attaching again doubles, until a connection has lasted for the longest one.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Link {
    office: Arc<Office>,
    device: GpuUuid,
    /// With the time at which it was opened.
    connection: Option<(Channel, Instant)>,
    asked_at: Instant,
    counted_at: Instant,
    /// Since when no broker has answered, and the latest cause.
    outage: Option<(Instant, Problem)>,
    attach_at: Instant,
    pause: Duration,
    /// What the broker has said of the restart that is under way.
    restart: Option<api::Incident>,
}

impl Link {
    pub fn new(office: Arc<Office>, device: GpuUuid) -> Self {
        let now = Instant::now();
        Self {
            office,
            device,
            connection: None,
            asked_at: now,
            counted_at: now,
            outage: None,
            attach_at: now,
            pause: SHORTEST_PAUSE,
            restart: None,
        }
    }

    pub fn run(mut self) {
        while !self.office.roster().is_stopping {
            if let Err(error) = self.converse() {
                self.detach(&error);
                self.office.stirred.notify_all();
            }
            let patience = if self.is_needed() { Some(self.mind_the_door()) } else { self.rest() };
            let wake = &self.office.lines[&self.device].wake;
            let connection = self.connection.iter().map(|(channel, _)| channel.as_fd());
            let files = connection.chain([wake.as_fd()]);
            let mut files =
                Vec::from_iter(files.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
            let _ = poll(&mut files, patience.and_then(|it| Timespec::try_from(it).ok()).as_ref());
            let _ = rustix::io::read(wake, &mut [0; 8]);
        }
    }

    fn is_needed(&self) -> bool {
        self.office.roster().needs(self.device)
    }

    /// Hangs up, so that the broker gives the GPU back. There is then no time to wake at.
    fn rest(&mut self) -> Option<Duration> {
        (self.connection, self.outage, self.restart) = (None, None, None);
        (self.attach_at, self.pause) = (Instant::now(), SHORTEST_PAUSE);
        let mut roster = self.office.roster();
        roster.note_detached(self.device);
        roster.set_service(self.device, Service::Awaited);
        None
    }

    fn converse(&mut self) -> io::Result<()> {
        while let Some(answer) = self.receive()? {
            self.hear(answer)?;
            self.office.stirred.notify_all();
        }
        let now = Instant::now();
        if self.connection.is_none() && now >= self.attach_at && self.is_needed() {
            self.attach(now)?;
        }
        let Some((channel, _)) = &self.connection else { return Ok(()) };
        let mut roster = self.office.roster();
        let is_count_due = now >= self.counted_at + count_period(&roster);
        roster.desk(self.device).wants_count |= is_count_due;
        let Some(order) = roster.next_order(now, self.device) else { return Ok(()) };
        let sandbox = subject(&order).and_then(|name| roster.sandboxes.get_mut(name));
        let (door, end) = match (&order, sandbox) {
            (Order::Serve { .. } | Order::Spread { .. }, Some(sandbox)) => {
                (Some(Arc::clone(&sandbox.doorstep)), None)
            }
            (Order::Receive { .. }, Some(sandbox)) => {
                let (near, far) = Channel::pair()?;
                sandbox.keep_near_end(near);
                (None, Some(far))
            }
            (Order::Send { .. }, Some(sandbox)) => (None, sandbox.give_near_end()),
            _ => (None, None),
        };
        drop(roster);
        self.asked_at = now;
        if order == Order::Count {
            self.counted_at = now;
        }
        let file = door.as_deref().map(AsFd::as_fd).or(end.as_ref().map(AsFd::as_fd));
        unless_ended(api::send(channel, &order, file))
    }

    fn attach(&mut self, now: Instant) -> io::Result<()> {
        let channel = Channel::connect(&self.office.broker_directory())?;
        let peers = self.office.sound_gpus().into_iter().filter(|&gpu| gpu != self.device);
        let attach = Attach::to(self.device, peers.collect());
        unless_ended(api::send(&channel, &attach, None))?;
        let supervisor = channel.peer_pid();
        self.office.roster().desk(self.device).supervisor = supervisor;
        self.connection = Some((channel, now));
        Ok(())
    }

    fn receive(&self) -> io::Result<Option<Answer>> {
        let Some((channel, _)) = &self.connection else { return Ok(None) };
        let receive = || api::receive(channel, Duration::ZERO);
        // A broker that ends with an order unread is reported as ended before its last words.
        match receive().or_else(|error| if has_ended(&error) { receive() } else { Err(error) }) {
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
            received => received.map(|(answer, _)| Some(answer)),
        }
    }

    fn hear(&mut self, answer: Answer) -> io::Result<()> {
        if let Answer::Incident(incident) = answer {
            match incident.kind {
                IncidentKind::Restart => self.restart = Some(incident),
                IncidentKind::Violation | IncidentKind::Timeout => self.tell(incident, Vec::new()),
            }
            return Ok(());
        }
        if let Answer::Counts(counts) = &answer {
            self.find_strays(counts);
        }
        let (device, mut roster) = (self.device, self.office.roster());
        roster.desk(device).is_prompt = self.asked_at.elapsed() < PROMPT;
        if !roster.hear(Instant::now(), device, answer).map_err(io::Error::other)? {
            return Ok(());
        }
        let was_down = matches!(roster.set_service(device, Service::Up), Service::Down(_));
        drop(roster);
        self.outage = None;
        if was_down {
            tracing::info!("the broker serves {} again", named(device));
        }
        Ok(())
    }

    /// Those that were released while the broker could not be reached.
    fn find_strays(&self, counts: &[api::Count]) {
        for api::Count { name, .. } in counts {
            let is_known = self.office.roster().sandboxes.contains_key(name);
            if !is_known && !store::holds(&self.office.state_dir, name) {
                self.office.roster().desk(self.device).strays.insert(name.clone());
            }
        }
    }

    fn detach(&mut self, error: &io::Error) {
        let (now, connection) = (Instant::now(), self.connection.take());
        let is_absent = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
        if is_absent || has_ended(error) {
            let failed = self.office.roster().note_gone(now, self.device);
            self.report_restart(failed);
        } else {
            self.office.roster().note_detached(self.device);
        }
        if connection.is_some_and(|(_, opened)| now > opened + LONGEST_PAUSE) {
            self.pause = SHORTEST_PAUSE;
        }
        // Looking for a broker costs nothing, whereas each attachment may start a process.
        self.attach_at = now + self.pause.min(if is_absent { TICK } else { LONGEST_PAUSE });
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        if is_absent && self.is_needed() {
            self.office.roster().forget_refusals(self.device);
            self.office.start_broker.get().inspect(|start| start());
        }
        let cause = if is_absent {
            format!("none listens in {}", self.office.broker_directory().display())
        } else if has_ended(error) {
            "its process ends before it answers".into()
        } else {
            error.to_string()
        };
        let why = format!(
            "no broker serves {}: {cause}; check that it runs, and read its log",
            named(self.device)
        );
        let since = self.outage.take().map_or(now, |(since, _)| since);
        self.outage = Some((since, problem("BrokerAbsent", why)));
    }

    fn report_restart(&mut self, mut failed: Vec<String>) {
        let unexplained = || api::Incident {
            kind: IncidentKind::Restart,
            sandbox: None,
            message: "the broker's process for it ended without a word; read its log".into(),
        };
        if let Some(restart) = self.restart.take().or((!failed.is_empty()).then(unexplained)) {
            failed.retain(|name| Some(name) != restart.sandbox.as_ref());
            self.tell(restart, failed);
        }
    }

    /// It is dropped if too many are waiting to be told. The totals still count it.
    fn tell(
        &self,
        api::Incident { kind, sandbox, message }: api::Incident,
        bystanders: Vec<String>,
    ) {
        let incident = Incident { gpu: self.device, kind, sandbox, bystanders, message };
        let _ = self.office.incidents.try_send(incident);
    }

    /// Tells the processes that nobody serves why that is. Returns how soon more is due.
    fn mind_the_door(&self) -> Duration {
        let (now, device, mut roster) = (Instant::now(), self.device, self.office.roster());
        let is_waiting = roster.desk(device).asked.is_some();
        let trouble = match (&self.connection, &self.outage) {
            (Some(_), _) if is_waiting && now >= self.asked_at + SILENCE => {
                let why = format!(
                    "the broker does not answer for {}; read its log, and restart it",
                    named(device)
                );
                Some(problem("BrokerSilent", why))
            }
            (None, Some((since, why))) if now >= *since + ABSENCE => Some(why.clone()),
            _ => None,
        };
        let mut news = None;
        if let Some(why) = trouble {
            let before = roster.set_service(device, Service::Down(why.clone()));
            news = (before != Service::Down(why.clone())).then_some(why.message);
        }
        let (unattended, count_period) = (roster.unattended(device), count_period(&roster));
        drop(roster);
        news.inspect(|news| tracing::warn!("{news}"));
        unattended.iter().for_each(|(doorstep, line)| doorstep.turn_away(line));
        let due = match self.connection {
            None => self.attach_at.min(now + TICK),
            Some(_) if is_waiting || !unattended.is_empty() => now + TICK,
            Some(_) => self.counted_at + count_period,
        };
        due.saturating_duration_since(now)
    }
}

fn count_period(roster: &Roster) -> Duration {
    if roster.has_elastic() { LENDING_COUNT_PERIOD } else { COUNT_PERIOD }
}

fn has_ended(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

/// The end of a connection is left for the next read, which first gets what the broker had said.
fn unless_ended(sent: io::Result<()>) -> io::Result<()> {
    sent.or_else(|error| if has_ended(&error) { Ok(()) } else { Err(error) })
}

fn problem(reason: &str, message: String) -> Problem {
    Problem { reason: reason.into(), message }
}
