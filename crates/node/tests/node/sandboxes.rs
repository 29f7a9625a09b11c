//! What the daemon grants to sandboxes, and how it fares with a broker that is well, or is not.

use std::path::Path;
use std::sync::mpsc;

use gpushare_broker_api::{self as api, Answer, Count, MOST_SANDBOXES, Order};
use gpushare_channel::Client;
use gpushare_node::{Error, Incident, IncidentKind, Node};
use gpushare_protocol::Channel;
use gpushare_units::{Bounds, Bytes, Grant, Sandbox};
use gpushare_usage::{Owner, Tenant};

use crate::broker::{Broker, PATIENCE, Worker, eventually};
use crate::{grant, start};

fn sandbox(node: &Node, memory: Bytes) -> Grant {
    let sandbox =
        Sandbox { kernel_timeout: Default::default(), ceiling: Bytes::gib(80), multi_gpu: None };
    Grant { bounds: Bounds::Check, sandbox: Some(sandbox), ..grant(node, &[0], memory, "0") }
}

/// With the sandbox "a" of 1 GiB, which the broker has accepted.
fn served(state_dir: &Path) -> (Node, Broker, Worker, Grant) {
    let (node, broker) = (start(state_dir).unwrap(), Broker::listen(state_dir));
    let grant = sandbox(&node, Bytes::gib(1));
    node.admit("a", &grant).unwrap();
    let worker = broker.accept();
    worker.serve("a", &grant);
    (node, broker, worker, grant)
}

fn count(run: u64, launches: u64) -> Count {
    Count { name: "a".into(), run, launches, timeouts: launches, ..Count::default() }
}

fn reported(node: &Node) -> Tenant {
    node.introduce("a", Owner::default);
    node.report().unwrap().tenants.remove(0)
}

fn has_launched(node: &Node, launches: u64) -> bool {
    reported(node).launches.unwrap().fenced == launches
}

fn service(node: &Node) -> gpushare_usage::Broker {
    node.report().unwrap().gpus.remove(0).broker.unwrap()
}

/// What a process of "a" is told.
fn refusal(state_dir: &Path) -> String {
    let socket = Channel::connect(&state_dir.join("tenants/a/share")).unwrap();
    Client::observe(&socket, PATIENCE).unwrap_err().to_string()
}

fn release(node: &Node, name: &str) {
    eventually("the sandbox is released", || node.release(name).ok());
}

#[test]
fn a_sandbox_that_could_not_run_is_refused_and_none_changes_its_kind() {
    let state = tempfile::tempdir().unwrap();
    let node = start(state.path()).unwrap();
    let (good, process) = (sandbox(&node, Bytes::gib(1)), grant(&node, &[0], Bytes::gib(1), "0"));
    let admit = |name, grant| node.admit(name, &grant).unwrap_err();
    let gpus = Vec::from_iter(node.gpus().iter().map(|gpu| gpu.uuid));
    assert!(matches!(admit("a", Grant { gpus, ..good.clone() }), Error::SandboxGpus(2)));
    let unfenced = Grant { bounds: Bounds::None, ..good.clone() };
    assert!(matches!(admit("a", unfenced), Error::SandboxBounds));
    assert!(matches!(admit("a", sandbox(&node, Bytes::mib(31))), Error::SandboxTooSmall(_)));
    assert!(matches!(admit("a", sandbox(&node, Bytes::gib(81))), Error::OverCeiling { .. }));
    assert_eq!(node.tenants(), [""; 0]);

    node.admit("a", &good).unwrap();
    node.admit("b", &process).unwrap();
    assert!(matches!(admit("a", process), Error::IsolationChanged(_)));
    assert!(matches!(admit("b", good), Error::IsolationChanged(_)));
}

#[test]
fn the_broker_has_memory_of_its_own_for_as_long_as_a_gpu_has_a_sandbox() {
    let state = tempfile::tempdir().unwrap();
    let node = start(state.path()).unwrap();
    let whole = node.gpus()[0].allocatable;
    let taken = || whole.saturating_sub(node.room(&node.gpus()[0]).memory);
    let most = whole.saturating_sub(Sandbox::BROKER_MEMORY);
    let too_much = node.admit("a", &sandbox(&node, Bytes(most.0 + 1)));
    assert!(matches!(too_much, Err(Error::NoMemoryForBroker { .. })), "{too_much:?}");
    node.admit("a", &sandbox(&node, most)).unwrap();
    for name in ["a", "b"] {
        node.admit(name, &sandbox(&node, Bytes::gib(1))).unwrap();
    }
    assert_eq!([taken(), node.report().unwrap().gpus[0].granted.memory], [Bytes::gib(4); 2]);
    release(&node, "a");
    assert_eq!(taken(), Bytes::gib(3));
    release(&node, "b");
    assert_eq!(taken(), Bytes::ZERO);
}

#[test]
fn a_gpu_takes_only_so_many_sandboxes() {
    let state = tempfile::tempdir().unwrap();
    let node = start(state.path()).unwrap();
    let admit =
        |number: usize, mib| node.admit(&number.to_string(), &sandbox(&node, Bytes::mib(mib)));
    (0..MOST_SANDBOXES).for_each(|number| drop(admit(number, 32).unwrap()));
    assert!(matches!(admit(MOST_SANDBOXES, 32), Err(Error::TooManySandboxes(_))));
    admit(0, 64).unwrap();
}

#[test]
fn a_grant_is_stored_in_the_first_format_that_holds_it_and_each_is_read_back() {
    let state = tempfile::tempdir().unwrap();
    let node = start(state.path()).unwrap();
    let sandboxed = sandbox(&node, Bytes::gib(1));
    let fenced = Grant { sandbox: None, ..sandboxed.clone() };
    let grants = [("1", grant(&node, &[0], Bytes::gib(1), "0")), ("2", fenced), ("3", sandboxed)];
    for (version, grant) in &grants {
        let file = node.admit(version, grant).unwrap().with_file_name("grant.json");
        let text = std::fs::read_to_string(file).unwrap();
        assert!(text.starts_with(&format!(r#"{{"version":{version},"#)), "{text}");
    }
    drop(node);
    let node = start(state.path()).unwrap();
    grants.into_iter().for_each(|(name, grant)| assert_eq!(node.grant(name), Some(grant)));
}

#[test]
fn the_broker_gets_the_socket_and_each_resize_and_a_shrink_is_done_when_it_says_so() {
    let state = tempfile::tempdir().unwrap();
    let (node, _broker, mut worker, grant) = served(state.path());
    assert_eq!(worker.gpu, grant.gpus[0]);
    let half = Bytes::mib(512);
    let is_within = || node.is_within("a", half, &Default::default());
    let holding = |launches, used| Count { quota: half, used, ..count(1, launches) };
    worker.count_until(holding(1, Bytes::ZERO), || has_launched(&node, 1));
    assert!(!is_within(), "its grant lets it take more");

    let smaller = Grant { memory: half, ..grant };
    let directory = node.admit("a", &smaller).unwrap();
    assert!(!is_within(), "the broker has not heard");
    let listener = worker.serve("a", &smaller);
    let _process = Channel::connect(&directory).unwrap();
    listener.accept().unwrap();
    worker.count_until(holding(2, Bytes::mib(513)), || has_launched(&node, 2));
    assert!(!is_within(), "it holds more");
    worker.count_until(holding(2, half), is_within);
}

#[test]
fn room_is_free_only_once_the_broker_has_answered_and_its_last_count_is_posted() {
    let state = tempfile::tempdir().unwrap();
    let (node, _broker, worker, grant) = served(state.path());
    reported(&node);
    assert!(matches!(node.release("a"), Err(Error::Leaving(_))));
    assert_eq!(worker.order().unwrap().0, Order::Release { name: "a".into() });
    assert!(matches!(node.release("a"), Err(Error::Leaving(_))));
    assert!(matches!(node.admit("a", &grant), Err(Error::Leaving(_))));
    assert_eq!(node.room(&node.gpus()[0]).sandboxes, 1);

    let gpu_time = std::time::Duration::from_secs(7);
    worker.say(Answer::Counts(vec![Count { gpu_time, ..count(1, 0) }]));
    release(&node, "a");
    assert_eq!(node.report().unwrap().accounts[0].used_seconds, 7.0);
    assert!(worker.order().is_none(), "the daemon keeps the broker on an empty GPU");
}

#[test]
fn after_a_restart_of_the_broker_sandboxes_are_served_again_and_their_totals_go_on() {
    let state = tempfile::tempdir().unwrap();
    let (node, broker, mut worker, grant) = served(state.path());
    let (tell, told) = mpsc::channel();
    node.watch_incidents(move |incident| drop(tell.send(incident))).unwrap();
    node.admit("b", &grant).unwrap();
    worker.serve("b", &grant);
    worker.count_until(count(1, 5), || has_launched(&node, 5));

    let (kind, message) = (IncidentKind::Restart, String::from("it hangs"));
    let said = api::Incident { kind, sandbox: Some("b".into()), message: message.clone() };
    worker.say(Answer::Incident(said));
    drop(worker);
    let (gpu, sandbox, bystanders) = (grant.gpus[0], Some("b".into()), vec!["a".into()]);
    assert_eq!(
        told.recv_timeout(PATIENCE),
        Ok(Incident { gpu, kind, sandbox, bystanders, message })
    );

    let mut worker = broker.accept();
    let _sockets = ["a", "b"].map(|name| worker.serve(name, &grant));
    worker.count_until(count(2, 8), || has_launched(&node, 13));
    let figures = reported(&node).sandbox.unwrap();
    assert_eq!((figures.timeouts, figures.restarts), (13, 1));
    assert_eq!(service(&node), gpushare_usage::Broker { up: true, problem: None, restarts: 1 });

    drop(worker);
    let crash = told.recv_timeout(PATIENCE).unwrap();
    assert_eq!((crash.kind, crash.sandbox, crash.bystanders.len()), (kind, None, 2));
}

#[test]
fn the_next_daemon_serves_its_sandboxes_counts_anew_and_releases_any_other() {
    let state = tempfile::tempdir().unwrap();
    let (node, broker, _worker, grant) = served(state.path());
    drop(node);
    // As a newer release may have left it.
    std::fs::create_dir(state.path().join("tenants/unreadable")).unwrap();
    let node = start(state.path()).unwrap();
    let mut worker = broker.accept();
    worker.serve("a", &grant);
    let others = ["unreadable", "unstored"].map(|name| Count { name: name.into(), ..count(1, 0) });
    worker.counts = [&[count(1, 5)], &others[..]].concat();
    assert_eq!(worker.order().unwrap().0, Order::Release { name: "unstored".into() });
    worker.say(Answer::Counts(Vec::new()));
    worker.count_until(count(1, 7), || has_launched(&node, 2));
}

#[test]
fn a_process_is_told_when_no_broker_listens_and_the_front_door_is_asked_for_one() {
    let state = tempfile::tempdir().unwrap();
    let node = start(state.path()).unwrap();
    let (ask, asked) = mpsc::channel();
    node.start_broker_by(move || ask.send(()).unwrap_or_default());
    let grant = sandbox(&node, Bytes::gib(1));
    node.admit("a", &grant).unwrap();
    asked.recv_timeout(PATIENCE).unwrap();
    let line = refusal(state.path());
    assert!(line.contains("no broker serves GPU-") && line.contains("none listens in"), "{line}");
    assert_eq!(service(&node).problem.unwrap().reason, "BrokerAbsent");

    let worker = Broker::listen(state.path()).accept();
    worker.serve("a", &grant);
    eventually("the broker is up", || service(&node).up.then_some(()));
    assert_eq!(service(&node).restarts, 0);
}

#[test]
fn a_process_is_told_why_the_broker_refuses_and_the_broker_is_asked_again() {
    let state = tempfile::tempdir().unwrap();
    let (node, broker) = (start(state.path()).unwrap(), Broker::listen(state.path()));
    let grant = sandbox(&node, Bytes::gib(1));
    node.admit("a", &grant).unwrap();
    let worker = broker.accept();
    worker.order().unwrap();
    worker.say(Answer::Refused("the driver does not load".into()));
    drop(worker);
    assert!(refusal(state.path()).ends_with(": the driver does not load"));
    assert_eq!(service(&node).problem.unwrap().reason, "BrokerRefuses");

    let worker = broker.accept();
    worker.serve("a", &grant);
    eventually("the broker is up", || service(&node).up.then_some(()));
}

#[test]
fn a_silent_broker_holds_up_nothing_but_its_sandboxes_room() {
    let state = tempfile::tempdir().unwrap();
    let (node, _broker, worker, _) = served(state.path());
    assert!(matches!(node.release("a"), Err(Error::Leaving(_))));
    worker.order().unwrap();
    node.admit("process", &grant(&node, &[0], Bytes::gib(1), "0")).unwrap();
    node.release("process").unwrap();
    let line = refusal(state.path());
    assert!(line.starts_with("the broker does not answer for GPU-"), "{line}");
    assert_eq!(service(&node).problem.unwrap().reason, "BrokerSilent");
    assert!(matches!(node.release("a"), Err(Error::Leaving(_))));
    drop(worker);
    release(&node, "a");
}
