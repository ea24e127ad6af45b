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

/// A folder with the script for this shell, as `script`.
fn with_script(shell: &str) -> Folder {
    let folder = Folder::new();
    let output = folder.nearpage("completions").arg(shell).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    fs::write(folder.path("script"), output.stdout).unwrap();
    folder
}

fn offers(folder: &Folder, mut shell: Command) -> Vec<String> {
    let output = shell.current_dir(folder.path(".")).output().unwrap();
    assert_eq!(stderr(&output), "", "{shell:?}");
    let text = stdout(&output);
    let words = text.lines().filter_map(|line| line.split('\t').next());
    words.map(str::to_owned).collect()
}

#[test]
fn bash_completes_subcommands_options_and_their_values() {
    // As bash calls it: with the command, the word so far and the one before.
    const PRESS_TAB: &str = r#"source ./script
        [[ $(complete -p nearpage) =~ -F\ ([^ ]+) ]]
        COMP_WORDS=(nearpage "$@") COMP_CWORD=$#
        "${BASH_REMATCH[1]}" nearpage "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        printf '%s\n' "${COMPREPLY[@]}""#;
    let folder = with_script("bash");
    for (line, word) in LINES {
        let mut bash = Command::new("bash");
        bash.args(["-c", PRESS_TAB, "bash"]).args(line.split(' '));
        assert_eq!(offers(&folder, bash), [word], "{line}");
    }
}

#[test]
#[ignore = "needs fish"]
fn fish_completes_the_same_and_a_file_in_place_of_a_built_in_name() {
    let folder = with_script("fish");
    fs::write(folder.path("mine.toml"), "").unwrap();
    let files = ["sweep mi", "profile mi", "bench --profile mi"].map(|it| (it, "mine.toml"));
    for (line, word) in LINES.into_iter().chain(files) {
        let mut fish = Command::new("fish");
        let press_tab = format!("source script; complete -C 'nearpage {line}'");
        fish.args(["--no-config", "-c", &press_tab]);
        let offered = offers(&folder, fish);
        assert!(offered.iter().any(|it| it == word), "{line}: {offered:?}");
    }
}

#[test]
fn zsh_is_told_of_both_the_built_in_names_and_files() {
    let script = fs::read_to_string(with_script("zsh").path("script")).unwrap();
    for (words, arguments) in [("small-vm ", 3), ("peers ", 1), ("a b c", 1)] {
        let lines = script.lines().filter(|line| line.contains(":{compadd -- "));
        let count = lines.filter(|line| line.contains(words)).count();
        assert_eq!(count, arguments, "{words}");
    }
}
