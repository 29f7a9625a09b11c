//! Which GPUs are linked, and how fast bytes move.

const GB: u64 = 1_000_000_000;

/// GPUs are named by their minor numbers, and speeds are in bytes a second, one way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Topology {
    /// Every pair is linked, as through an NVSwitch.
    #[default]
    Switch,
    /// None is.
    Pcie,
    /// 0 with 1, 2 with 3, and so on, as by bridges.
    Pairs,
    /// A DGX-1's cube of up to eight, with single and double links, at the speeds that GrCUDA's
    /// authors measured on V100s.
    Mesh,
}

impl Topology {
    /// Device files hold a place in this list.
    pub const ALL: [Self; 4] = [Self::Switch, Self::Pcie, Self::Pairs, Self::Mesh];
    pub(crate) const MESH_GPUS: u32 = 8;

    pub const fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::Pcie => "pcie",
            Self::Pairs => "pairs",
            Self::Mesh => "mesh",
        }
    }

    pub fn links(self, a: u32, b: u32) -> bool {
        self.link_bandwidth(a, b).is_some()
    }

    /// Between two different GPUs, linked or not.
    pub fn bandwidth(self, a: u32, b: u32) -> u64 {
        self.link_bandwidth(a, b).unwrap_or(self.unlinked_bandwidth())
    }

    /// Between a GPU and the host.
    pub const fn host_bandwidth(self) -> u64 {
        if matches!(self, Self::Mesh) { 12 * GB } else { 50 * GB }
    }

    /// The bytes go by way of the host.
    pub const fn unlinked_bandwidth(self) -> u64 {
        if matches!(self, Self::Mesh) { 17 * GB / 2 } else { 25 * GB }
    }

    fn link_bandwidth(self, a: u32, b: u32) -> Option<u64> {
        match self {
            _ if a == b => None,
            Self::Switch => Some(400 * GB),
            Self::Pcie => None,
            Self::Pairs => (a / 2 == b / 2).then_some(250 * GB),
            Self::Mesh => mesh_links(a.min(b), a.max(b)).map(|links| links * 24 * GB),
        }
    }
}

/// Two fully linked groups of four, and a link from each GPU to its twin in the other group.
fn mesh_links(low: u32, high: u32) -> Option<u64> {
    let is_double = match (low % 4, high % 4) {
        pair if low / 4 == high / 4 => matches!(pair, (0, 3) | (1, 2) | (2, 3)),
        (place, twin) if place == twin => place < 2,
        _ => return None,
    };
    Some(1 + u64::from(is_double))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peers(topology: Topology, of: u32) -> Vec<u32> {
        (0..8).filter(|&peer| topology.links(of, peer)).collect()
    }

    #[test]
    fn each_topology_links_what_its_name_says() {
        let of_two = Topology::ALL.map(|topology| peers(topology, 2));
        assert_eq!(of_two, [vec![0, 1, 3, 4, 5, 6, 7], vec![], vec![3], vec![0, 1, 3, 6]]);
    }

    #[test]
    fn every_gpu_of_the_mesh_uses_six_links_at_one_speed_both_ways() {
        let mesh = Topology::Mesh;
        for gpu in 0..8 {
            let speeds = peers(mesh, gpu).into_iter().map(|peer| mesh.bandwidth(gpu, peer) / GB);
            assert_eq!(speeds.sum::<u64>(), 6 * 24);
            assert!((0..8).all(|peer| mesh.bandwidth(gpu, peer) == mesh.bandwidth(peer, gpu)));
        }
        assert_eq!(mesh.bandwidth(0, 7), 8_500_000_000);
    }
}
