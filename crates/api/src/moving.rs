//! How a pod's sandbox is asked to move to another of its node's devices, and how that stands.

use std::fmt;

use gpushare_units::GpuUuid;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::names::{MOVE_ANNOTATION, MOVE_STATUS_ANNOTATION};

/// A move that is under way. The pod holds its room on both devices until its node tells the outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub from: GpuUuid,
    pub to: GpuUuid,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Cordon,
    Fragmentation,
    /// Also what a later release's word is taken for.
    #[serde(other)]
    Asked,
}

/// An administrator's wish, written `TO` or `FROM:TO`. Each is an index, a UUID or `cpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ask<'a> {
    pub from: Option<&'a str>,
    pub to: &'a str,
}

/// The latest word on a pod's moves, written `REASON: MESSAGE`. An Event says the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct News {
    pub step: Step,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Begun,
    Done,
    Failed,
    /// It was asked for, and not begun.
    Refused,
}

impl Move {
    /// Where a sandbox on `gpus` is once it has arrived.
    pub fn applied_to(self, gpus: &[GpuUuid]) -> Vec<GpuUuid> {
        gpus.iter().map(|&gpu| if gpu == self.from { self.to } else { gpu }).collect()
    }
}

impl<'a> Ask<'a> {
    /// Its text, until the operator has begun the move or refused it.
    pub fn on(pod: &Pod) -> Option<&String> {
        pod.annotations().get(MOVE_ANNOTATION)
    }

    pub fn read(text: &'a str) -> Self {
        match text.split_once(':') {
            Some((from, to)) => Self { from: Some(from), to },
            None => Self { from: None, to: text },
        }
    }
}

impl fmt::Display for Ask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.from.iter().try_for_each(|from| write!(f, "{from}:"))?;
        f.write_str(self.to)
    }
}

impl News {
    pub fn on(pod: &Pod) -> Option<Self> {
        let (reason, message) = pod.annotations().get(MOVE_STATUS_ANNOTATION)?.split_once(": ")?;
        let steps = [Step::Begun, Step::Done, Step::Failed, Step::Refused];
        let step = steps.into_iter().find(|step| step.reason() == reason)?;
        Some(Self { step, message: message.into() })
    }
}

impl fmt::Display for News {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.step.reason(), self.message)
    }
}

impl Step {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Begun => "GpuMoving",
            Self::Done => "GpuMoved",
            Self::Failed => "GpuMoveFailed",
            Self::Refused => "GpuMoveRefused",
        }
    }
}
