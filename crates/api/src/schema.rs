//! The rules that the API server applies to a GpuShare before storing it.
//!
//! Ranges are CEL rules rather than `minimum` and `maximum`, whose messages cannot give a mend.
//! The API server refuses a CRD whose rules could cost too much, and these come near that. It
//! charges for each character of a pattern, so they are written short.

use gpushare_units::{Bytes, DevicePolicy, Grant, Sandbox};
use kube::core::Rule;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

/// A pod names its share in a label's value, which is shorter than an object's name may be.
pub fn name_fits_a_label() -> Rule {
    Rule::new("size(self.metadata.name) <= 63")
        .message("metadata.name must fit in a pod's label; shorten it to 63 characters")
}

/// Accepts exactly what [`Bytes::parse_quota`] accepts. At most one rule refuses any value.
pub fn memory(_: &mut SchemaGenerator) -> Schema {
    let text = "string(self).trim()";
    let shaped = |sign: &str, unit: &str| {
        format!(r"size({text}) <= 24 && {text}.matches(r'^{sign}(\d+\.?\d*|\.\d+){unit}$')")
    };
    let quantity = shaped("[-+]?", "([KMGTP]i|[kMGTPm])?");
    let positive = format!("{text}.matches('^[^-]*[1-9]')");
    let amount = |unit| format!("{} && {positive}", shaped("[+]?", unit));
    let with_unit = amount("([KMGTP]i|[kMGTP])");
    // Fractions of a byte round up, so anything above the least quota less one byte is enough.
    let too_small =
        format!("!quantity({text}).isGreaterThan(quantity('{}'))", Bytes::LEAST_QUOTA.0 - 1);
    let too_large = format!("quantity({text}).isGreaterThan(quantity('{}'))", Bytes::LARGEST_QUOTA);
    let refuse = |when: String, message: &str| rule(&format!("!({when})"), message);
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "x-kubernetes-validations": [
            rule(
                &quantity,
                "memory is not a number and a unit (Ki, Mi, Gi, Ti, Pi, k, M, G, T or P); write it like 4Gi or 512Mi",
            ),
            refuse(
                format!("{quantity} && !{positive}"),
                "memory is not positive; write the memory that is needed, such as 4Gi",
            ),
            refuse(
                format!("{} && {too_small}", amount("")),
                "memory has no unit, so it would mean bytes; add Mi or Gi, as in 4096Mi",
            ),
            refuse(
                amount("m"),
                "memory ends in m, which means thousandths of a byte; write Mi, as in 500Mi",
            ),
            refuse(
                format!("{with_unit} && {too_small}"),
                "memory is below the least quota, 1Mi; write a larger amount, such as 4Gi",
            ),
            refuse(
                format!("{} && {too_large}", amount("([KMGTP]i|[kMGTP])?")),
                "memory is above the largest quota, 1Pi; write a smaller amount, such as 4Gi",
            ),
        ],
    })
}

pub fn gpus(_: &mut SchemaGenerator) -> Schema {
    whole_number("gpus", 1, Grant::MOST_GPUS)
}

pub fn request_percent(_: &mut SchemaGenerator) -> Schema {
    whole_number("requestPercent", 0, 100)
}

pub fn limit_percent(_: &mut SchemaGenerator) -> Schema {
    whole_number("limitPercent", 1, 100)
}

pub fn isolation() -> Value {
    json!([rule(
        "self in ['Process', 'Sandbox']",
        "isolation is not known; write Process or Sandbox"
    )])
}

pub fn priority() -> Value {
    json!([rule(
        "self in ['High', 'Normal', 'Low']",
        "priority is not known; write High, Normal or Low"
    )])
}

pub fn bounds() -> Value {
    json!([rule(
        "self in ['None', 'Check', 'Mask']",
        "bounds is not known; write None, Check or Mask"
    )])
}

pub fn policy() -> Value {
    json!([rule("self in ['Pack', 'Spread']", "policy is not known; write Pack or Spread")])
}

pub fn device_policy() -> Value {
    let names = DevicePolicy::ALL.map(|policy| format!("{policy:?}"));
    json!([rule(
        &format!("self in ['{}']", names.join("', '")),
        &format!("devicePolicy is not known; write one of {}", names.join(", ")),
    )])
}

/// Each word must fit in the name of a node's label.
pub fn models(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "maxItems": 16,
        "items": {
            "type": "string",
            "maxLength": 63,
            "x-kubernetes-validations": [rule(
                "self.matches('^[ _-]*[A-Za-z0-9][A-Za-z0-9 _-]*$')",
                "a model is words of a GPU's name, such as H100 or 'A100 80GB'; list each model apart",
            )],
        },
    })
}

/// Accepts only what [`gpushare_units::MaxWait`] does.
pub fn max_wait(_: &mut SchemaGenerator) -> Schema {
    time(
        r"([2-9]|[1-9]\d{1,3}|10000)ms|([1-9]|10)s",
        "maxWait is not a time from 2ms to 10s; write a whole number and ms or s, such as 20ms",
    )
}

/// Accepts only what [`gpushare_units::KernelTimeout`] does.
pub fn kernel_timeout(_: &mut SchemaGenerator) -> Schema {
    time(
        r"([1-9]\d{2,3}|[1-5]\d{4}|60000)ms|([1-9]|[1-5]\d|60)s",
        "kernelTimeout is not a time from 100ms to 60s; write a whole number and ms or s, such as 10s",
    )
}

/// A number reaches the rule, to be told its mend.
fn time(pattern: &str, message: &str) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "x-kubernetes-validations": [
            rule(&format!("type(self) == string && self.matches(r'^({pattern})$')"), message),
        ],
    })
}

pub fn request_within_limit() -> Value {
    json!([rule(
        &in_order("self.requestPercent", "self.limitPercent"),
        "requestPercent is above limitPercent; lower the request or raise the limit",
    )])
}

/// A value that is malformed is left to its own field's rules.
pub fn across_fields() -> Value {
    size_within_ceiling().into_iter().chain(sandbox()).collect()
}

fn size_within_ceiling() -> [Value; 2] {
    let [memory, ceiling] = ["memory", "resizeCeiling.memory"].map(trimmed);
    let unset = |field| format!("!has(self.resizeCeiling) || !has(self.resizeCeiling.{field})");
    [
        rule_at(
            ".resizeCeiling.memory",
            &format!(
                "{} || !({} && {}) || !quantity({memory}).isGreaterThan(quantity({ceiling}))",
                unset("memory"),
                is_amount(&memory),
                is_amount(&ceiling),
            ),
            "resizeCeiling.memory is below memory; raise the ceiling (running pods keep their own), or remove it",
        ),
        rule_at(
            ".resizeCeiling.requestPercent",
            &format!(
                "{} || {}",
                unset("requestPercent"),
                in_order("self.compute.requestPercent", "self.resizeCeiling.requestPercent"),
            ),
            "resizeCeiling.requestPercent is below compute.requestPercent; raise the ceiling (running pods keep their own), or remove it",
        ),
    ]
}

fn sandbox() -> [Value; 6] {
    let requires = |field, rule: &str, message: &str| {
        rule_at(field, &format!("self.isolation != 'Sandbox' || {rule}"), message)
    };
    let (memory, least) = (trimmed("memory"), Sandbox::LEAST_MEMORY);
    let is_virtual = "has(self.sandbox.multiGpu) && self.sandbox.multiGpu";
    let only_if_virtual = |field, unless: &str| {
        rule_at(
            ".sandbox",
            &format!("!has(self.sandbox) || !has(self.sandbox.{field}){unless} || {is_virtual}"),
            &format!("{field} is only for a virtual GPU; set multiGpu to true, or remove it"),
        )
    };
    [
        requires(
            ".gpus",
            &format!("{} || has(self.sandbox) && {is_virtual}", in_order("self.gpus", "1")),
            "gpus is above 1, and a sandbox has one GPU; write 1, or set sandbox.multiGpu to true",
        ),
        requires(
            ".bounds",
            "!has(self.bounds) || self.bounds != 'None'",
            "bounds is None, which a sandbox cannot have; write Check or Mask",
        ),
        requires(
            ".memory",
            &format!(
                "!({}) || quantity({memory}).isGreaterThan(quantity('{}'))",
                is_amount(&memory),
                least.0 - 1
            ),
            &format!("memory is too little for a sandbox; write {least} or more"),
        ),
        rule_at(
            ".sandbox",
            "!has(self.sandbox) || self.isolation != 'Process'",
            "sandbox is only for isolation Sandbox; write that isolation, or remove sandbox",
        ),
        only_if_virtual("devicePolicy", ""),
        only_if_virtual("elastic", " || !self.sandbox.elastic"),
    ]
}

fn trimmed(field: &str) -> String {
    format!("string(self.{field}).trim()")
}

/// The exact pattern, twice, is beyond the API server's budget for one rule. Comparing a quantity
/// with a huge exponent would take it very long.
fn is_amount(text: &str) -> String {
    format!("size({text}) <= 24 && !{text}.matches('[eE]') && isQuantity({text})")
}

fn in_order(lower: &str, higher: &str) -> String {
    format!("type({lower}) != int || type({higher}) != int || {lower} <= {higher}")
}

/// Text such as `"30"` or `30%` reaches the rules, to be told its mend.
fn whole_number(field: &str, least: usize, most: usize) -> Schema {
    let mend = format!("write a whole number from {least} to {most}");
    json_schema!({
        "x-kubernetes-int-or-string": true,
        // Else kube allows null, which the API server would store in place of the default.
        "nullable": false,
        "x-kubernetes-validations": [
            rule("type(self) == int", &format!("{field} is text; {mend}, with no quotes or unit")),
            rule(
                &format!("type(self) != int || self >= {least} && self <= {most}"),
                &format!("{field} is out of range; {mend}"),
            ),
        ],
    })
}

fn rule(rule: &str, message: &str) -> Value {
    json!({ "rule": rule, "message": message })
}

fn rule_at(field: &str, rule: &str, message: &str) -> Value {
    json!({ "rule": rule, "fieldPath": field, "message": message })
}
