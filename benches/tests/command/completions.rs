//! `nearpage completions`, as the shells use it.

use std::fs;
use std::process::Command;

use crate::support::{Folder, stderr, stdout};

/// What was typed after `nearpage`, and the only word that can complete it.
const LINES: [(&str, &str); 17] = [
    ("sw", "sweep"),
    ("nvme unb", "unbind"),
    ("bench select", "select-only"),
    ("bench scan --part", "--partitions"),
    ("bench scan --io pa", "passthrough"),
    ("bench scan --strategy bulk-r", "bulk-read"),
    ("bench scan --warmup a", "auto"),
    ("bench ycsb --workload e", "e"),
    ("bench --profile ep", "epyc-7763-2s-nps4"),
    ("profile sm", "small-vm"),
    ("sweep free", "freelist"),
    ("sweep pages --io ur", "uring"),
    ("sweep pages --set clea", "cleaners="),
    ("sweep pages --plan --profile sm", "small-vm"),
    ("report results --metric hit", "hit_ratio"),
    ("inspect db --log --limit a", "all"),
    ("completions fi", "fish"),
];

/// The same where a file takes the place of a built-in name.
const FILES: [(&str, &str); 3] = [
    ("sweep mi", "mine.toml"),
    ("profile mi", "mine.toml"),
    ("bench --profile mi", "mine.toml"),
];

/// A folder with the script for this shell, as `script`, and a file of the user's.
fn with_script(shell: &str) -> Folder {
    let folder = Folder::new();
    let output = folder.nearpage("completions").arg(shell).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    fs::write(folder.path("script"), output.stdout).unwrap();
    fs::write(folder.path("mine.toml"), "").unwrap();
    folder
}

fn offers(folder: &Folder, mut shell: Command) -> Vec<String> {
    let output = shell.current_dir(folder.path(".")).output().unwrap();
    assert_eq!(stderr(&output), "", "{shell:?}");
    let text = stdout(&output);
    let words = text.lines().filter_map(|line| line.split('\t').next());
    words.map(str::to_owned).collect()
}

/// What bash is given, with `compopt`'s arguments first if the script calls that.
fn bash_offers(folder: &Folder, line: &str) -> Vec<String> {
    // As bash calls it: with the command, the word so far and the one before.
    const PRESS_TAB: &str = r#"source ./script
        compopt() { echo "$*"; }
        [[ $(complete -p nearpage) =~ -F\ ([^ ]+) ]]
        COMP_WORDS=(nearpage "$@") COMP_CWORD=$#
        "${BASH_REMATCH[1]}" nearpage "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        printf '%s\n' "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", PRESS_TAB, "bash"]).args(line.split(' '));
    offers(folder, bash)
}

#[test]
fn bash_completes_subcommands_options_and_their_values() {
    let folder = with_script("bash");
    for (line, word) in LINES {
        assert_eq!(bash_offers(&folder, line), [word], "{line}");
    }
}

#[test]
fn bash_completes_a_path_whole_and_as_a_file_name() {
    let folder = with_script("bash");
    fs::write(folder.path("a trace"), "").unwrap();
    for option in [
        "bench --trace",
        "bench --path",
        "doctor --path",
        "profile --xml",
        "sweep --path",
    ] {
        let offered = bash_offers(&folder, &format!("{option} a"));
        assert_eq!(offered, ["-o filenames", "a trace"], "{option}");
    }
}

#[test]
#[ignore = "needs fish"]
fn fish_completes_the_same_and_files() {
    let folder = with_script("fish");
    for (line, word) in LINES.into_iter().chain(FILES) {
        let mut fish = Command::new("fish");
        let press_tab = format!("source script; complete -C 'nearpage {line}'");
        fish.args(["--no-config", "-c", &press_tab]);
        let offered = offers(&folder, fish);
        assert!(offered.iter().any(|it| it == word), "{line}: {offered:?}");
    }
}

#[test]
#[ignore = "needs zsh"]
fn zsh_completes_the_same_and_files() {
    // It completes only on a terminal. Each line gets a tab, and is run by a stand-in for the command.
    const TYPE_LINES: &str = r#"zmodload zsh/zpty
        zpty shell zsh -f -i
        zpty -w shell 'autoload compinit; compinit -u -D; source ./script'
        zpty -w shell 'nearpage() { print -r -- ${@[-1]} >>words }; print rea""dy'
        zpty -r shell screen '*ready*'
        for line; do
            zpty -w shell "nearpage $line"$'\t ; print do""ne'
            zpty -r shell screen '*done*'
        done
        cat words"#;
    let (lines, words): (Vec<_>, Vec<_>) = LINES.into_iter().chain(FILES).unzip();
    let mut zsh = Command::new("zsh");
    zsh.args(["-f", "-c", TYPE_LINES, "zsh"]).args(lines);
    assert_eq!(offers(&with_script("zsh"), zsh), words);
}
