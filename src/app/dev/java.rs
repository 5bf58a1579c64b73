//! Finds a Java that can run the broker and the registry.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::error::{DevError, cannot};

pub const OLDEST_RELEASE: u32 = 17;

/// `JAVA_HOME` comes before the `PATH`, as it does for Maven and for Kafka's own scripts.
pub fn find() -> Result<PathBuf, DevError> {
    let java = match std::env::var_os("JAVA_HOME") {
        Some(home) if !home.is_empty() => Path::new(&home).join("bin/java"),
        _ => PathBuf::from("java"),
    };
    let output = match Command::new(&java).arg("-version").output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(DevError::JavaMissing(java)),
        other => other.map_err(cannot(format!("run {}", java.display())))?,
    };
    let banner = String::from_utf8_lossy(&output.stderr);
    let version_line = banner.lines().find(|line| line.contains(" version \"")).unwrap_or(banner.trim());
    match release(version_line) {
        Some(OLDEST_RELEASE..) => Ok(java),
        _ => Err(DevError::JavaUnfit { java, says: version_line.to_owned() }),
    }
}

/// Java 8 and older call themselves 1.x, which is too old either way.
fn release(version_line: &str) -> Option<u32> {
    let (_, version) = version_line.split_once('"')?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::release;

    #[test]
    fn reads_the_release_from_each_style_of_banner() {
        assert_eq!(release(r#"openjdk version "17.0.15" 2025-04-15"#), Some(17));
        assert_eq!(release(r#"openjdk version "26-ea" 2026-03-17"#), Some(26));
        assert_eq!(release(r#"java version "1.8.0_402""#), Some(1));
        assert_eq!(release("Unable to locate a Java Runtime."), None);
    }
}
