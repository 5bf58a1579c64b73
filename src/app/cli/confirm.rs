//! Asks before a command changes what cannot be changed back.

use std::io::{self, IsTerminal, Write};

use super::Usage;

/// Fails unless `yes` is set or the user agrees.
pub fn ask(question: &str, yes: bool) -> anyhow::Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Usage(format!("{question} There is no terminal to ask on; add `--yes`")).into());
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
