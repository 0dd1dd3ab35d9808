//! `simmer-tools NAME...` prints the path of each program, and fetches those that are missing.

use anyhow::Context;
use simmer_tools::{Tool, Toolbox};

fn main() -> anyhow::Result<()> {
    let toolbox = Toolbox::from_env()?;
    for name in std::env::args().skip(1) {
        let tool = Tool::ALL.into_iter().find(|tool| tool.name() == name);
        let known = Tool::ALL.map(Tool::name).join(", ");
        let tool =
            tool.with_context(|| format!("there is no tool {name:?}: choose from {known}"))?;
        println!("{}", toolbox.get(tool)?.display());
    }
    Ok(())
}
