//! The limit on file descriptors. Each of Kafka's clients takes some for every broker, and each local store its own.

use std::io;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS calls its hard limit endless, and may refuse any soft one above this.
const WITHOUT_A_HARD_LIMIT: u64 = 10_240;

/// Raises the soft limit to the hard one. The usual 1,024 protects programs that call `select`, and this one does not.
pub fn raise_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_err() {
        _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|it| it.max(WITHOUT_A_HARD_LIMIT)), maximum });
    }
}

/// Says what to do, if no descriptor is free at this moment.
pub fn shortage() -> Option<String> {
    let refusal = io::stderr().as_fd().try_clone_to_owned().err()?;
    (Errno::from_io_error(&refusal) == Some(Errno::MFILE)).then(advice)
}

/// Says what to do, if this cause is a lack of descriptors. Libraries pass on only the system's words for that.
pub fn shortage_in(cause: &str) -> Option<String> {
    let words = |errno| io::Error::from(errno).to_string().split(" (").next().unwrap_or_default().to_owned();
    (cause.contains(&words(Errno::MFILE)) && !cause.contains(&words(Errno::NFILE))).then(advice)
}

/// Adds the advice to a message whose cause is a lack of descriptors, unless it is there already.
pub fn explained(message: String) -> String {
    match shortage_in(&message).filter(|advice| !message.contains(advice)) {
        Some(advice) => format!("{message}\n{advice}"),
        None => message,
    }
}

fn advice() -> String {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    format!(
        "This process has reached its limit of {limit} open files. Raise the hard limit (`ulimit -Hn`, `LimitNOFILE` \
         under systemd, `--ulimit nofile` in Docker), or run fewer stages in one process."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_limit_of_this_process_is_named_and_only_once() {
        let explain = |errno| explained(explained(format!("cannot use x: {}", io::Error::from(errno))));
        let named = [Errno::MFILE, Errno::NFILE, Errno::NOSPC].map(|it| explain(it).matches("ulimit -Hn").count());
        assert_eq!(named, [1, 0, 0]);
    }
}
