//! The answer to one scrape. Series come stage by stage, and the format wants them metric by metric. Each part of a
//! stage adds its share under the same labels: counters and histograms add up, and the greatest gauge counts.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::histogram::Histogram;

pub type MetricLabel<'l> = (&'static str, &'l str);

#[derive(Debug, Default)]
pub struct MetricsPage {
    /// The labels that come before a series' own.
    scope: Vec<(&'static str, String)>,
    metrics: Vec<Metric>,
}

#[derive(Debug)]
struct Metric {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: BTreeMap<Vec<(&'static str, String)>, MetricValue>,
}

#[derive(Debug)]
enum MetricValue {
    Counter(f64),
    Gauge(f64),
    Histogram(Histogram),
}

impl MetricsPage {
    /// Series have these labels from now on.
    pub fn enter(&mut self, scope: &[MetricLabel<'_>]) {
        self.scope = owned(scope).collect();
    }

    /// Its name gains `_total`.
    pub fn counter(&mut self, name: &'static str, help: &'static str, labels: &[MetricLabel<'_>], value: f64) {
        self.add((name, help, MetricType::Counter), labels, MetricValue::Counter(value));
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str, labels: &[MetricLabel<'_>], value: impl Into<f64>) {
        self.add((name, help, MetricType::Gauge), labels, MetricValue::Gauge(value.into()));
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str, labels: &[MetricLabel<'_>], value: &Histogram) {
        self.add((name, help, MetricType::Histogram), labels, MetricValue::Histogram(value.clone()));
    }

    fn add(
        &mut self,
        (name, help, kind): (&'static str, &'static str, MetricType),
        labels: &[MetricLabel<'_>],
        value: MetricValue,
    ) {
        let labels = self.scope.iter().cloned().chain(owned(labels)).collect();
        let Some(metric) = self.metrics.iter_mut().find(|metric| metric.name == name) else {
            return self.metrics.push(Metric { name, help, kind, series: [(labels, value)].into() });
        };
        match (metric.series.get_mut(&labels), value) {
            (Some(MetricValue::Counter(sum)), MetricValue::Counter(value)) => *sum += value,
            (Some(MetricValue::Gauge(most)), MetricValue::Gauge(value)) => *most = most.max(value),
            (Some(MetricValue::Histogram(sum)), MetricValue::Histogram(value)) => sum.add(&value),
            (_, value) => _ = metric.series.insert(labels, value),
        }
    }

    /// Writes Prometheus's own text format, since `promtool` does not take OpenMetrics.
    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("onceflow"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

fn owned(labels: &[MetricLabel<'_>]) -> impl Iterator<Item = (&'static str, String)> {
    labels.iter().map(|&(name, value)| (name, value.to_owned()))
}

impl Collector for MetricsPage {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Metric { name, help, kind, series } in &self.metrics {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let mut encoder = family.encode_family(labels)?;
                match value {
                    MetricValue::Counter(value) => encoder.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    MetricValue::Gauge(value) => encoder.encode_gauge(value)?,
                    MetricValue::Histogram(value) => {
                        let buckets = Vec::from_iter(value.buckets());
                        encoder.encode_histogram::<NoLabelSet>(value.sum, value.count(), &buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}
