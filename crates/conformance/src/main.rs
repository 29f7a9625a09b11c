//! Checks each behaviour that the simulated GPU claims, on whichever `libcuda.so.1` and
//! `libnvidia-ml.so.1` the loader finds. Run on a real GPU, it shows where the simulator is wrong.
//!
//! It uses the first visible GPU, which should be otherwise idle, and changes none of its settings.
#![allow(unsafe_code)]

#[macro_use]
mod ffi;
mod checks;
mod gpu;
mod nvml;

use std::process::{Command, ExitCode};
use std::time::Duration;

use checks::{CHECKS, Check};

/// What was measured, or what was wrong.
type Finding<T = String> = Result<T, String>;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const USAGE: &str = "\
Checks the simulated GPU's claims against the CUDA driver that the loader finds.

Usage: gpushare-conformance [--list | NAME]

With no argument, runs every check, each in a process of its own.";

fn main() -> ExitCode {
    let arguments =
        Vec::from_iter(std::env::args_os().skip(1).map(|a| a.to_string_lossy().into_owned()));
    let passed = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] => CHECKS.iter().filter(|(name, _)| !passes_apart(name)).count() == 0,
        ["--list"] => print(&Vec::from_iter(CHECKS.iter().map(|(name, _)| *name)).join("\n")),
        ["--help" | "-h"] => print(USAGE),
        [name @ checks::NEIGHBOUR] => report(name, checks::neighbour()),
        [name @ checks::IMPORTER] => report(name, checks::importer()),
        [name] => match CHECKS.iter().find(|(known, _)| *known == name) {
            Some(&(name, check)) => run(name, check),
            None => return refuse(&format!("there is no check named {name:?}; --list shows them")),
        },
        _ => return refuse(USAGE),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(name: &'static str, check: Check) -> bool {
    std::thread::spawn(move || {
        std::thread::sleep(TIME_LIMIT);
        report(name, Err(format!("still running after {TIME_LIMIT:?}")));
        // SAFETY: it only ends the process, skipping the exit handlers of a driver that has hung.
        unsafe { libc::_exit(1) }
    });
    report(name, check())
}

fn passes_apart(name: &str) -> bool {
    match std::env::current_exe().and_then(|program| Command::new(program).arg(name).status()) {
        Ok(status) if status.code().is_some() => status.success(),
        Ok(signal) => report(name, Err(signal.to_string())),
        Err(error) => report(name, Err(format!("cannot start: {error}"))),
    }
}

fn report(name: &str, finding: Finding) -> bool {
    match &finding {
        Ok(measured) => print(&format!("pass {name}: {measured}")),
        Err(wrong) => print(&format!("FAIL {name}: {wrong}")),
    };
    finding.is_ok()
}

fn print(text: &str) -> bool {
    std::io::Write::write_all(&mut std::io::stdout(), format!("{text}\n").as_bytes()).is_ok()
}

fn refuse(why: &str) -> ExitCode {
    eprintln!("{why}");
    ExitCode::from(2)
}
