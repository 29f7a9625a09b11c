//! The checks of a cluster's GPU nodes. Nodes with the same trouble share one finding.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpushare_api::names::{CORDON_ANNOTATION, DRAINED_CONDITION, ENABLED_LABEL, fault, warning};
use gpushare_api::{GpuNode, GpuNodeSpec};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::control_plane::{pods_of, why_unready};
use super::unanswered;
use crate::finding::{Finding, Level};
use crate::live::Cluster;
use crate::terminal::counted;

const OLDEST_DRIVER: u32 = 535;
const MOST_NAMED: usize = 3;

/// In order, each with what holds where it finds nothing.
const SUBJECTS: [(&str, &str); 8] = [
    ("Plugin", "it is ready"),
    ("Driver", "it answers"),
    ("CDI", "the container runtime supports it"),
    ("OtherPlugin", "no other plugin advertises the GPUs"),
    ("Health", "no GPU has a fault"),
    ("Broker", "it takes sandboxes"),
    ("Exports", "gpushare knows every call of the driver"),
    ("Exposure", "no runtime of NVIDIA's was found to give GPUs to pods with no share"),
];

struct Patient<'a> {
    node: &'a Node,
    plugin: Option<&'a Pod>,
    gpus: Option<&'a GpuNodeSpec>,
    /// Whether any node has a broker, as all should if the chart enables sandboxes.
    needs_broker: bool,
    broker: Option<&'a Pod>,
}

pub fn examine(cluster: &Cluster, name_all: bool) -> Vec<Finding> {
    look(cluster, name_all).unwrap_or_else(|error| vec![unanswered("Nodes", &error)])
}

fn look(cluster: &Cluster, name_all: bool) -> Result<Vec<Finding>> {
    let (client, system) = (&cluster.client, cluster.system_namespace()?);
    let enabled = ListParams::default().labels(&format!("{ENABLED_LABEL}=true"));
    let nodes = cluster.ask(Api::<Node>::all(client.clone()).list(&enabled))?.items;
    if nodes.is_empty() {
        let finding =
            Level::Failure.of("Nodes", "no node shares its GPUs").mend("label each GPU node:");
        return Ok(vec![finding.command(format!(
            "{} label node NODE {ENABLED_LABEL}=true",
            cluster.kubectl(system)
        ))]);
    }
    let plugins = pods_of(cluster, system, "device-plugin")?;
    let brokers = pods_of(cluster, system, "broker")?;
    let (needs_broker, plugins, brokers) =
        (!brokers.is_empty(), by_node(&plugins), by_node(&brokers));
    let listed =
        cluster.ask(Api::<GpuNode>::all(client.clone()).list(&ListParams::default()))?.items;
    let cordons = Vec::from_iter(listed.iter().filter_map(cordon));
    let listed = BTreeMap::from_iter(listed.iter().map(|it| (it.name_any(), &it.spec)));
    let patients = Vec::from_iter(nodes.iter().map(|node| {
        let name = node.name_any();
        let [plugin, broker] = [&plugins, &brokers].map(|pods| pods.get(&name).copied());
        Patient { node, plugin, gpus: listed.get(&name).copied(), needs_broker, broker }
    }));
    let mut findings = summarise(&patients, system, name_all);
    findings.extend(cordons);
    findings.extend(patients.iter().find(|it| it.is_serving()).map(|patient| {
        match cluster.ask_node(&patient.node.name_any()) {
            Ok(_) => {
                Level::Ok.of("Usage", format!("live figures come from {}", patient.node.name_any()))
            }
            Err(error) => Level::Warning
                .with_mend("Usage", &format!("top and explain get no figures: {error}")),
        }
    }));
    Ok(findings)
}

/// It is meant, and no fault, but is easily forgotten.
fn cordon(node: &GpuNode) -> Option<Finding> {
    let drained =
        node.status.as_ref()?.conditions.iter().find(|it| it.type_ == DRAINED_CONDITION)?;
    let name = node.name_any();
    let finding = Level::Warning.of("Cordon", format!("on {name}, {}", drained.message));
    Some(finding.mend(format!(
        "once it is not needed, remove the annotation {CORDON_ANNOTATION} from its GpuNode"
    )))
}

/// A DaemonSet's pod that waits to be scheduled names its node only in its affinity, and is left out.
fn by_node(pods: &[Pod]) -> BTreeMap<String, &Pod> {
    pods.iter().filter_map(|it| Some((it.spec.as_ref()?.node_name.clone()?, it))).collect()
}

fn image(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.containers.first()?.image.as_ref()
}

fn summarise(patients: &[Patient], system: &str, name_all: bool) -> Vec<Finding> {
    let mut troubles = BTreeMap::<_, Vec<String>>::new();
    for patient in patients {
        for trouble in patient.troubles(system) {
            troubles.entry(trouble).or_default().push(patient.node.name_any());
        }
    }
    let serving =
        Vec::from_iter(patients.iter().filter(|it| it.is_serving()).filter_map(|it| it.gpus));
    let versions = BTreeSet::from_iter(serving.iter().map(|it| &*it.driver_version));
    let mut findings = Vec::new();
    let has_sandboxes = patients.iter().any(|patient| patient.needs_broker);
    for (subject, well) in SUBJECTS.into_iter().filter(|&(it, _)| it != "Broker" || has_sandboxes) {
        let before = findings.len();
        for ((_, level, text), nodes) in troubles.iter().filter(|((of, ..), _)| *of == subject) {
            let named = if name_all { nodes.len() } else { nodes.len().min(MOST_NAMED) };
            let more = Some(nodes.len() - named)
                .filter(|&more| more > 0)
                .map(|it| format!(" and {it} more"));
            let nodes = nodes[..named].join(", ") + &more.unwrap_or_default();
            findings.push(level.with_mend(subject, &format!("on {nodes}, {text}")));
        }
        // Only a plugin that serves has looked.
        if findings.len() == before && !serving.is_empty() {
            let versions = Vec::from_iter(versions.iter().copied()).join(", ");
            let versions =
                if subject == "Driver" { format!(" ({versions})") } else { String::new() };
            findings.push(
                Level::Ok.of(
                    subject,
                    format!("on {}, {well}{versions}", counted(serving.len(), "node")),
                ),
            );
        }
    }
    findings
}

/// With its mend.
pub fn old_driver(version: &str) -> Option<String> {
    let is_old = version.split('.').next()?.parse::<u32>().ok()? < OLDEST_DRIVER;
    is_old.then(|| format!("driver {version} is too old; upgrade it to {OLDEST_DRIVER} or later"))
}

impl Patient<'_> {
    fn is_serving(&self) -> bool {
        self.plugin.is_some_and(|it| why_unready(it).is_none())
            && self.gpus.is_some_and(|it| !it.gpus.is_empty())
    }

    /// Each with its subject, and its mend after a semicolon.
    fn troubles(&self, system: &str) -> Vec<(&'static str, Level, String)> {
        let mut found = Vec::new();
        let log = format!("see the log and events of its pod in {system}");
        let lacks_driver = self.gpus.is_some_and(|it| it.gpus.is_empty());
        let mut fail = |subject, text| found.push((subject, Level::Failure, text));
        match self.plugin.map(why_unready) {
            None => {
                let needs = "x86-64 Linux, and devicePlugin.tolerations for the node's taints";
                fail("Plugin", format!("it has no pod; it needs {needs}"))
            }
            Some(_) if lacks_driver => {
                let mend = "install it, or set the chart's devicePlugin.driverRoot";
                fail("Driver", format!("none works; {mend}. For where the plugin looked, {log}"))
            }
            Some(Some(why)) => fail("Plugin", format!("it is not ready ({why}); {log}")),
            Some(None) if self.gpus.is_none() => {
                fail("Plugin", format!("it has published no GpuNode; {log}"))
            }
            Some(None) => {}
        }
        let Some(spec) = self.gpus.filter(|_| self.plugin.is_some()) else { return found };
        if self.needs_broker
            && self.is_serving()
            && spec.gpus.iter().all(|it| it.sandboxes.is_none())
        {
            let cause = match self.broker.map(why_unready) {
                None => "it has no pod".into(),
                Some(Some(why)) => format!("it is not ready ({why})"),
                Some(None) => "it does not answer the plugin".into(),
            };
            found.push((
                "Broker",
                Level::Failure,
                format!("{cause}, so no sandbox can run; {log}"),
            ));
        }
        if self.broker.is_some() && self.broker.map(image) != self.plugin.map(image) {
            let text = "it is not of the plugin's release; it is replaced once the node has no \
                        sandboxes, so cordon the node and let them end";
            found.push(("Broker", Level::Warning, text.into()));
        }
        if spec.simulated {
            found.push((
                "Driver",
                Level::Warning,
                "the GPUs are SIMULATED; for real ones, unset the chart's simulate".into(),
            ));
        }
        found.extend(old_driver(&spec.driver_version).map(|text| ("Driver", Level::Failure, text)));
        for (gpu, problem) in
            spec.gpus.iter().filter_map(|gpu| Some((gpu.index, gpu.fault.as_ref()?)))
        {
            let text = format!("GPU {gpu} takes no pods: {}", problem.message);
            found.push(match &*problem.reason {
                fault::OTHER_PLUGIN => ("OtherPlugin", Level::Failure, problem.message.clone()),
                fault::MIG_ENABLED => ("Health", Level::Warning, text),
                _ => ("Health", Level::Failure, text),
            });
        }
        if spec.warnings.is_none() && !lacks_driver {
            let text = "its plugin has not looked; upgrade the CRDs, and then the chart";
            found.extend(
                ["CDI", "Exports", "Exposure"]
                    .map(|subject| (subject, Level::Unknown, text.into())),
            );
        }
        for problem in spec.warnings.iter().flatten() {
            let (subject, level) = match &*problem.reason {
                warning::BROKER_DOWN => ("Broker", Level::Failure),
                warning::CDI_OFF => ("CDI", Level::Failure),
                warning::CDI_UNKNOWN => ("CDI", Level::Unknown),
                warning::GPUS_EXPOSED => ("Exposure", Level::Warning),
                warning::UNKNOWN_EXPORTS => ("Exports", Level::Warning),
                _ => ("Plugin", Level::Warning),
            };
            found.push((subject, level, problem.message.clone()));
        }
        let info = self.node.status.as_ref().and_then(|status| status.node_info.as_ref());
        let runtime = info.map_or("", |info| &info.container_runtime_version);
        if !["containerd://", "cri-o://"].iter().any(|known| runtime.starts_with(known)) {
            let text = format!(
                "the runtime {runtime} may ignore CDI, and start pods with no GPU; use containerd 1.7 or later"
            );
            found.push(("CDI", Level::Unknown, text));
        }
        found.sort();
        found.dedup();
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// What is not well on five nodes with this in their GpuNodes.
    fn diagnosed(change: impl Fn(&mut Value)) -> Vec<String> {
        let gpu = |index| {
            let uuid = format!("GPU-0000000{index}-0000-0000-0000-000000000001");
            json!({"uuid": uuid, "index": index, "model": "H100", "totalBytes": 1, "allocatableBytes": 1, "slots": 1, "sandboxes": "Apart"})
        };
        let mut spec =
            json!({"driverVersion": "580.1", "simulated": false, "gpus": [gpu(0), gpu(1)]});
        spec["warnings"] = json!([]);
        change(&mut spec);
        let spec = from_value(spec).unwrap();
        let plugin =
            from_value(json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
                .unwrap();
        let status = json!({"nodeInfo": {"containerRuntimeVersion": "containerd://2.0.0"}});
        let nodes = ["a", "b", "c", "d", "e"]
            .map(|name| from_value(json!({"metadata": {"name": name}, "status": status})).unwrap());
        let patients = nodes.each_ref().map(|node| Patient {
            node,
            plugin: Some(&plugin),
            gpus: Some(&spec),
            needs_broker: true,
            broker: Some(&plugin),
        });
        let findings =
            summarise(&patients, "system", false).into_iter().filter(|it| it.level != Level::Ok);
        findings
            .map(|it| {
                format!("{:?} {}: {} / {}", it.level, it.subject, it.message, it.mend.unwrap())
            })
            .collect()
    }

    #[test]
    fn each_trouble_is_one_finding_with_its_mend_however_many_nodes_and_gpus_have_it() {
        let problem = |reason| json!({"reason": reason, "message": "bad; mend it"});
        let said = |start: &str| [format!("{start}: on a, b, c and 2 more, bad / mend it")];
        assert_eq!(diagnosed(|_| ()), [""; 0]);
        let rival = |spec: &mut Value| {
            (0..2).for_each(|gpu| spec["gpus"][gpu]["fault"] = problem("OtherPlugin"))
        };
        assert_eq!(diagnosed(rival), said("Failure OtherPlugin"));
        for (reason, start) in [
            ("BrokerDown", "Failure Broker"),
            ("CdiOff", "Failure CDI"),
            ("GpusExposed", "Warning Exposure"),
            ("UnknownExports", "Warning Exports"),
            ("Later", "Warning Plugin"),
        ] {
            assert_eq!(diagnosed(|spec| spec["warnings"] = json!([problem(reason)])), said(start));
        }
        assert!(diagnosed(|spec| spec["warnings"] = Value::Null)[0].starts_with("Unknown CDI"));
        let unanswered =
            |spec: &mut Value| (0..2).for_each(|gpu| spec["gpus"][gpu]["sandboxes"] = Value::Null);
        assert!(diagnosed(unanswered)[0].starts_with("Failure Broker"));
        assert!(diagnosed(|spec| spec["gpus"] = json!([]))[0].starts_with("Failure Driver"));
        assert!(diagnosed(|spec| spec["driverVersion"] = json!("470.8"))[0].contains("too old"));
    }
}
