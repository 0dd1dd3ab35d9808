//! The examples in the manual.

use std::path::Path;

use crate::rig::{Rig, run};

/// Whether `line` has the parts of `shown` that lie between its `…` marks, whatever the spacing.
fn reads_as(line: &str, shown: &str) -> bool {
    let squeeze = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let (line, shown) = (format!("^{}$", squeeze(line)), format!("^{}$", squeeze(shown)));
    let mut rest = Some(line.as_str());
    shown.split('…').for_each(|part| rest = rest.and_then(|it| Some(it.split_once(part)?.1)));
    rest.is_some()
}

/// Each command of the `console` blocks, with the lines that it is shown to print.
fn transcript(page: &str) -> Vec<(String, Vec<&str>)> {
    let mut commands: Vec<(String, Vec<&str>)> = Vec::new();
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    for line in blocks.flat_map(str::lines) {
        match (line.strip_prefix("$ "), commands.last_mut()) {
            (Some(command), _) => commands.push((command.to_owned(), Vec::new())),
            (None, Some((command, _))) if command.ends_with('\\') => {
                *command += &format!("\n{line}")
            }
            (None, last) => last.unwrap().1.push(line),
        }
    }
    commands
}

#[tokio::test]
async fn every_command_in_the_page_on_claims_prints_what_the_page_shows() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let page = std::fs::read_to_string(root.join("docs/claims.md")).unwrap();
    let rig = Rig::start().await;
    let commands = transcript(&page);
    assert!(commands.len() > 20);
    for (command, shown) in commands {
        let ran = run(rig.shell(&command).current_dir(&root), "").await;
        let printed = Vec::from_iter(ran.out.lines().chain(ran.err.lines()));
        let is_same =
            printed.len() == shown.len() && printed.iter().zip(&shown).all(|(a, b)| reads_as(a, b));
        let fails = shown.iter().any(|line| line.starts_with("error: "));
        assert!(is_same && fails == (ran.code != Some(0)), "{command}\n{shown:#?}\n{ran:#?}");
    }

    let folders = ["docs/examples", "docs/examples/overrides"];
    let examples = folders.iter().flat_map(|it| std::fs::read_dir(root.join(it)).unwrap());
    let examples = Vec::from_iter(
        examples.filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok()),
    );
    for block in page.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
        assert!(examples.iter().any(|file| file.contains(block)), "no example has:\n{block}");
    }
}
