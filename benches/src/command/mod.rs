//! The command line: arguments in, a report and an exit code out.

mod defaults;
mod options;
mod tour;

use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

pub use self::options::Options;
use self::tour::Tour;
use crate::analysis::Analyse;
use crate::benchmark::Benchmark;
use crate::doctor::Doctor;
use crate::drives::Nvme;
use crate::examine::{Check, Inspect};
use crate::failure::{Failure, Result};
use crate::output::print;
use crate::profile::ShowProfile;
use crate::sweep::Sweep;
use crate::workloads::Kind;
use crate::{interrupt, text};

/// Benchmarks the nearpage storage engine, and looks into its volumes
#[derive(Debug, Parser)]
#[command(name = "nearpage", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Measure one workload, or without one take a tour of about 30 seconds
    Bench(Box<Bench>),
    /// Show what this machine grants, what it does not, and the fix for each, changing nothing
    Doctor(Doctor),
    /// Show this machine, or another, as a profile with its placement plan
    Profile(ShowProfile),
    /// Run many benchmarks in shuffled rounds, from a file or a built-in plan
    Sweep(Sweep),
    /// Make tables, figures and a page from the results of sweeps
    Report(Analyse),
    /// List NVMe drives, and hand one to the vfio driver or back to the kernel
    Nvme(Nvme),
    /// Verify every checksum of a volume, its extent map, its log, and its trees and heaps, changing nothing
    Check(Check),
    /// Show a volume's devices and relations, a relation's extents, a page or the log
    Inspect(Inspect),
}

#[derive(Debug, Args)]
#[command(args_override_self = true)]
struct Bench {
    /// What one operation is
    workload: Option<Kind>,

    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: Options,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Bench(bench) => bench.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Profile(profile) => profile.run(),
        Command::Sweep(sweep) => sweep.run(),
        Command::Report(report) => report.run(),
        Command::Nvme(nvme) => nvme.run(),
        Command::Check(check) => check.run(),
        Command::Inspect(inspect) => inspect.run(),
    };
    let Err(failure) = outcome else {
        return ExitCode::SUCCESS;
    };
    text::tell("error", &failure);
    match failure {
        Failure::Usage(_) => ExitCode::from(2),
        Failure::Run(_) => ExitCode::FAILURE,
        Failure::Interrupted => {
            interrupt::die();
            ExitCode::FAILURE
        }
    }
}

impl Bench {
    fn run(self) -> Result<()> {
        let errors = if let Some(kind) = self.workload {
            // Until a volume is open there is nothing to clean up, and Ctrl-C can simply kill.
            let benchmark = Benchmark::new(kind, self.options)?;
            warn_of_ignored(benchmark.ignored_options(), &kind.to_string());
            for property in benchmark.ignored_properties() {
                let warning = format!("the property {property:?} is not supported and is ignored");
                text::tell("warning", warning);
            }
            interrupt::watch()?;
            let report = benchmark.run()?;
            print(&report, self.json)?;
            if let Some(pace) = report.measurement.rate.filter(|pace| !pace.reached) {
                let option = report.settings.load.map_or("--rate", |_| "--load");
                let warning = format!(
                    "the rate of {} a second was not reached, so the latencies are those of a \
                     growing queue\n  fix: pass a lower {option}, or more --workers or --depth",
                    (pace.target * 100.0).round() / 100.0
                );
                text::tell("warning", warning);
            }
            report.measurement.errors
        } else {
            let tour = Tour::new(self.options)?;
            warn_of_ignored(tour.ignored_options(), "the tour");
            interrupt::watch()?;
            let report = tour.run()?;
            print(&report, self.json)?;
            report.errors
        };
        match errors {
            0 => interrupt::check(),
            _ => Err(Failure::Run(format!(
                "{errors} checks found other data than was written"
            ))),
        }
    }
}

fn warn_of_ignored(options: &[&str], run: &str) {
    for &option in options {
        let subject = match option {
            "--checkpoints" => "any run but a logged page-write",
            "--path" => "--io memory",
            "--format" | "--poll" => "a run without devices",
            _ => run,
        };
        let warning = format!("{option} does not apply to {subject} and is ignored");
        text::tell("warning", warning);
    }
}
