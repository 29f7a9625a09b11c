//! What the API server accepts as a GpuShare, and what the operator reports of one.

use gpushare_e2e::manifest::{pod, share};
use gpushare_e2e::{Namespace, eventually, get};
use gpushare_units::{Bytes, QuantityError};
use serde_json::{Value, json};

/// Waits until a row of `kubectl get gpushare` has `columns` after its name.
fn assert_row(namespace: &Namespace, name: &str, columns: &str) {
    eventually(&format!("share {name} to show {columns}"), || {
        let row =
            namespace.kubectl(&["get", "gpushare", name, "-o=wide", "--no-headers"]).success();
        let row = row.split_whitespace().skip(1).collect::<Vec<_>>().join(" ");
        if row.starts_with(columns) { Ok(()) } else { Err(row) }
    });
}

#[test]
fn a_bad_share_is_told_its_field_and_the_mend_and_changes_nothing() {
    let namespace = Namespace::new("bad-share");
    let at_its_ceiling = json!({
        "memory": "1.5Gi",
        "resizeCeiling": {"memory": "1536Mi", "requestPercent": 0},
        "placement": {"policy": "Spread", "models": ["H100", "A100 80GB"]},
    });
    namespace.apply(&[share("kept", at_its_ceiling)]);
    let compute = |compute: Value| json!({"memory": "1Gi", "compute": compute});
    let ceiling = |ceiling: Value| json!({"memory": "2Gi", "compute": {"requestPercent": 30}, "resizeCeiling": ceiling});
    let placement = |placement: Value| json!({"memory": "1Gi", "placement": placement});
    let isolation = |isolation: &str| json!({"memory": "1Gi", "isolation": isolation});
    let sandbox = |field: &str, value: Value| {
        let mut spec = isolation("Sandbox");
        spec[field] = value;
        spec
    };
    for (spec, field, mend) in [
        (ceiling(json!({"memory": "2G"})), "spec.resizeCeiling.memory", "raise the ceiling"),
        (ceiling(json!({"memory": "4GB"})), "spec.resizeCeiling.memory", "write it like 4Gi"),
        (ceiling(json!({"requestPercent": 29})), "Ceiling.requestPercent", "raise the ceiling"),
        (ceiling(json!({"requestPercent": "50%"})), "Ceiling.requestPercent", "no quotes or unit"),
        (ceiling(json!({"memroy": "4Gi"})), "spec.resizeCeiling.memroy", "unknown field"),
        (placement(json!({"policy": "spread"})), "spec.placement.policy", "write Pack or Spread"),
        (placement(json!({"models": ["H100,L4"]})), "placement.models[0]", "list each model apart"),
        (isolation("sandbox"), "spec.isolation", "not known; write Process or Sandbox"),
        (
            sandbox("gpus", json!(2)),
            "spec.gpus",
            "a sandbox has one GPU; write 1, or set sandbox.multiGpu",
        ),
        (
            sandbox("sandbox", json!({"elastic": true})),
            "spec.sandbox",
            "elastic is only for a virtual GPU",
        ),
        (
            sandbox("sandbox", json!({"multiGpu": false, "devicePolicy": "Balanced"})),
            "spec.sandbox",
            "set multiGpu to true",
        ),
        (
            sandbox("sandbox", json!({"multiGpu": true, "devicePolicy": "Best"})),
            "sandbox.devicePolicy",
            "write one of Balanced,",
        ),
        (sandbox("bounds", json!("None")), "spec.bounds", "write Check or Mask"),
        (sandbox("memory", json!("31Mi")), "spec.memory", "write 32Mi or more"),
        (sandbox("memory", json!("4GB")), "spec.memory", "write it like 4Gi"),
        (sandbox("sandbox", json!({"kernelTimeout": 5})), "kernelTimeout", "such as 10s"),
        (sandbox("sandbox", json!({"kernelTimeout": "61s"})), "kernelTimeout", "100ms to 60s"),
        (json!({"memory": "1Gi", "sandbox": {}}), "spec.sandbox", "only for isolation Sandbox"),
        (compute(json!({"requestPercent": "30"})), "compute.requestPercent", "no quotes or unit"),
        (compute(json!({"limitPercent": "30%"})), "compute.limitPercent", "no quotes or unit"),
        (json!({"memory": 4096}), "spec.memory", "add Mi or Gi, as in 4096Mi"),
        (json!({"memory": "4096"}), "spec.memory", "add Mi or Gi, as in 4096Mi"),
        (json!({"memory": "500m"}), "spec.memory", "write Mi, as in 500Mi"),
        (json!({"memory": 0}), "spec.memory", "not positive; write the memory that is needed"),
        (json!({"memory": "-1Gi"}), "spec.memory", "not positive; write the memory that is needed"),
        (json!({"memory": "4GB"}), "spec.memory", "write it like 4Gi"),
        (json!({}), "spec.memory", "Required value"),
        (json!({"memory": "1Gi", "gpus": 0}), "spec.gpus", "a whole number from 1 to 16"),
        (json!({"memory": "1Gi", "gpus": 17}), "spec.gpus", "a whole number from 1 to 16"),
        (compute(json!({"limitPercent": 0})), "spec.compute.limitPercent", "from 1 to 100"),
        (compute(json!({"requestPercent": -1})), "spec.compute.requestPercent", "from 0 to 100"),
        (json!({"memory": "1Gi", "bounds": "check"}), "spec.bounds", "None, Check or Mask"),
        (compute(json!({"priority": "high"})), "spec.compute.priority", "High, Normal or Low"),
        (compute(json!({"maxWait": 20})), "spec.compute.maxWait", "such as 20ms"),
        (compute(json!({"maxWait": "1ms"})), "spec.compute.maxWait", "from 2ms to 10s"),
        (compute(json!({"limit": 30})), "spec.compute.limit", "unknown field"),
        (
            compute(json!({"requestPercent": 60, "limitPercent": 30})),
            "spec.compute",
            "requestPercent is above limitPercent; lower the request or raise the limit",
        ),
    ] {
        let objects = [share("kept", spec.clone()), share("new", spec.clone())];
        let complaint = namespace.try_apply(&objects).failure();
        assert!(!complaint.contains("evaluating rule"), "{spec}: {complaint}");
        assert!(complaint.contains(field) && complaint.contains(mend), "{spec}: {complaint}");
    }
    let complaint =
        namespace.try_apply(&[share(&"n".repeat(64), json!({"memory": "1Gi"}))]).failure();
    assert!(complaint.contains("shorten it to 63 characters"), "{complaint}");

    let stored = namespace.get(&["gpushares"])["items"].take();
    assert_eq!(stored.as_array().map(Vec::len), Some(1), "{stored}");
    assert_eq!(stored[0]["metadata"]["generation"], 1, "{stored}");
}

#[test]
fn the_api_server_and_our_own_parser_judge_every_amount_alike() {
    let numbers = "0 0.0 1 1. .5 1.5 +2 -1 1023 1024 1048575 1048575.1 1048576 0.9999991 0.999999 \
        1125899906842624 1125899906842624.1 9999999999999999999999 0.00000000000000000001 1e3 1.2.3 .";
    let spell =
        |number| ["", "m", "k", "Ki", "Mi", "G", "Pi"].map(|unit| format!("{number}{unit}"));
    let mut texts: Vec<String> = numbers.split_whitespace().flat_map(spell).collect();
    let odd = ["", " 4Gi\r\n", "4 Gi", "4gi", "4K", "1Ei", "1T", "1Ti", "1P", "1M", "1Gi\n1Gi"];
    texts.extend(odd.map(String::from));
    texts.push(format!("{:>200}", "4Gi"));

    let namespace = Namespace::new("amounts");
    let name = |index: usize| format!("case-{index}");
    let shares = texts.iter().enumerate().map(|(i, text)| share(&name(i), json!({"memory": text})));
    let manifest: String = shares.map(|share| share.to_string()).collect();
    let create = ["create", "--dry-run=server", "--filename=-", "--namespace", &namespace.name];
    let outcome = gpushare_e2e::kubectl(&create, &manifest);

    for (index, text) in texts.iter().enumerate() {
        let quoted = format!("\"{}\"", name(index));
        let complaint = outcome.stderr.lines().find(|line| line.contains(&quoted));
        let expected = match Bytes::parse_quota(text) {
            Ok(_) => {
                assert!(
                    outcome.stdout.contains(&format!("/{} ", name(index))),
                    "{text:?}: {complaint:?}"
                );
                continue;
            }
            Err(QuantityError::NoUnit(_)) => "has no unit",
            Err(QuantityError::Milli(_)) => "thousandths of a byte",
            Err(QuantityError::NotPositive(_)) => "is not positive",
            Err(QuantityError::TooSmall(_)) => "below the least quota",
            Err(QuantityError::TooLarge(_)) => "above the largest quota",
            Err(_) => "is not a number and a unit",
        };
        assert!(complaint.is_some_and(|line| line.contains(expected)), "{text:?}: {complaint:?}");
    }
}

#[test]
fn status_follows_the_pods_and_an_edit_past_their_charge_or_a_deletion_leaves_them_alone() {
    let namespace = Namespace::new("status");
    let spec = json!({"memory": "1Gi", "compute": {"requestPercent": 5}});
    namespace.apply(&[share("s", spec), pod("old", "s", "sleep inf")]);
    let old = namespace.pod("old").running();
    assert_row(&namespace, "s", "1Gi 5 100 Normal 1 None Process 1 1 0 True");
    let node = old["spec"]["nodeName"].as_str().unwrap();
    eventually("the GpuNode to count the pod", || {
        let status = get(&["gpunode", node])["status"].take();
        if status["pods"].as_u64() > Some(0) { Ok(()) } else { Err(status.to_string()) }
    });

    namespace.apply(&[share("s", json!({"memory": "1Ti"})), pod("new", "s", "sleep inf")]);
    let reason = namespace.pod("new").unschedulable();
    assert!(reason.contains("no GPU is large enough for 1Ti (ask for less memory)"), "{reason}");
    assert_row(
        &namespace,
        "s",
        "1Ti 0 100 Normal 1 None Process 1 1 1 False no GPU is large enough for 1Ti",
    );
    let status = namespace.get(&["gpushare", "s"])["status"].take();
    assert_eq!(status["observedGeneration"], 2);
    assert_eq!(status["conditions"][1]["reason"], "RestartNeeded");

    namespace.kubectl(&["delete", "gpushare", "s"]).success();
    let kept = namespace.pod("old").running();
    let grant = kept["metadata"]["annotations"]["gpushare.dev/grant"].as_str().unwrap();
    assert!(grant.contains(r#""memory":1073741824"#), "{grant}");
}
