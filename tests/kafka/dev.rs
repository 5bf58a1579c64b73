//! `onceflow dev` and `onceflow demo`, which start brokers of their own.

use std::fs::{self, Permissions};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Project, Registry, wait_until};

/// A project whose temporary files all land in its `tmp` folder.
fn with_own_tmp() -> Project {
    let project = Project::offline("");
    let tmp = project.path().join("tmp");
    fs::create_dir(&tmp).unwrap();
    project.with_env("TMPDIR", tmp.to_str().unwrap())
}

fn temporary_files(project: &Project) -> usize {
    fs::read_dir(project.path().join("tmp")).unwrap().count()
}

#[test]
fn killing_dev_leaves_no_broker_and_no_data() {
    let project = with_own_tmp();
    let mut dev = project.start("dev --port 0 --json");
    dev.wait_for_log("}\n", 1);
    let ready: serde_json::Value = serde_json::from_str(dev.log().lines().last().unwrap()).unwrap();
    let brokers = ready["brokers"].as_str().unwrap();
    assert!(TcpStream::connect(brokers).is_ok());
    assert_eq!(temporary_files(&project), 1);

    dev.kill9();
    wait_until("the broker's data is gone", || temporary_files(&project) == 0);
    assert!(TcpStream::connect(brokers).is_err());
}

#[test]
fn dev_runs_a_registry_beside_the_broker_until_it_is_killed() {
    let project = with_own_tmp();
    let mut dev = project.start("dev --port 0 --registry --registry-port 0 --json");
    dev.wait_for_log("}\n", 1);
    let ready: serde_json::Value = serde_json::from_str(dev.log().lines().last().unwrap()).unwrap();
    let url = ready["registry"].as_str().unwrap();
    let address = url.strip_prefix("http://").unwrap().strip_suffix("/apis/ccompat/v6").unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{url}");
    assert!(ready["registryPid"].is_u64() && ready["registryPid"] != ready["pid"], "{ready}");
    assert!(TcpStream::connect(ready["brokers"].as_str().unwrap()).is_ok());
    let registry = Registry { url: url.to_owned() };
    registry.register("names-value", "AVRO", r#""string""#, &[]);
    assert_eq!(registry.versions("names-value"), [1]);

    dev.kill9();
    wait_until("the files of both are gone", || temporary_files(&project) == 0);
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn a_taken_port_is_named_with_its_flag() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    for (command, flag) in [("dev", "--port"), ("dev --port 0 --registry", "--registry-port")] {
        let refused = Project::offline("").run(&format!("{command} {flag} {port}")).exited_with(1);
        refused.saying(&format!("port {port} is taken")).saying(&format!("another {flag} "));
    }
}

#[test]
fn a_bad_setting_shows_kafkas_complaint() {
    let project = with_own_tmp();
    project.run("dev --port 0 --set num.partitions=many").exited_with(1).saying("Invalid value many");
    assert_eq!(temporary_files(&project), 0);
}

#[test]
fn a_missing_or_old_java_is_explained() {
    let project = Project::offline("").with_env("JAVA_HOME", ".");
    project.run("dev --port 0").exited_with(1).saying("needs Java 17 or later").saying("was not found");

    fs::create_dir(project.path().join("bin")).unwrap();
    let java = project.write("bin/java", "#!/bin/sh\necho 'openjdk version \"11.0.2\"' >&2\n");
    fs::set_permissions(java, Permissions::from_mode(0o755)).unwrap();
    project.run("dev --port 0").exited_with(1).saying("needs Java 17 or later").saying("11.0.2");
}

#[test]
fn the_demo_accounts_for_every_order_and_cleans_up() {
    let project = with_own_tmp();
    let said = project.run("demo").succeeded().stdout;
    let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
    let waiting = ["ord-42 waits", "ord-1039 is held", "1,342 orders of other customers", "ord-42, then ord-1039."];
    let counts = ["in 6,000", "= delivered 5,376", "+ filtered 600", "+ dead-lettered 24"];
    let flaws = ["0 lost, 0 repeated", "5,376 charges: 0 missing, 0 too many, 0 out of order"];
    for figure in waiting.into_iter().chain(counts).chain(flaws) {
        assert!(said.contains(figure), "`{figure}` is not in: {said}");
    }
    assert!(!said.contains("and 0 repeated an"), "no call put its Idempotency-Key to use: {said}");
    assert!(!said.contains("left 0 uncommitted"), "the kill missed its transaction: {said}");
    assert_eq!(temporary_files(&project), 0);
}
