//! The real product, on simulated GPUs and on the CPU. Each row has a daemon and a broker of its own.

use std::io::Write;
use std::process::{ChildStdin, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use gpushare_sim::Topology;
use gpushare_units::DevicePolicy;

use super::kernels::{Kernels, THREADS};
use super::machine::{Job, Node};
use super::native::{CASES, FLOATS};
use super::planned::Run;
use super::probes::{CHAINS, LINKS, NAP_MS};
use super::program::Writer;
use crate::shares::processes::Processes;
use crate::shares::stage::{PATIENCE, SANDBOX, Stage};
use crate::shares::table::Target::{AtLeast, AtMost};
use crate::shares::table::{Figure, Section};
use crate::{json, median};

/// For a tenant to be under way before something is done to it, and again after.
const MARGIN: Duration = Duration::from_millis(50);
const CLAIM: Duration = Duration::from_millis(300);
const OWNERS_KERNEL_MS: u64 = 4;
/// So many undelayed kernels in a row outlast any gap in a borrower's work.
const CALM: usize = 5;

fn probe(stage: &Stage, flags: &[&str], words: &str) -> Result<Command> {
    let mut run = stage.under_gpushare([SANDBOX].iter().chain(flags));
    run.arg(env::current_exe()?).arg("probe").args(words.split(' '));
    Ok(run)
}

fn line(tenant: &mut Processes) -> Result<String> {
    Ok(tenant.lines(PATIENCE)?.remove(0))
}

fn longest(times: impl IntoIterator<Item = f64>) -> f64 {
    times.into_iter().fold(f64::NEG_INFINITY, f64::max)
}

struct Pulse {
    input: ChildStdin,
    tenant: Processes,
}

impl Pulse {
    fn start(stage: &Stage, flags: &[&str], mib: u16, milliseconds: u64) -> Result<Self> {
        let mut tenant =
            Processes::start([probe(stage, flags, &format!("pulse {mib} {milliseconds}"))?])?;
        line(&mut tenant)?;
        Ok(Self { input: tenant.inputs().remove(0), tenant })
    }

    /// The milliseconds of each kernel that it runs meanwhile, from its launch to its wait's end.
    fn during<T>(&mut self, event: impl FnOnce() -> T) -> Result<(Vec<f64>, T)> {
        writeln!(self.input)?;
        let outcome = event();
        writeln!(self.input)?;
        let seconds: Vec<f64> = serde_json::from_str(&line(&mut self.tenant)?)?;
        Ok((seconds.into_iter().map(|it| 1e3 * it).collect(), outcome))
    }
}

pub fn moves(rounds: u16, mib: u16) -> Result<Vec<Section>> {
    let node = Node { topology: Topology::Mesh, gpus: 6 };
    let stage = Stage::bare(["--simulate=h100:6:mesh"])?;
    let section = |(other, way): (usize, &str)| {
        let name = format!("to-{other}");
        let mut pulse = Pulse::start(&stage, &["--name", &name, "--device=0"], mib, 1)?;
        let (quiet, ()) = pulse.during(|| thread::sleep(CLAIM))?;
        let usual = median(quiet.clone());
        let mut samples = Vec::new();
        for to in [other, 0].into_iter().cycle().take(rounds.into()) {
            let (beats, done) = pulse.during(|| {
                thread::sleep(MARGIN);
                let done = stage.gpushare("move").args([&name, "--to", &to.to_string()]).output();
                thread::sleep(MARGIN);
                done
            })?;
            let done = done?;
            let said = String::from_utf8([done.stdout, done.stderr].concat())?;
            ensure!(done.status.success() && said.contains(way), "it did not move {way}: {said}");
            let copying = said.split_whitespace().rev().nth(1).and_then(|it| it.parse().ok());
            let copying: f64 = copying.with_context(|| format!("no time is in {said:?}"))?;
            samples.push([longest(beats) - usual, copying]);
        }
        let column = |index: usize| median(samples.iter().map(|it| it[index]).collect());
        let on_the_link = node.between(0, other, u64::from(mib) << 20).takes as f64 / 1e6;
        let beyond = longest(samples.iter().map(|[pause, copying]| pause - copying));
        Ok(Section {
            load: format!("Simulated: a busy sandbox with {mib} MiB moves {way}"),
            figures: vec![
                Figure::new("its pause, as it sees it", "ms", &[column(0)]),
                Figure::new("copying, as the broker times it", "ms", &[column(1)]),
                Figure::new("  at the link's own speed", "ms", &[on_the_link]),
                Figure::new("the pause beyond copying, at worst", "ms", &[beyond])
                    .must_be(AtMost(50.0)),
                Figure::new("its longest delay with no move", "ms", &[longest(quiet) - usual]),
            ],
        })
    };
    [(1, "peer to peer"), (5, "through the host's memory")].into_iter().map(section).collect()
}

pub fn loan(rounds: u16) -> Result<Section> {
    let stage = Stage::bare(["--simulate=h100:2"])?;
    let mut owner = Pulse::start(&stage, &["--device=1"], 1, OWNERS_KERNEL_MS)?;
    let mut claim = || owner.during(|| thread::sleep(CLAIM)).map(|(beats, ())| beats);
    let usual = median(claim()?);
    // Costs add up on a simulated GPU, so a kernel that runs beside another takes twice as long.
    let delayed_until = |beats: &[f64]| {
        let is_calm = |run: &[f64]| run.iter().all(|&beat| beat < 1.5 * usual);
        let delayed = beats.windows(CALM).position(is_calm).unwrap_or(beats.len());
        beats[..delayed].iter().fold(0.0, |sum, beat| sum + beat)
    };
    let alone = delayed_until(&claim()?);

    let mut borrower =
        Processes::start([probe(&stage, &["--multi-gpu", "--elastic", "--device=0"], "naps")?])?;
    let on_one_gpu = (CHAINS * LINKS) as f64 * NAP_MS as f64 / 1e3;
    let (mut samples, mut later) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        // Two rounds may have ended unread during the last claim.
        (0..2).try_for_each(|_| line(&mut borrower).map(drop))?;
        let began = Instant::now();
        while line(&mut borrower)?.trim().parse::<f64>()? > 0.75 * on_one_gpu {
            ensure!(began.elapsed() < PATIENCE, "the elastic sandbox did not use the idle GPU");
        }
        thread::sleep(Duration::from_millis(fastrand::u64(NAP_MS..6 * NAP_MS)));
        let beats = claim()?;
        samples.push(delayed_until(&beats));
        later.extend_from_slice(&beats[beats.len() / 2..]);
    }
    Ok(Section {
        load: format!(
            "Simulated: a GPU's owner wakes, while a borrower runs kernels of {NAP_MS} ms"
        ),
        figures: vec![
            Figure::new("until its kernels are undelayed", "ms", &[median(samples.clone())]),
            Figure::new("  at worst", "ms", &[longest(samples)]).must_be(AtMost(100.0)),
            Figure::new("  with no borrower", "ms", &[alone]),
            Figure::new("its speed afterwards", "% of alone", &[100.0 * usual / median(later)]),
        ],
    })
}

pub fn cpu() -> Result<Vec<Section>> {
    let stage = Stage::bare(["--cpu-only"])?;
    let flags = ["--device=cpu", "--kernel-timeout=60s"];
    let times: Vec<[f64; 2]> = json(&mut probe(&stage, &flags, "compute")?)?;
    let (mut kernels, cores) = (Kernels::new(), thread::available_parallelism()?);
    let sections = CASES.iter().zip(times).map(|(case, [on_cpu, in_rust])| {
        let (buffers, sizes) = (&[0, 1, 2][..=case.inputs], [4 * FLOATS; 3]);
        let (_, cost) = kernels.cost(case.name, FLOATS, buffers, case.counts, &sizes);
        let on_gpu = Job::compute(0, cost).takes as f64 / 1e9;
        Section {
            load: format!("The CPU device, on {cores} cores: {}, {FLOATS} threads", case.name),
            figures: vec![
                Figure::new("a launch and its wait", "ms", &[1e3 * on_cpu]),
                Figure::new("against a Rust loop on one core", "times", &[on_cpu / in_rust]),
                Figure::new("against the modelled H100", "times", &[on_cpu / on_gpu]),
            ],
        }
    });
    Ok(sections.collect())
}

pub fn spread(rounds: u16) -> Result<Section> {
    let stage = Stage::bare(["--simulate=h100:4"])?;
    let program = Writer::write(&mut Kernels::new(), |gpu| {
        let counters = [1; CHAINS].map(|floats| gpu.floats(floats));
        for &counter in counters.iter().cycle().take(CHAINS * LINKS) {
            gpu.launch("nap", THREADS, &[counter], &[NAP_MS]);
        }
    });
    let mut figures = Vec::new();
    for gpus in [1, 2, 4] {
        let mut model =
            Run::new(&program, Node { topology: Topology::Switch, gpus }, DevicePolicy::Balanced);
        let predicted = (0..=rounds).map(|_| model.round() as f64 / 1e9).skip(1).collect();
        let mut tenant = Processes::start([probe(
            &stage,
            &["--multi-gpu", &format!("--gpus={gpus}")],
            "naps",
        )?])?;
        let measured = (0..=rounds).map(|_| Ok(line(&mut tenant)?.trim().parse()?));
        let measured = measured.collect::<Result<Vec<f64>>>()?.split_off(1);
        let [measured, predicted] = [measured, predicted].map(median);
        figures.push(Figure::new(format!("a round, with --gpus {gpus}"), "ms", &[1e3 * measured]));
        let speed = Figure::new("  its speed", "% of predicted", &[100.0 * predicted / measured]);
        figures.push(speed.must_be(AtLeast(90.0)));
    }
    let load =
        format!("Simulated: {CHAINS} chains of {LINKS} kernels of {NAP_MS} ms, in one stream");
    Ok(Section { load, figures })
}
