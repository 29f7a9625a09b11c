//! What has befallen a GPU, as told by the lines of `simgpuN.events`. Anyone may append to that file.

use std::path::Path;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Incidents {
    /// Every one so far, oldest first.
    pub xids: Vec<u64>,
    pub needs_reset: bool,
    pub lost: bool,
    pub hung: bool,
    pub mig: bool,
    /// By minor number. Unless it is told otherwise, a GPU has all the links of its topology.
    links: Option<Vec<u32>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "simgpu{0}.events has the line {1:?}; write xid NUMBER, needs-reset, lost, hung, reset, mig on, mig off or links GPU..."
)]
pub struct BadIncident(u32, String);

impl Incidents {
    pub fn read(folder: &Path, minor: u32) -> Result<Self, BadIncident> {
        let text = std::fs::read(folder.join(format!("simgpu{minor}.events"))).unwrap_or_default();
        Self::parse(&String::from_utf8_lossy(&text)).map_err(|line| BadIncident(minor, line.into()))
    }

    pub fn is_linked_to(&self, minor: u32) -> bool {
        !self.mig && self.links.as_ref().is_none_or(|links| links.contains(&minor))
    }

    fn parse(text: &str) -> Result<Self, &str> {
        let mut all = Self::default();
        for line in text.lines() {
            match Vec::from_iter(line.split_whitespace())[..] {
                [] => {}
                ["xid", number] => all.xids.push(number.parse().map_err(|_| line)?),
                ["needs-reset"] => all.needs_reset = true,
                ["lost"] => all.lost = true,
                ["hung"] => all.hung = true,
                ["reset"] => (all.needs_reset, all.lost, all.hung) = (false, false, false),
                ["mig", mode @ ("on" | "off")] => all.mig = mode == "on",
                ["links", ref minors @ ..] => {
                    let minors = minors.iter().map(|minor| minor.parse().map_err(|_| line));
                    all.links = Some(minors.collect::<Result<_, _>>()?);
                }
                _ => return Err(line),
            }
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_lines_win_and_a_bad_one_is_named() {
        let all = Incidents::parse("xid 79\r\nlost\nneeds-reset\n\nreset\nmig on\nxid 13\nlinks\n");
        let (xids, links) = (vec![79, 13], Some(vec![]));
        assert_eq!(all, Ok(Incidents { xids, links, mig: true, ..Incidents::default() }));
        for line in ["xid", "xid x", "mig", "links 1,2", "lots"] {
            assert_eq!(Incidents::parse(&format!("lost\n{line}")), Err(line));
        }
    }
}
