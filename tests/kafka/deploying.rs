//! What can be run of `deploy/` and `docs/deploy.md` without Docker or Kubernetes.

use crate::support::Project;

#[test]
fn the_config_map_holds_a_valid_topology_whose_variables_the_pod_sets() {
    let (_, indented) =
        include_str!("../../deploy/kubernetes/config-map.yaml").split_once("topology.yaml: |\n").unwrap();
    let topology: String = indented.lines().map(|line| format!("{}\n", line.strip_prefix("    ").unwrap())).collect();
    let variables = [("KAFKA_BROKERS", "kafka:9092"), ("ONCEFLOW_ADMIN_TOKEN", "open-sesame")];
    let mut project = Project::offline(&topology);
    for (name, value) in variables {
        assert!(include_str!("../../deploy/kubernetes/stateful-set.yaml").contains(&format!("- name: {name}\n")));
        project = project.with_env(name, value);
    }
    project.run("check topology.yaml").succeeded();
}
