//! The stored form of our annotations: a JSON object with a version.

use gpushare_units::{Bounds, GpuUuid};
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::pod::{Granted, PodError, Request};

pub const FIRST_VERSION: u32 = 1;
/// Raised only for a change that an older reader must not ignore; unknown fields are skipped.
pub const LATEST_VERSION: u32 = 4;

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    value: &'a T,
}

/// The first whose readers obey all of it. An earlier one would run the pod unfenced, give a sandbox
/// the device, or serve a virtual GPU as a plain one.
pub fn version_of_request(request: &Request) -> u32 {
    match (request.sandbox, request.bounds) {
        (None, Bounds::None) => FIRST_VERSION,
        (None, _) => 2,
        (Some(sandbox), _) if sandbox.multi_gpu.is_none() => 3,
        (Some(_), _) => 4,
    }
}

/// Likewise. An earlier reader would give the room that a sandbox is moving into to another pod.
pub fn version_of_grant(Granted { grant, moving, .. }: &Granted) -> u32 {
    let is_away = moving.is_some() || grant.gpus.contains(&GpuUuid::CPU);
    version_of_request(&grant.into()).max(if is_away { 4 } else { FIRST_VERSION })
}

pub fn write<T: Serialize>(value: &T, version: u32) -> String {
    serde_json::to_string(&Versioned { version, value })
        .expect("requests and grants are plain JSON objects")
}

pub fn read<T: DeserializeOwned>(pod: &Pod, name: &'static str) -> Result<Option<T>, PodError> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }

    let Some(text) = pod.metadata.annotations.as_ref().and_then(|all| all.get(name)) else {
        return Ok(None);
    };
    let unreadable = |e: serde_json::Error| PodError::Unreadable { name, cause: e.to_string() };
    match serde_json::from_str::<Header>(text).map_err(unreadable)?.version {
        FIRST_VERSION..=LATEST_VERSION => serde_json::from_str(text).map(Some).map_err(unreadable),
        version => Err(PodError::UnknownVersion { name, version }),
    }
}
