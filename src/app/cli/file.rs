//! The topology file and `--stage`, which nearly every command takes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Usage;
use crate::base::text;
use crate::expr::ENUM_MISTAKE;
use crate::format::codec::Codecs;
use crate::kafka::Cluster;
use crate::ops::inspect::{ClaimStore, TopicLog};
use crate::plan::{Plan, Stage, file_stages};
use crate::store::objects::ClaimCheck;
use crate::topology::{self, Environment, LatestSchemas, Reach};

#[derive(clap::Args)]
pub struct FileArgs {
    /// The topology file
    pub file: PathBuf,
    /// One of its stages. A command that works on one needs this if the file has several
    #[arg(long)]
    pub stage: Option<String>,
}

#[derive(clap::Args)]
pub struct ReportArgs {
    #[command(flatten)]
    pub file: FileArgs,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

pub struct Loaded {
    pub plan: Plan,
    /// This holds the parts of the stage that `--stage` names, or else of all, in flow order.
    pub chosen: Vec<Arc<Stage>>,
}

pub fn environment() -> Environment {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Arc::new(variables.collect())
}

/// Reads a topology, or a file of cases or replies.
pub fn read(path: &Path) -> Result<String, Usage> {
    text::read_file(path, topology::MAX_FILE_BYTES).map_err(unreadable(path))
}

pub fn unreadable(path: &Path) -> impl FnOnce(std::io::Error) -> Usage {
    move |error| Usage(format!("cannot read {}: {error}", path.display()))
}

impl FileArgs {
    pub fn load(&self) -> anyhow::Result<Loaded> {
        self.load_for(Reach::Cluster)
    }

    pub fn load_for(&self, reach: Reach) -> anyhow::Result<Loaded> {
        self.load_knowing(reach, &LatestSchemas::new())
    }

    pub fn load_knowing(&self, reach: Reach, latest: &LatestSchemas) -> anyhow::Result<Loaded> {
        self.choose(topology::compile(&read(&self.file)?, &self.file, environment(), reach, latest)?)
    }

    /// Holds the comparisons with enums against the schemas of the sources' subjects. Any other mistake that those
    /// show fails a record in the open, and may not apply to records of earlier versions.
    pub fn check_enums(&self, loaded: &Loaded) -> anyhow::Result<()> {
        let latest = crate::ops::schemas::source_schemas(&loaded.plan, &loaded.stages());
        if latest.is_empty() {
            return Ok(());
        }
        let compiled = topology::compile(&read(&self.file)?, &self.file, environment(), Reach::Cluster, &latest);
        compiled.err().and_then(|mistakes| mistakes.beginning_with(ENUM_MISTAKE)).map_or(Ok(()), |it| Err(it.into()))
    }

    pub fn choose(&self, plan: Plan) -> anyhow::Result<Loaded> {
        let wanted = |stage: &&Arc<Stage>| self.stage.as_ref().is_none_or(|name| *name == stage.name);
        let chosen: Vec<_> = plan.stages.iter().filter(wanted).cloned().collect();
        if let (Some(name), []) = (&self.stage, &chosen[..]) {
            return Err(Usage(format!("there is no stage `{name}`; the file has {}", names(&plan))).into());
        }
        Ok(Loaded { plan, chosen })
    }
}

impl Loaded {
    pub fn stages(&self) -> Vec<&Stage> {
        self.chosen.iter().map(Arc::as_ref).collect()
    }

    /// Returns its first part.
    pub fn one_stage(&self) -> Result<&Arc<Stage>, Usage> {
        match Vec::from_iter(file_stages(&self.chosen))[..] {
            [stage] => Ok(stage),
            _ => Err(Usage(format!("choose a stage with `--stage`; the file has {}", names(&self.plan)))),
        }
    }

    pub fn connect(&self) -> anyhow::Result<Arc<Cluster>> {
        Ok(Arc::new(Cluster::connect(&self.plan.kafka, &self.plan.control_topic())?))
    }

    pub fn log(&self, topic: &str) -> anyhow::Result<TopicLog> {
        TopicLog::open(&Cluster::connect(&self.plan.kafka, topic)?, &self.chosen[0].group, topic)
    }

    /// Takes the store of a stage that writes the topic, or else of one that reads it.
    pub fn claim_store_of(&self, topic: &str) -> anyhow::Result<Option<ClaimStore>> {
        let stages = || self.plan.stages();
        let targets = stages().flat_map(|stage| stage.targets().filter(move |it| stage.topic(it.output) == topic));
        let readers = stages().filter(|stage| stage.source.topics.iter().any(|source| source.name == topic));
        let stores = readers.filter_map(|stage| stage.source.claim_check.clone());
        let read = stores.map(|store| ClaimCheck { store, above: ClaimCheck::DEFAULT_ABOVE });
        targets.filter_map(|target| target.claim_check.clone()).chain(read).next().map(ClaimStore::new).transpose()
    }

    /// Takes the codecs of the chosen stages, or else of the others, or else JSON. Records are read as
    /// they were written, since a reader's schema would hide fields.
    pub fn codecs_of(&self, topic: &str) -> Codecs {
        let uses = || self.stages().into_iter().chain(self.plan.stages()).filter_map(|stage| stage.codecs_of(topic));
        let best = uses().find(|codecs| codecs.value.schema.is_some()).or_else(|| uses().next());
        best.map_or_else(|| Codecs::default_for(topic), |codecs| codecs.with(|codec| codec.reader = None))
    }
}

fn names(plan: &Plan) -> String {
    Vec::from_iter(file_stages(&plan.stages).map(|stage| format!("`{}`", stage.name))).join(", ")
}
