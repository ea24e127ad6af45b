//! The `nearpage` command.

fn main() -> std::process::ExitCode {
    nearpage_cli::main()
}
