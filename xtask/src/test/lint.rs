//! The linters of each language in the tree. All of them run, whichever fail.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use gpushare_testkit::workspace;

use crate::tools::{self, KUBERNETES_VERSION, LINT, PROMETHEUS, VENV};
use crate::{chart, dependencies, shell};

pub fn run() -> Result<()> {
    let files = sources(Path::new(""))?;
    let ending = |end| files.iter().filter(move |file| file.extension().is_some_and(|e| e == end));
    let in_tests = |file: &Path| file.iter().any(|part| part == "tests");
    let cache = |name: &str| tools::cache().join(name);
    let ruff = || {
        let mut ruff = Command::new(VENV.path("bin/ruff"));
        ruff.env("RUFF_CACHE_DIR", cache("ruff"));
        ruff
    };

    let mut failures = Vec::new();
    let mut lint = |name: &'static str, command: &mut Command| {
        eprintln!("-- {name}");
        if let Err(error) = shell::run(command.current_dir(workspace())) {
            eprintln!("{error:#}");
            failures.push(name);
        }
    };
    lint("rustfmt", shell::cargo().args(["fmt", "--all", "--check"]));
    lint("ruff format", ruff().args(["format", "--check"]).args(ending("py")));
    lint("ruff check", ruff().arg("check").args(ending("py")));
    lint(
        "mypy",
        Command::new(VENV.path("bin/mypy"))
            .args(["--strict", "--cache-dir"])
            .arg(cache("mypy"))
            .args(ending("py").filter(|file| !in_tests(file))),
    );
    lint(
        "shellcheck",
        Command::new(LINT.path("bin/shellcheck"))
            .args(["--external-sources", ".ci/run"])
            .args(ending("sh")),
    );
    lint(
        "actionlint",
        Command::new(LINT.path("bin/actionlint"))
            .arg("-shellcheck")
            .arg(LINT.path("bin/shellcheck"))
            .args(sources(Path::new(".github/workflows"))?),
    );
    for values in ["simulate=", "simulate=h100:2", chart::ALL_MONITORING] {
        lint(
            "helm lint",
            chart::helm()
                .args(["lint", "--strict", "--quiet", chart::FOLDER, "--set", values])
                .args(["--kube-version", KUBERNETES_VERSION]),
        );
    }
    let promtool = |verb, file| {
        let mut promtool = Command::new(PROMETHEUS.path("bin/promtool"));
        promtool.args([verb, "rules"]).arg(Path::new(chart::FOLDER).join(file));
        promtool
    };
    lint("promtool check", &mut promtool("check", "files/alerts.yaml"));
    lint("promtool test", &mut promtool("test", "tests/alerts.yaml"));
    lint("cargo-deny", &mut dependencies::deny(&["licenses", "bans", "sources"]));
    lint(
        "clippy",
        shell::cargo()
            .args(["clippy", "--locked", "--workspace", "--all-targets"])
            .args(["--", "--deny=warnings"]),
    );
    let fuzz = ["--manifest-path", "fuzz/Cargo.toml"];
    lint("rustfmt on fuzz", shell::cargo().args(["fmt", "--check"]).args(fuzz));
    lint(
        "clippy on fuzz",
        shell::cargo()
            .args([
                "clippy",
                "--locked",
                "--all-features",
                "--all-targets",
                "--target-dir",
                "target",
            ])
            .args(fuzz)
            .args(["--", "--deny=warnings"])
            // Nothing is linked, so libFuzzer need not be built.
            .env("CUSTOM_LIBFUZZER_PATH", "unbuilt/libfuzzer.a"),
    );
    ensure!(failures.is_empty(), "{} found faults", failures.join(", "));
    Ok(())
}

/// The workspace's files under `folder`, less hidden ones and cargo's.
fn sources(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(workspace().join(folder))? {
        let entry = entry?;
        let name = entry.file_name();
        if name.as_encoded_bytes().starts_with(b".") || name == "target" {
            continue;
        }
        if entry.file_type()?.is_dir() {
            files.extend(sources(&folder.join(name))?);
        } else {
            files.push(folder.join(name));
        }
    }
    Ok(files)
}
