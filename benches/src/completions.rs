//! `nearpage completions`: the script by which a shell completes the command's words.

use std::io::{self, Write};

use clap::builder::PossibleValuesParser;
use clap::{Arg, Args, Command};
use clap_complete::Shell;
use nearpage_profiles::builtin_names;

use crate::failure::Result;
use crate::results::metrics;
use crate::sweep;
use crate::terminal::arguments::DRIVERS;
use crate::terminal::output::conclude;

const PROGRAM: &str = "nearpage";

#[derive(Debug, Args)]
#[command(after_help = "To turn them on, add to the shell's start-up file:
  bash   source <(nearpage completions bash)
  zsh    source <(nearpage completions zsh)     (after compinit)
  fish   nearpage completions fish | source")]
pub(crate) struct Completions {
    /// The shell to print the script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Words for an argument whose parser cannot list them, since it takes others too.
struct Hint {
    subcommand: &'static str,
    argument: &'static str,
    words: Vec<String>,
    takes_file: bool,
}

impl Hint {
    fn all() -> Vec<Self> {
        fn owned(words: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
            words.into_iter().map(|word| word.to_string()).collect()
        }
        let hints = [
            ("bench", "mix", owned('a'..='f'), true),
            ("bench", "profile", owned(builtin_names()), true),
            ("bench", "warmup", owned(["auto"]), false),
            ("inspect", "limit", owned(["all"]), false),
            ("profile", "profile", owned(builtin_names()), true),
            ("report", "metric", metrics(), false),
            ("sweep", "io", owned(DRIVERS), false),
            ("sweep", "profile", owned(builtin_names()), true),
            ("sweep", "set", owned(sweep::assignments()), false),
            ("sweep", "sweep", owned(sweep::builtin_names()), true),
        ];
        let hint = |(subcommand, argument, words, takes_file)| Self {
            subcommand,
            argument,
            words,
            takes_file,
        };
        hints.map(hint).into()
    }

    /// The result serves only for completions: it would refuse every other value.
    fn add_to(&self, command: Command) -> Command {
        // Unlike `mut_arg`, this keeps the order of the arguments.
        let offer = |argument: Arg| match argument.get_id() == self.argument {
            true => argument.value_parser(PossibleValuesParser::new(&self.words)),
            false => argument,
        };
        command.mut_subcommand(self.subcommand, |it| it.mut_args(offer))
    }
}

impl Completions {
    /// `command` is the whole command line's definition.
    pub fn run(self, command: Command) -> Result<()> {
        let hints = Hint::all();
        let mut command = hints.iter().fold(command, |it, hint| hint.add_to(it));
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, PROGRAM, &mut script);
        let mut script = String::from_utf8(script).expect("it is made of strings");
        // Bash offers files when no word matches. These two must be told that a file will do.
        let with_files = hints.iter().filter(|hint| hint.takes_file);
        match self.shell {
            // With two colons, zsh would complete no option after a list of paths.
            Shell::Zsh => script = with_files.fold(script.replace("'*::", "'*:"), zsh_with_files),
            Shell::Fish => {
                script.extend(with_files.filter_map(|hint| fish_files(&command, hint)));
                script.extend(command.get_subcommands().filter_map(fish_positional));
            }
            _ => {}
        }
        conclude(io::stdout().write_all(script.as_bytes()))
    }
}

fn zsh_with_files(script: String, hint: &Hint) -> String {
    let words = hint.words.join(" ");
    script.replace(
        &format!(":({words})'"),
        &format!(":{{compadd -- {words}; _files}}'"),
    )
}

/// `None` for a positional argument, for which fish offers files anyway.
fn fish_files(command: &Command, hint: &Hint) -> Option<String> {
    let mut arguments = command.find_subcommand(hint.subcommand)?.get_arguments();
    let name = (arguments.find(|it| it.get_id() == hint.argument))?.get_long()?;
    Some(fish_rule(hint.subcommand, &format!("-l {name} -r -F")))
}

/// The generator leaves out the words of positional arguments, such as the workloads.
fn fish_positional(subcommand: &Command) -> Option<String> {
    let values = subcommand.get_positionals().next()?.get_possible_values();
    let words: Vec<_> = values.iter().map(|value| value.get_name()).collect();
    let rule = format!("-a '{}'", words.join(" "));
    (!words.is_empty()).then(|| fish_rule(subcommand.get_name(), &rule))
}

fn fish_rule(subcommand: &str, rule: &str) -> String {
    format!("complete -c {PROGRAM} -n '__fish_{PROGRAM}_using_subcommand {subcommand}' {rule}\n")
}
