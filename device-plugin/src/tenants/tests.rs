//! The real daemon and real files, fed with pods as a watch would deliver them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpushare_api::GpuShareSpec;
use gpushare_api::moving::{Cause, Move};
use gpushare_api::pod::{Granted, Request, grant_annotation, granted_annotation};
use gpushare_node::Devices;
use gpushare_protocol::{Channel, Ledger, Page, Purpose, Reply};
use gpushare_units::{Bytes, Compute, GpuUuid, Grant};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::cdi::Spec;
use crate::driver::fake::FakeNode;
use crate::injection::tests::injection;
use crate::moves::Moves;
use crate::pods::Index;
use crate::shrinks::Shrinks;

struct Plugin {
    tenants: Arc<Tenants>,
    index: Index,
    dir: TempDir,
}

impl Plugin {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        gpushare_sim::create(dir.path(), &"h100:2".parse().unwrap()).unwrap();
        let nvml = gpushare_testkit::built(&["gpushare-sim-nvml"]).join("libgpushare_sim_nvml.so");
        fs::copy(nvml, dir.path().join("nvml.so")).unwrap();
        let mut plugin = Self::start(dir);
        plugin.list([]);
        plugin
    }

    fn start(dir: TempDir) -> Self {
        let devices = Devices::open(&dir.path().join("nvml.so")).unwrap();
        let node = Node::start(&dir.path().join("state"), devices).unwrap();
        let injection = injection(&FakeNode::ubuntu());
        let specs = SpecDir::open(&dir.path().join("cdi")).unwrap();
        let (index, pods) = Index::new();
        Self { tenants: Arc::new(Tenants::new(node, injection, specs, pods)), index, dir }
    }

    fn restart(self) -> Self {
        drop(self.tenants);
        Self::start(self.dir)
    }

    fn list(&mut self, pods: impl IntoIterator<Item = Pod>) {
        self.index.apply(Event::Init);
        pods.into_iter().for_each(|pod| self.index.apply(Event::InitApply(pod)));
        self.index.apply(Event::InitDone);
    }

    fn grant(&self, gpu: usize, gib: u64) -> Grant {
        let gpus = vec![self.tenants.node.gpus()[gpu].uuid];
        Grant {
            gpus,
            memory: Bytes::gib(gib),
            compute: Compute::BEST_EFFORT,
            bounds: Default::default(),
            sandbox: None,
        }
    }

    fn pre_start(&self, uid: &str) -> impl Future<Output = Result<()>> + use<> {
        let names = ["init", "app"].map(|name| format!("gpushare.dev/share={uid}-{name}"));
        let names = names.iter().flat_map(|name| Name::from_qualified(name)).collect();
        Arc::clone(&self.tenants).prepare(Allocation { pod_uid: uid.into(), names })
    }

    async fn run(&mut self, pod: &Pod) -> Result<(), String> {
        self.index.apply(Event::Apply(pod.clone()));
        let started = self.pre_start(pod.metadata.uid.as_ref().unwrap()).await;
        started.map_err(|error| format!("{error:#}"))
    }

    fn spec(&self, uid: &str) -> Spec {
        let path = self.dir.path().join(format!("cdi/gpushare-pod-{uid}.json"));
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }

    fn dir_of(&self, uid: &str) -> PathBuf {
        self.spec(uid).container_edits.mounts[0].host_path.clone()
    }

    /// A process of the pod, which lives until the result is dropped.
    fn process_of(&self, uid: &str) -> Channel {
        let channel = Channel::connect(&self.dir_of(uid)).unwrap();
        while !self.tenants.node.is_in_use(uid) {
            std::thread::yield_now();
        }
        channel
    }

    /// Likewise, as its shim would count its memory.
    fn ledger_of(&self, uid: &str) -> Ledger {
        let channel = self.process_of(uid);
        let hello = gpushare_protocol::Request::Hello { version: 1, purpose: Purpose::Join };
        channel.send(&hello, None).unwrap();
        let (_, page) = channel.receive::<Reply>(Duration::from_secs(60)).unwrap();
        Ledger::join(Arc::new(Page::map(page.unwrap()).unwrap())).unwrap()
    }

    /// Rewrites the grant of a pod that was charged for a whole GPU.
    fn regrant(&mut self, uid: &str, granted: impl Into<Granted>) {
        let whole = Grant { compute: "100".parse().unwrap(), ..self.grant(0, 79) };
        let mut pod = pod(uid, &whole);
        pod.metadata.annotations = Some([granted_annotation(&granted.into())].into());
        self.index.apply(Event::Apply(pod));
    }

    /// After a sweep, in GiB.
    fn quotas<const N: usize>(&self, uids: [&str; N]) -> [u64; N] {
        drop(self.tenants.sweep());
        uids.map(|uid| self.tenants.node.grant(uid).unwrap().memory.0 >> 30)
    }

    /// The revision at which a pod has shrunk, after enough looks to be sure.
    fn shrunk(&self, shrinks: &mut Shrinks, uid: &str) -> Option<u64> {
        let pods = self.tenants.pods.borrow().clone().unwrap();
        for _ in 0..3 {
            shrinks.look(&pods, &self.tenants);
        }
        shrinks.done_at_revision(uid)
    }

    /// After a sweep, the pods that the daemon holds, which must be those that have a spec.
    fn held(&self) -> Vec<String> {
        drop(self.tenants.sweep());
        let held = BTreeSet::from_iter(self.tenants.node.tenants());
        assert_eq!(BTreeSet::from_iter(self.tenants.specs.pod_uids().unwrap()), held);
        Vec::from_iter(held)
    }
}

fn pod(uid: &str, grant: &Grant) -> Pod {
    let (name, value) = grant_annotation(grant);
    let limits = Request::from(grant).resources().quantities();
    serde_json::from_value(json!({
        "metadata": {"namespace": "team", "name": uid, "uid": uid, "annotations": {name: value}},
        "spec": {"containers": [{"name": "app", "resources": {"limits": limits}}]},
    }))
    .unwrap()
}

fn in_phase(mut pod: Pod, phase: &str) -> Pod {
    pod.status.get_or_insert_default().phase = Some(phase.into());
    pod
}

#[tokio::test]
async fn all_of_a_pods_containers_get_one_directory_and_the_granted_gpu() {
    let mut plugin = Plugin::new();
    plugin.run(&pod("a", &plugin.grant(1, 4))).await.unwrap();

    let spec = plugin.spec("a");
    assert_eq!(Vec::from_iter(spec.devices.iter().map(|d| &d.name)), ["a-init", "a-app"]);
    assert_eq!(spec.devices[1].container_edits.env, ["NVIDIA_VISIBLE_DEVICES=void"]);
    let has = |path| spec.container_edits.device_nodes.iter().any(|d| d.path == Path::new(path));
    assert!(has("/dev/nvidia1") && !has("/dev/nvidia0"));
    assert!(plugin.dir_of("a").join("socket").exists());
}

#[tokio::test]
async fn a_start_waits_for_a_watch_that_is_behind_the_kubelet() {
    let mut plugin = Plugin::new();
    let mut started = Box::pin(plugin.pre_start("a"));
    assert!(futures::poll!(&mut started).is_pending());
    plugin.index.apply(Event::Apply(pod("a", &plugin.grant(0, 4))));
    started.await.unwrap();
    assert_eq!(plugin.held(), ["a"]);
}

#[tokio::test]
async fn a_pod_that_the_api_server_does_not_show_is_refused() {
    let mut plugin = Plugin::new();
    Arc::get_mut(&mut plugin.tenants).unwrap().watch_lag = Duration::ZERO;
    let error = plugin.pre_start("ghost").await.unwrap_err().to_string();
    assert!(error.contains("no live pod with a share and the UID ghost"), "{error}");
}

#[tokio::test]
async fn a_grant_that_cannot_be_obeyed_is_refused_and_leaves_nothing() {
    let mut plugin = Plugin::new();
    let mut unplaced = pod("a", &plugin.grant(0, 4));
    unplaced.metadata.annotations = None;
    let mut inflated = pod("a", &plugin.grant(0, 4));
    inflated.metadata = pod("a", &plugin.grant(0, 5)).metadata;
    let elsewhere = Grant { gpus: vec![GpuUuid([7; 16])], ..plugin.grant(0, 4) };

    for (pod, message) in [
        (unplaced, "it has no gpushare.dev/grant annotation"),
        (inflated, "charged for 4294967296 gpushare.dev/memory but its grant needs 5368709120"),
        (pod("a", &elsewhere), "GPU-07070707-0707-0707-0707-070707070707"),
    ] {
        let error = plugin.run(&pod).await.unwrap_err();
        assert!(
            error.starts_with("pod team/a gets no GPU: ") && error.contains(message),
            "{error}"
        );
        assert!(plugin.held().is_empty());
    }
}

#[tokio::test]
async fn a_pod_starts_in_the_room_of_one_that_has_just_ended_in_any_way() {
    let mut plugin = Plugin::new();
    let endings: [fn(Pod) -> Event<Pod>; 3] = [
        |pod| Event::Apply(in_phase(pod, "Succeeded")),
        |pod| Event::Apply(in_phase(pod, "Failed")),
        Event::Delete,
    ];
    let mut running = pod("first", &plugin.grant(0, 60));
    plugin.run(&running).await.unwrap();

    for (uid, end) in ["a", "b", "c"].into_iter().zip(endings) {
        let left = plugin.dir_of(running.metadata.uid.as_ref().unwrap());
        let next = pod(uid, &plugin.grant(0, 60));
        assert!(plugin.run(&next).await.unwrap_err().contains("60Gi"));

        plugin.index.apply(end(running));
        plugin.run(&next).await.unwrap();
        assert!(!left.exists());
        assert_eq!(plugin.held(), [uid]);
        running = next;
    }
}

#[tokio::test]
async fn a_pod_deleted_with_no_grace_keeps_its_room_until_its_processes_have_ended() {
    let mut plugin = Plugin::new();
    let [old, new] = ["old", "new"].map(|uid| pod(uid, &plugin.grant(0, 60)));
    plugin.run(&old).await.unwrap();
    let process = plugin.process_of("old");
    plugin.index.apply(Event::Delete(old));
    plugin.index.apply(Event::Apply(new));

    let mut started = Box::pin(plugin.pre_start("new"));
    let early = timeout(Duration::from_millis(300), &mut started).await;
    assert!(early.is_err(), "it started in memory that is still held: {early:?}");
    drop(process);
    started.await.unwrap();
    assert_eq!(plugin.held(), ["new"]);
}

#[tokio::test]
async fn a_process_that_outlives_its_pod_cannot_keep_the_room() {
    let mut plugin = Plugin::new();
    Arc::get_mut(&mut plugin.tenants).unwrap().last_exit = Duration::ZERO;
    let old = pod("old", &plugin.grant(0, 60));
    plugin.run(&old).await.unwrap();
    let _process = plugin.process_of("old");
    plugin.index.apply(Event::Delete(old));
    assert!(plugin.held().is_empty());
}

#[tokio::test]
async fn restarts_keep_the_files_that_running_containers_have_mounted() {
    let mut plugin = Plugin::new();
    let pod = pod("a", &plugin.grant(0, 4));
    plugin.run(&pod).await.unwrap();
    let dir = plugin.dir_of("a");
    let mounted = ["", "lib/libcuda.so.1", "driver/libcuda.so.1", "ld.so.preload"];
    let held_open = mounted.map(|path| fs::File::open(dir.join(path)).unwrap());

    plugin.run(&pod).await.unwrap();
    let mut plugin = plugin.restart();
    plugin.list([pod.clone()]);
    plugin.run(&pod).await.unwrap();
    for (path, file) in mounted.iter().zip(held_open) {
        let now = fs::metadata(dir.join(path)).unwrap();
        assert_eq!(now.ino(), file.metadata().unwrap().ino(), "{path}");
    }
}

#[tokio::test]
async fn pods_that_ended_while_the_plugin_was_away_go_only_once_the_list_is_whole() {
    let mut plugin = Plugin::new();
    let [stays, ends] = ["stays", "ends"].map(|uid| pod(uid, &plugin.grant(0, 4)));
    plugin.run(&stays).await.unwrap();
    plugin.run(&ends).await.unwrap();

    let mut plugin = plugin.restart();
    assert_eq!(plugin.held(), ["ends", "stays"]);
    plugin.index.apply(Event::Init);
    assert_eq!(plugin.held(), ["ends", "stays"]);
    plugin.list([stays]);
    assert_eq!(plugin.held(), ["stays"]);
    plugin.index.apply(Event::Init);
    assert_eq!(plugin.held(), ["stays"]);
}

#[tokio::test]
async fn a_spec_whose_tenant_was_lost_is_reclaimed_too() {
    let plugin = Plugin::new();
    plugin.tenants.specs.write("gone", &[Name::unused().unwrap()], Default::default()).unwrap();
    assert!(plugin.held().is_empty());
}

#[tokio::test]
async fn a_changed_grant_reaches_a_running_process_unasked() {
    let mut plugin = Plugin::new();
    tokio::spawn(Arc::clone(&plugin.tenants).follow_pods());
    plugin.run(&pod("a", &plugin.grant(0, 4))).await.unwrap();
    let process = plugin.ledger_of("a");
    plugin.regrant("a", plugin.grant(0, 9));
    let grown = async {
        while process.quota() != Bytes::gib(9) {
            tokio::time::sleep(EXIT_POLL).await;
        }
    };
    timeout(Duration::from_secs(60), grown).await.unwrap();
}

#[tokio::test]
async fn one_sweep_shrinks_before_it_grows_and_waits_for_no_ended_pod() {
    let mut plugin = Plugin::new();
    Arc::get_mut(&mut plugin.tenants).unwrap().last_exit = Duration::from_secs(3600);
    for (uid, gib) in [("a", 10), ("b", 60), ("ended", 4)] {
        plugin.run(&pod(uid, &plugin.grant(0, gib))).await.unwrap();
    }
    let _process = plugin.process_of("ended");
    plugin.index.apply(Event::Delete(pod("ended", &plugin.grant(0, 4))));
    plugin.regrant("a", plugin.grant(0, 60));
    plugin.regrant("b", plugin.grant(0, 10));
    assert_eq!(plugin.quotas(["a", "b", "ended"]), [60, 10, 4]);
}

#[tokio::test]
async fn a_refused_grant_leaves_the_old_one_for_restarts_too_and_is_tried_again() {
    let mut plugin = Plugin::new();
    let [a, b] = [("a", 10), ("b", 60)].map(|(uid, gib)| pod(uid, &plugin.grant(0, gib)));
    plugin.run(&a).await.unwrap();
    plugin.run(&b).await.unwrap();

    let mut uncharged = a.clone();
    uncharged.metadata = pod("a", &plugin.grant(0, 11)).metadata;
    plugin.index.apply(Event::Apply(uncharged));
    assert_eq!(plugin.quotas(["a"]), [10]);
    assert!(plugin.tenants.lock().failed["a"].contains("was charged for"));

    plugin.regrant("a", plugin.grant(0, 30));
    plugin.pre_start("a").await.unwrap();
    assert_eq!(plugin.quotas(["a"]), [10]);
    assert!(plugin.tenants.lock().failed["a"].contains("30Gi was asked"));

    plugin.index.apply(Event::Delete(b));
    assert_eq!(plugin.quotas(["a"]), [30]);
    assert!(plugin.tenants.lock().failed.is_empty());
}

#[tokio::test]
async fn a_shrink_is_reported_once_it_is_in_force_and_kept_to_and_only_for_its_revision() {
    let (mut plugin, shrinks) = (Plugin::new(), &mut Shrinks::default());
    let shrinking = |grant, revision| Granted {
        grant,
        revision,
        shrinking_from: Some(Bytes::gib(8)),
        moving: None,
    };
    plugin.run(&pod("a", &plugin.grant(1, 8))).await.unwrap();
    let mut process = plugin.ledger_of("a");

    plugin.regrant("a", shrinking(plugin.grant(1, 4), 1));
    assert_eq!(plugin.shrunk(shrinks, "a"), None, "the old quota is still in force");
    assert!(process.try_add(0, 6 << 30));
    assert_eq!(plugin.quotas(["a"]), [4]);
    assert_eq!(plugin.shrunk(shrinks, "a"), None, "an allocation is under way");
    process.set(0, 4 << 30);
    assert_eq!(plugin.shrunk(shrinks, "a"), Some(1));

    plugin.regrant("a", shrinking(plugin.grant(1, 2), 2));
    assert_eq!(plugin.quotas(["a"]), [2]);
    assert_eq!(plugin.shrunk(shrinks, "a"), None);
    drop(process);
    assert_eq!(plugin.shrunk(shrinks, "a"), Some(2));

    plugin.regrant("a", Granted { revision: 3, ..plugin.grant(1, 2).into() });
    assert_eq!(plugin.shrunk(shrinks, "a"), None);
}

#[tokio::test]
async fn a_pod_that_has_not_started_has_shrunk_and_starts_with_the_new_quota() {
    let mut plugin = Plugin::new();
    let (grant, shrinking_from) = (plugin.grant(0, 4), Some(Bytes::gib(8)));
    plugin.regrant("a", Granted { grant, revision: 1, shrinking_from, moving: None });
    assert_eq!(plugin.shrunk(&mut Shrinks::default(), "a"), Some(1));
    plugin.pre_start("a").await.unwrap();
    assert_eq!(plugin.ledger_of("a").quota(), Bytes::gib(4));
}

#[tokio::test]
async fn the_plugin_is_not_alive_while_a_change_is_stuck() {
    let (plugin, socket) = (Plugin::new(), format!("test-{}-alive", std::process::id()));
    crate::liveness::serve(&socket, Arc::new(Arc::clone(&plugin.tenants).into())).unwrap();
    let probes = move || {
        let stuck = plugin.tenants.lock();
        let error = crate::readiness::probe(&socket).unwrap_err();
        assert_eq!(error.to_string(), "the plugin does not answer");
        drop(stuck);
        crate::readiness::probe(&socket).unwrap();
    };
    spawn_blocking(probes).await.unwrap();
}

#[tokio::test]
async fn a_sandboxs_spec_has_no_device_and_goes_with_its_pod() {
    let mut plugin = Plugin::new();
    let spec = GpuShareSpec { isolation: "Sandbox".into(), ..GpuShareSpec::of("1Gi") };
    let sandbox = pod("s", &spec.request().unwrap().granted_on(plugin.grant(0, 1).gpus));
    plugin.run(&sandbox).await.unwrap();
    assert_eq!(plugin.spec("s").container_edits.device_nodes, []);

    // It fits only once the broker's memory is free too.
    plugin.index.apply(Event::Delete(sandbox));
    plugin.run(&pod("p", &plugin.grant(0, 79))).await.unwrap();
    assert_ne!(plugin.spec("p").container_edits.device_nodes, []);
    assert_eq!(plugin.held(), ["p"]);
}

impl Plugin {
    /// A sandbox on GPU 0, whose grant orders a move.
    fn moving(&self, to: GpuUuid, revision: u64) -> Granted {
        let spec = GpuShareSpec { isolation: "Sandbox".into(), ..GpuShareSpec::of("1Gi") };
        let grant = spec.request().unwrap().granted_on(self.grant(0, 1).gpus);
        let moving = Some(Move { from: grant.gpus[0], to, cause: Cause::Asked });
        Granted { revision, moving, ..grant.into() }
    }

    /// Whether the pod has arrived and why, by a new plugin's word.
    fn moved(&self, uid: &str) -> (bool, String) {
        let (mut moves, pods) = (Moves::default(), self.tenants.pods.borrow().clone().unwrap());
        assert!((0..5).any(|_| !moves.look(&pods, &self.tenants)));
        moves.report(uid).map(|report| (report.arrived, report.message)).unwrap()
    }
}

#[tokio::test]
async fn a_pod_that_is_moved_before_its_start_starts_on_the_target() {
    let mut plugin = Plugin::new();
    let target = plugin.grant(1, 1).gpus;
    plugin.regrant("s", plugin.moving(target[0], 1));
    assert!(plugin.moved("s").0);
    plugin.pre_start("s").await.unwrap();
    assert_eq!(
        (plugin.held(), plugin.tenants.node.grant("s").unwrap().gpus),
        (vec!["s".into()], target)
    );
    assert!(plugin.moved("s").0);
}

#[tokio::test]
async fn a_move_that_one_plugin_has_failed_is_not_tried_by_the_next_until_it_is_ordered_anew() {
    let mut plugin = Plugin::new();
    let order = plugin.moving(GpuUuid::CPU, 1);
    plugin.run(&pod("s", &order.grant)).await.unwrap();
    plugin.regrant("s", order.clone());
    let refusal = plugin.moved("s");
    assert!(!refusal.0 && refusal.1.contains("CPU"), "{refusal:?}");

    let mut plugin = plugin.restart();
    plugin.list([]);
    plugin.regrant("s", order.clone());
    assert_eq!(plugin.moved("s"), (false, "its node's plugin restarted meanwhile".into()));
    plugin.regrant("s", Granted { revision: 3, ..order });
    assert_eq!(plugin.moved("s"), refusal);
}
