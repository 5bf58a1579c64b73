//! Asks before a command changes what cannot be changed back.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;

use super::Usage;

/// Fails unless `yes` is set or the user agrees.
pub fn ask(question: &str, yes: bool) -> anyhow::Result<()> {
    if yes {
        return Ok(());
    }
    ensure!(io::stdin().is_terminal(), Usage(format!("{question} There is no terminal to ask on; add `--yes`")));
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
