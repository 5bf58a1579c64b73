//! The command line, from clap's own definition of it.

use std::io;

use anyhow::anyhow;
use clap::{Arg, ArgAction, Command, CommandFactory};

use super::source;
use crate::app::cli::{Cli, Usage, exit_code};
use crate::topology::{self, Reach};

pub fn commands() -> Vec<String> {
    let (mut root, mut lines) = (Cli::command(), Vec::new());
    root.build();
    describe(&root, root.get_name(), true, &mut lines);
    lines
}

fn describe(command: &Command, path: &str, is_root: bool, lines: &mut Vec<String>) {
    lines.push(format!("command {path}"));
    lines.extend(command.get_all_aliases().map(|alias| format!("command {path}, also as {alias}")));
    let is_everywhere = |arg: &Arg| arg.is_global_set() || arg.get_id() == "help";
    for arg in command.get_arguments().filter(|arg| is_root || !is_everywhere(arg)) {
        let flag = format!("flag {path} {}", name(arg));
        lines.extend(traits(arg).iter().map(|one| format!("{flag}: {one}")));
        lines.extend(arg.get_env().map(|variable| format!("environment {} sets {}", variable.display(), name(arg))));
    }
    for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
        describe(inner, &format!("{path} {}", inner.get_name()), false, lines);
    }
}

fn name(arg: &Arg) -> String {
    match (arg.get_long(), arg.get_short()) {
        (Some(long), _) => format!("--{long}"),
        (None, Some(short)) => format!("-{short}"),
        (None, None) => format!("argument {}", arg.get_index().unwrap()),
    }
}

/// Each gets a line, so that one more changes no other.
fn traits(arg: &Arg) -> Vec<String> {
    let takes_value = arg.get_action().takes_values();
    let flags = [
        (takes_value, "value"),
        (!takes_value, "switch"),
        (arg.is_required_set(), "required"),
        (arg.is_global_set(), "on every command"),
        (matches!(arg.get_action(), ArgAction::Append), "repeats"),
    ];
    let mut traits = Vec::from_iter(flags.iter().filter(|(holds, _)| *holds).map(|(_, name)| (*name).to_owned()));
    traits.extend(arg.get_long().and(arg.get_short()).map(|short| format!("also as -{short}")));
    traits.extend(arg.get_all_aliases().into_iter().flatten().map(|alias| format!("also as --{alias}")));
    if takes_value {
        traits.extend(arg.get_possible_values().iter().map(|choice| format!("choice {}", choice.get_name())));
        traits.extend(arg.get_default_values().iter().map(|default| format!("default `{}`", default.display())));
    }
    traits
}

/// Those that no flag stands for.
pub fn environment() -> Vec<String> {
    let code = source::code("");
    source::found(r#"env::var(?:_os)?\("(\w+)""#, &code).iter().map(|[name]| format!("environment {name}")).collect()
}

pub fn exit_codes() -> Vec<String> {
    let mistakes = topology::compile("", "t.yaml".as_ref(), Default::default(), Reach::Offline, &Default::default());
    let unknown_flag = Cli::command().try_get_matches_from(["onceflow", "--no-such-flag"]).unwrap_err();
    let results = [
        ("done", Ok(())),
        ("the reader of stdout has gone", Err(io::Error::from(io::ErrorKind::BrokenPipe).into())),
        ("failure", Err(anyhow!("it failed"))),
        ("bad usage", Err(Usage(String::new()).into())),
        ("mistakes in a file", Err(mistakes.unwrap_err().into())),
    ];
    let codes = results.iter().map(|(when, result)| format!("exit {}: {when}", exit_code(result)));
    codes.chain([format!("exit {}: an unknown flag", unknown_flag.exit_code())]).collect()
}
