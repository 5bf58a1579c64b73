//! A server's jars, fetched once through Maven into the user's cache folder.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::KAFKA_VERSION;
use super::error::{DevError, cannot};
use super::server::Server;

const POM: &str = include_str!("pom.xml");

/// The folder of jars. It appears by a rename, so if it exists it is whole.
pub fn fetch_once(server: Server, version: &str) -> Result<PathBuf, DevError> {
    let cache = dirs::cache_dir().ok_or(DevError::NoCacheFolder(server))?.join("onceflow");
    let jars = cache.join(format!("{}-{version}", server.slug()));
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
        download(server, version, project.path())?;
        fs::rename(project.path().join("target/dependency"), &jars).map_err(cannot_write())?;
    }
    Ok(jars)
}

/// Either goal leaves the jars in `target/dependency`.
fn download(server: Server, version: &str, project: &Path) -> Result<(), DevError> {
    let bundle = format!("-Dartifact=io.apicurio:apicurio-registry-app:{version}.Final:tar.gz:all");
    let (goal, kafka_version) = match server {
        // Kafka 3 brings a second logger, and would then log nothing.
        Server::Kafka => (["dependency:copy-dependencies", "-DexcludeArtifactIds=slf4j-reload4j"], version),
        Server::Registry => (["dependency:unpack", &bundle], KAFKA_VERSION),
    };
    let maven = Command::new("mvn")
        .args(["--batch-mode", "--quiet", "--strict-checksums"])
        .args(goal)
        .arg(format!("-Dkafka.version={kafka_version}"))
        .current_dir(project)
        .output();
    match maven {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let said = [output.stdout, output.stderr].concat();
            Err(DevError::FetchFailed(server, String::from_utf8_lossy(&said).trim().to_owned()))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Err(DevError::MavenMissing(server)),
        Err(error) => Err(cannot("run mvn")(error)),
    }
}
