//! A server's jars, fetched once through Maven into the user's cache folder.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::error::{DevError, cannot};
use super::server::Server;

const POM: &str = include_str!("pom.xml");

/// Returns the folder of jars. It appears by a rename, so if it exists it is whole. `maven_args` must leave the jars
/// in `target/dependency`.
pub fn fetch_once(server: Server, version: &str, maven_args: &[&str]) -> Result<PathBuf, DevError> {
    let cache = dirs::cache_dir().ok_or(DevError::NoCacheFolder(server))?.join("onceflow");
    let jars = cache.join(format!("{}-{version}", server.slug));
    if jars.is_dir() {
        return Ok(jars);
    }
    let cannot_write = || cannot(format!("write to {}", cache.display()));
    fs::create_dir_all(&cache).map_err(cannot_write())?;
    // Two Mavens at once can damage the local repository that they share.
    let lock = File::create(cache.join("fetch.lock")).map_err(cannot_write())?;
    lock.lock().map_err(cannot_write())?;
    if !jars.is_dir() {
        tracing::info!("fetching {server} {version} through Maven into {}, once", jars.display());
        let project = tempfile::tempdir_in(&cache).map_err(cannot_write())?;
        fs::write(project.path().join("pom.xml"), POM).map_err(cannot_write())?;
        download(server, maven_args, project.path())?;
        fs::rename(project.path().join("target/dependency"), &jars).map_err(cannot_write())?;
    }
    Ok(jars)
}

fn download(server: Server, args: &[&str], project: &Path) -> Result<(), DevError> {
    let mut maven = Command::new("mvn");
    match maven.args(["--batch-mode", "--quiet", "--strict-checksums"]).args(args).current_dir(project).output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let said = [output.stdout, output.stderr].concat();
            Err(DevError::FetchFailed(server, String::from_utf8_lossy(&said).trim().to_owned()))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Err(DevError::MavenMissing(server)),
        Err(error) => Err(cannot("run mvn")(error)),
    }
}
