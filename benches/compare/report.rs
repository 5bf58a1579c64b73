//! Medians and ratios with their spread, as a Markdown table and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, fs, thread};

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::contender::Contender;
use crate::workloads::{Kind, Sizes};

/// The variant of a workload against which its others are set.
pub const BASE: &str = "base";

pub struct Measure {
    variant: Option<&'static str>,
    name: &'static str,
    unit: &'static str,
    value: f64,
}

impl Measure {
    pub fn new(name: &'static str, unit: &'static str, value: f64) -> Measure {
        Measure { variant: None, name, unit, value }
    }

    /// For a workload that takes the same measures of several variants.
    pub fn of_variant(self, variant: &'static str) -> Measure {
        Measure { variant: Some(variant), ..self }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(variant) = self.variant {
            write!(f, "{variant}: ")?;
        }
        write!(f, "{} {} {}", self.name, rounded(self.value), self.unit)
    }
}

pub struct Report {
    machine: String,
    started: jiff::Timestamp,
    sizes: Sizes,
    rows: Vec<Row>,
}

struct Row {
    workload: Kind,
    variant: Option<&'static str>,
    name: &'static str,
    unit: &'static str,
    /// One value a round.
    runs: BTreeMap<Contender, Vec<f64>>,
}

/// A median with the least and the greatest round.
#[derive(Serialize)]
struct Spread {
    median: f64,
    min: f64,
    max: f64,
}

impl Report {
    pub fn new(sizes: Sizes) -> Report {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name\t: ")).unwrap_or("an unknown CPU");
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Report {
            machine: format!("{cores} cores of {model}"),
            started: jiff::Timestamp::now(),
            sizes,
            rows: Vec::new(),
        }
    }

    pub fn add(&mut self, workload: Kind, contender: Contender, measures: &[Measure]) {
        for &Measure { variant, name, unit, value } in measures {
            match self.rows.iter_mut().find(|row| row.is(workload, variant, name)) {
                Some(row) => row.runs.entry(contender).or_default().push(value),
                None => self.rows.push(Row { workload, variant, name, unit, runs: [(contender, vec![value])].into() }),
            }
        }
    }

    /// Adds a variant that has each measure's geometric mean over the others. The ratio of two such means is the
    /// geometric mean of the ratios.
    pub fn add_geometric_means(&mut self, workload: Kind) {
        let mut logarithms = BTreeMap::<_, Vec<f64>>::new();
        for row in self.rows.iter().filter(|row| row.workload == workload) {
            for (&contender, runs) in &row.runs {
                logarithms.entry((row.name, row.unit, contender)).or_default().push(quantile(runs, 0.5).ln());
            }
        }
        for ((name, unit, contender), logarithms) in logarithms {
            let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
            self.add(workload, contender, &[Measure::new(name, unit, mean).of_variant("geometric mean")]);
        }
    }

    /// By workload. Each entry stands alone, so that entries of several runs can share a file.
    pub fn to_json(&self) -> Map<String, Value> {
        let entry = |rows: &[Row]| {
            json!({
                "run": format!("{:.0}", self.started),
                "machine": self.machine,
                "sizes": self.sizes,
                "results": Vec::from_iter(rows.iter().map(|row| self.row_to_json(row))),
            })
        };
        let workloads = self.rows.chunk_by(|a, b| a.workload == b.workload);
        workloads.map(|rows| (rows[0].workload.to_string(), entry(rows))).collect()
    }

    fn row_to_json(&self, row: &Row) -> Value {
        json!({
            "variant": row.variant,
            "measure": row.name,
            "unit": row.unit,
            "runs": row.runs,
            "summary": row.summaries(),
            "onceflow_over": row.ratios(),
            "onceflow_over_baseline": self.over_baseline(row),
        })
    }

    /// The same measure in the base variant, or else in the workload's baseline.
    fn baseline(&self, row: &Row) -> Option<&Row> {
        let (workload, variant) = match row.variant {
            Some(BASE) => return None,
            Some(_) => (row.workload, Some(BASE)),
            None => (row.workload.baseline()?, None),
        };
        self.rows.iter().find(|it| it.is(workload, variant, row.name))
    }

    /// onceflow's figure over its own in the baseline, if it ran both.
    fn over_baseline(&self, row: &Row) -> Option<Spread> {
        let baseline = self.baseline(row)?;
        Some(Spread::of_ratio(row.runs.get(&Contender::Onceflow)?, baseline.runs.get(&Contender::Onceflow)?))
    }
}

impl Row {
    fn is(&self, workload: Kind, variant: Option<&str>, name: &str) -> bool {
        self.workload == workload && self.variant == variant && self.name == name
    }

    fn label(&self) -> String {
        self.variant.map_or(self.workload.to_string(), |variant| format!("{}, {variant}", self.workload))
    }

    fn summaries(&self) -> BTreeMap<Contender, Spread> {
        self.runs.iter().map(|(&contender, runs)| (contender, Spread::of(runs))).collect()
    }

    /// onceflow's median over each peer's.
    fn ratios(&self) -> BTreeMap<Contender, Spread> {
        let Some(ours) = self.runs.get(&Contender::Onceflow) else { return BTreeMap::new() };
        let peers = self.runs.iter().filter(|&(&contender, _)| contender != Contender::Onceflow);
        peers.map(|(&peer, theirs)| (peer, Spread::of_ratio(ours, theirs))).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let contenders: BTreeSet<_> = self.rows.iter().flat_map(|row| row.runs.keys().copied()).collect();
        let peers: BTreeSet<_> = self.rows.iter().flat_map(|row| row.ratios().into_keys()).collect();
        let mut header = vec!["Workload".to_owned(), "Measure".to_owned()];
        header.extend(contenders.iter().map(Contender::to_string));
        header.extend(peers.iter().map(|peer| format!("onceflow / {peer}")));
        let mut table = vec![header];
        for row in &self.rows {
            let cell = |spread: Option<&Spread>| spread.map(Spread::to_string).unwrap_or_default();
            let mut cells = vec![row.label(), format!("{}, {}", row.name, row.unit)];
            cells.extend(contenders.iter().map(|contender| cell(row.summaries().get(contender))));
            cells.extend(peers.iter().map(|peer| cell(row.ratios().get(peer))));
            table.push(cells);
        }

        let width = |column: usize| table.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..table[0].len()).map(width).collect();
        table.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        writeln!(f, "\nMedians (least–greatest round) on {}:\n", self.machine)?;
        for cells in table {
            let padded: Vec<_> = cells.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
            writeln!(f, "| {} |", padded.join(" | "))?;
        }
        for rows in self.rows.chunk_by(|a, b| a.label() == b.label()) {
            let ratio = |row: &Row| Some(format!("{} {}", row.name, self.over_baseline(row)?));
            let ratios = Vec::from_iter(rows.iter().filter_map(ratio));
            if let Some(baseline) = self.baseline(&rows[0]).filter(|_| !ratios.is_empty()) {
                let (label, baseline) = (rows[0].label(), baseline.label());
                writeln!(f, "\nonceflow's {label} over its own {baseline}: {}.", ratios.join(", "))?;
            }
        }
        Ok(())
    }
}

impl Spread {
    fn of(values: &[f64]) -> Spread {
        Spread { median: quantile(values, 0.5), min: quantile(values, 0.0), max: quantile(values, 1.0) }
    }

    /// One median over the other. The spread is that of the ratios within a round.
    fn of_ratio(above: &[f64], below: &[f64]) -> Spread {
        let by_round: Vec<f64> = above.iter().zip(below).map(|(above, below)| above / below).collect();
        Spread { median: quantile(above, 0.5) / quantile(below, 0.5), ..Spread::of(&by_round) }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&rounded(self.median))?;
        if self.min < self.max {
            write!(f, " ({}–{})", rounded(self.min), rounded(self.max))?;
        }
        Ok(())
    }
}

/// Interpolates between the two nearest values.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() - 1) as f64 * share;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

fn rounded(value: f64) -> String {
    match value {
        100.0.. => HumanCount(value.round() as u64).to_string(),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
