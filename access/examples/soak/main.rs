//! A long, mixed load on a file, which checks every value that it reads and watches for leaks.
//!
//! The data is several times the pool and the log is small, so pages are evicted and checkpoints
//! run throughout. The seed fixes what each thread does, but not how the threads interleave.

mod client;
mod keys;
mod options;
mod pages;
mod rows;
mod run;
mod sample;
mod scratch;
mod value;
mod verdict;

use std::process::ExitCode;

use options::Options;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    let (code, error) = match Options::from_arguments().map(|options| soak(&options)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (1, error.to_string()),
        Err(error) => (2, format!("{error}\n  fix: see --help")),
    };
    eprintln!("error: {error}");
    ExitCode::from(code)
}

fn soak(options: &Options) -> Result<()> {
    let samples = run::run(options)?;
    println!("{}", verdict::load_was_mixed(&samples)?);
    println!("{}", verdict::volume_is_bounded(&samples, options)?);
    println!("{}", verdict::memory_is_level(&samples)?);
    println!("{}", verdict::descriptors_are_level(&samples)?);
    Ok(())
}

/// Memory and descriptors are not judged here: the run is too short to settle, and shares its
/// process with other tests.
#[test]
fn short_soak_matches_its_model_and_stays_within_its_bound() {
    let options = Options {
        rounds: 3,
        round: options::Round::Operations(600),
        data_bytes: 4 << 20,
        ..Options::default()
    };
    let samples = run::run(&options).unwrap();
    verdict::load_was_mixed(&samples).unwrap();
    verdict::volume_is_bounded(&samples, &options).unwrap();
}
