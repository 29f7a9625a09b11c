//! A broker that a test plays, order by order.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use gpushare_broker_api::{self as api, Answer, Attach, Count, Order};
use gpushare_protocol::{Channel, Listener};
use gpushare_units::{GpuUuid, Grant};

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub struct Broker(Listener);

/// One GPU's connection.
pub struct Worker {
    pub gpu: GpuUuid,
    channel: Channel,
    /// The answer to each `Count` that comes before another order.
    pub counts: Vec<Count>,
}

impl Broker {
    pub fn listen(state_dir: &Path) -> Self {
        let folder = state_dir.join(api::DIRECTORY);
        std::fs::create_dir_all(&folder).unwrap();
        Self(Listener::bind(&folder).unwrap())
    }

    pub fn accept(&self) -> Worker {
        let channel = eventually("the daemon attaches", || self.0.accept().ok());
        let (Attach { version, gpu, .. }, _) = api::receive(&channel, PATIENCE).unwrap();
        assert_eq!(version, 1);
        Worker { gpu, channel, counts: Vec::new() }
    }
}

impl Worker {
    pub fn say(&self, answer: Answer) {
        api::send(&self.channel, &answer, None).unwrap();
    }

    /// The next order but `Count`, unanswered. Nothing if the daemon hangs up.
    pub fn order(&self) -> Option<(Order, Option<OwnedFd>)> {
        let began = Instant::now();
        loop {
            assert!(began.elapsed() < PATIENCE, "the daemon only counts");
            match api::receive(&self.channel, PATIENCE).ok()? {
                (Order::Count, _) => drop(api::send(&self.channel, &self.count(), None)),
                order => return Some(order),
            }
        }
    }

    fn count(&self) -> Answer {
        Answer::Counts(self.counts.clone())
    }

    /// Accepts the next order, which must be to serve this.
    #[track_caller]
    pub fn serve(&self, name: &str, grant: &Grant) -> Listener {
        let (order, listener) = self.order().unwrap();
        assert_eq!(order, Order::Serve { name: name.into(), grant: grant.clone() });
        self.say(Answer::Served);
        listener.unwrap().into()
    }

    /// Answers each `Count` with `count`, until the daemon shows that it has heard.
    #[track_caller]
    pub fn count_until(&mut self, count: Count, mut is_heard: impl FnMut() -> bool) {
        self.counts = vec![count];
        eventually("the count is heard", || {
            if let Ok((order, _)) = api::receive::<Order>(&self.channel, Duration::ZERO) {
                assert_eq!(order, Order::Count);
                self.say(self.count());
            }
            is_heard().then_some(())
        });
    }
}
