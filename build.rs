//! Tests that read the public data sets show as ignored unless their folder is named.

fn main() {
    println!("cargo::rerun-if-env-changed=ONCEFLOW_TEST_DATA");
    println!("cargo::rustc-check-cfg=cfg(test_data, fuzzing)");
    if std::env::var_os("ONCEFLOW_TEST_DATA").is_some() {
        println!("cargo::rustc-cfg=test_data");
    }
}
