use std::fmt;
use std::str::FromStr;

use crate::Topology;

/// Which GPUs to simulate, written `h100[:COUNT[:TOPOLOGY]]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    count: u32,
    topology: Topology,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error("{0:?} is not a GPU that can be simulated; write h100 or h100:COUNT")]
    UnknownModel(String),
    #[error("{0:?} is not a number of GPUs; write a count from 1 to {most}", most = Spec::MOST_GPUS)]
    BadCount(String),
    #[error("{0:?} is not a topology; write switch, pcie, pairs or mesh")]
    UnknownTopology(String),
    #[error("a mesh has no room for {0} GPUs; write a count from 1 to {most}", most = Topology::MESH_GPUS)]
    LargeMesh(u32),
}

impl Spec {
    pub const MOST_GPUS: u32 = 16;

    pub const fn count(&self) -> u32 {
        self.count
    }

    pub const fn topology(&self) -> Topology {
        self.topology
    }
}

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let (model, count) = text.trim().split_once(':').unwrap_or((text.trim(), "1"));
        if !model.eq_ignore_ascii_case("h100") {
            return Err(SpecError::UnknownModel(model.into()));
        }
        let (count, name) = count.split_once(':').unwrap_or((count, Topology::default().name()));
        let named = Topology::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        let topology = named.ok_or_else(|| SpecError::UnknownTopology(name.into()))?;
        match count.parse() {
            Ok(count) if topology == Topology::Mesh && count > Topology::MESH_GPUS => {
                Err(SpecError::LargeMesh(count))
            }
            Ok(count @ 1..=Self::MOST_GPUS) => Ok(Self { count, topology }),
            _ => Err(SpecError::BadCount(count.into())),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "h100:{}", self.count)?;
        if self.topology == Topology::default() {
            Ok(())
        } else {
            write!(f, ":{}", self.topology.name())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_is_optional_and_survives_printing() {
        for (text, count) in [("h100", 1), ("H100:2", 2), (" h100:16\n", 16)] {
            let spec: Spec = text.parse().unwrap();
            assert_eq!(spec.count(), count);
            assert_eq!(spec.to_string().parse(), Ok(spec));
        }
    }

    #[test]
    fn a_topology_follows_the_count() {
        let printed = |text: &str| text.parse::<Spec>().map(|spec| spec.to_string());
        assert_eq!(printed("h100:8:Mesh"), Ok("h100:8:mesh".into()));
        assert_eq!(printed("h100:2:switch"), Ok("h100:2".into()));
        assert_eq!(printed("h100:9:mesh"), Err(SpecError::LargeMesh(9)));
        assert_eq!(printed("h100:2:ring"), Err(SpecError::UnknownTopology("ring".into())));
    }

    #[test]
    fn other_models_and_counts_are_refused() {
        assert_eq!("a100:2".parse::<Spec>(), Err(SpecError::UnknownModel("a100".into())));
        for count in ["0", "17", "-1", "", "two"] {
            let parsed = format!("h100:{count}").parse::<Spec>();
            assert_eq!(parsed, Err(SpecError::BadCount(count.into())));
        }
    }
}
