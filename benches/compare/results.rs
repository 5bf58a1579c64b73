//! A JSON file of figures, in which each run replaces only the workloads that it ran.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context;
use serde_json::{Map, Value};

use crate::report::Report;

pub struct Results<'a> {
    file: &'a Path,
    workloads: Map<String, Value>,
}

impl<'a> Results<'a> {
    pub fn open(file: &'a Path) -> anyhow::Result<Self> {
        let workloads = match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Map::new()),
            read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        Ok(Results { file, workloads: workloads.with_context(|| format!("cannot read {}", file.display()))? })
    }

    pub fn update(&mut self, report: &Report) -> anyhow::Result<()> {
        self.workloads.extend(report.to_json());
        let json = serde_json::to_string_pretty(&self.workloads)? + "\n";
        fs::write(self.file, json).with_context(|| format!("cannot write {}", self.file.display()))
    }
}
