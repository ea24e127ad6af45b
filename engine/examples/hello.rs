//! The README's example.

use nearpage::Engine;

fn main() -> nearpage::Result<()> {
    // Creates the volume, or recovers it.
    let engine = Engine::builder().path("hello.db").open()?;
    let notes = engine.open_or_create("notes")?;
    let worker = engine.worker()?; // attaches this thread

    // All of its pages change, or none does, also across a crash.
    let (number, commit) = worker.atomically(|change| {
        let mut page = change.allocate(&notes)?;
        page.write(0, b"hello");
        Ok(page.number())
    })?;
    worker.wait_durable(commit)?;

    let text = worker.read(&notes, number, |bytes| bytes[..5].to_vec())?;
    println!("page {number} says {}", text.escape_ascii());
    engine.close()
}

#[test]
fn readme_shows_this_program_and_each_run_adds_a_page() {
    let source = include_str!("hello.rs");
    let program = &source[source.find("use ").unwrap()..source.find("\n#[test]").unwrap()];
    let readme = std::fs::read_to_string(env!("CARGO_PKG_README")).unwrap();
    assert!(readme.contains(&format!("```rust\n{program}```")));

    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    main().and_then(|()| main()).unwrap();
    let engine = Engine::builder().path("hello.db").open().unwrap();
    assert_eq!(engine.relation("notes").unwrap().pages(), 2);
}
