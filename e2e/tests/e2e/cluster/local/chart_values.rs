//! What Helm says to the chart's values. The local cluster's tools include it.

use std::process::{Command, Output};

use gpushare_testkit::workspace;

fn render(values: &str) -> Output {
    let mut helm = Command::new("helm");
    helm.args(["template", "--kube-version=1.33.0", "--set", values]);
    helm.arg(workspace().join("charts/gpushare")).output().unwrap()
}

#[test]
fn a_misspelt_value_is_named_and_not_dropped() {
    for (values, words) in [
        ("simulated=h100", "'simulated' not allowed"),
        ("image.tags=dev", "'tags' not allowed"),
        ("devicePlugin.slotsPerGPU=8", "'slotsPerGPU' not allowed"),
        ("operator.resources.limit.cpu=1", "'limit' not allowed"),
        ("operator.logLevel=verbose", "'error', 'warn', 'info', 'debug'"),
        ("sandbox.cpuMemory=8", "write a whole number and Mi or Gi"),
        ("devicePlugin.slotsPerGpu=many", "write a whole number from 1 to 1000"),
    ] {
        let rendered = render(values);
        let complaint = String::from_utf8_lossy(&rendered.stderr);
        assert!(!rendered.status.success() && complaint.contains(words), "{values}: {complaint}");
    }
    let rendered =
        render("enabled=true,global.team=ml,operator.resources.limits.cpu=1,simulate=H100:2");
    assert!(rendered.status.success(), "{}", String::from_utf8_lossy(&rendered.stderr));
}
