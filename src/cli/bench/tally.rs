//! What a run's calls came to.

use crate::cli::client::Client;
use crate::cli::output::{label, percent, printable};
use crate::pb::{Freshness, GetResponse, Tier};
use hdrhistogram::Histogram;
use std::collections::BTreeMap;
use std::time::Duration;
use tonic::Status;
use tonic_types::StatusExt;

pub struct Tally {
    /// Of every call, failed or not.
    microseconds: Histogram<u64>,
    answers: BTreeMap<(Tier, Freshness), u64>,
    absent: u64,
    failures: BTreeMap<String, u64>,
    first_failure: Option<String>,
}

impl Default for Tally {
    fn default() -> Self {
        let microseconds = Histogram::new_with_max(3_600_000_000, 3).expect("the bounds are valid");
        Self { microseconds, answers: BTreeMap::new(), absent: 0, failures: BTreeMap::new(), first_failure: None }
    }
}

impl Tally {
    pub fn answered(&mut self, took: Duration, answers: &[GetResponse]) {
        self.microseconds.saturating_record(took.as_micros() as u64);
        for answer in answers {
            *self.answers.entry((answer.tier(), answer.freshness())).or_default() += 1;
            self.absent += u64::from(!answer.found);
        }
    }

    pub fn failed(&mut self, took: Duration, status: Status, client: &Client) {
        self.microseconds.saturating_record(took.as_micros() as u64);
        let reason = status.get_details_error_info().map_or_else(|| format!("{:?}", status.code()), |info| info.reason);
        *self.failures.entry(reason).or_default() += 1;
        self.first_failure.get_or_insert_with(|| client.describe(status));
    }

    pub fn calls(&self) -> u64 {
        self.microseconds.len()
    }

    pub fn first_failure(&self) -> Option<&str> {
        self.first_failure.as_deref()
    }

    pub fn report(&self, took: Duration) -> Report {
        let (mut tiers, mut freshness) = (BTreeMap::new(), BTreeMap::new());
        for ((tier, fresh), count) in &self.answers {
            *tiers.entry(label(tier.as_str_name())).or_default() += count;
            *freshness.entry(label(fresh.as_str_name())).or_default() += count;
        }
        let at = |quantile| self.microseconds.value_at_quantile(quantile) as f64 / 1000.0;
        let mean = self.microseconds.mean().round() / 1000.0;
        Report {
            seconds: took.as_secs_f64(),
            calls: self.calls(),
            keys: self.answers.values().sum(),
            absent: self.absent,
            latency_ms: Percentiles { mean, p50: at(0.5), p90: at(0.9), p99: at(0.99), p999: at(0.999), max: at(1.0) },
            tiers,
            freshness,
            failures: self.failures.clone(),
        }
    }
}

#[derive(serde::Serialize)]
pub struct Report {
    seconds: f64,
    calls: u64,
    keys: u64,
    absent: u64,
    latency_ms: Percentiles,
    tiers: BTreeMap<String, u64>,
    freshness: BTreeMap<String, u64>,
    failures: BTreeMap<String, u64>,
}

#[derive(serde::Serialize)]
struct Percentiles {
    mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    pub fn json(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }

    pub fn text(&self) -> String {
        let Self { seconds, calls, keys, latency_ms: Percentiles { mean, p50, p90, p99, p999, max }, .. } = self;
        let shares = |counts: &BTreeMap<String, u64>, whole: u64| {
            let shares =
                counts.iter().map(|(name, count)| format!("{} {count} ({})", printable(name), percent(*count, whole)));
            if counts.is_empty() { "none".into() } else { shares.collect::<Vec<_>>().join(", ") }
        };
        [
            format!("Calls      {calls} in {seconds:.1} s, {:.0} a second", *calls as f64 / seconds),
            format!(
                "Keys       {keys}, {:.0} a second, {} absent",
                *keys as f64 / seconds,
                percent(self.absent, *keys)
            ),
            format!("Latency    mean {mean}, p50 {p50}, p90 {p90}, p99 {p99}, p99.9 {p999}, max {max} ms"),
            format!("Tiers      {}", shares(&self.tiers, *keys)),
            format!("Freshness  {}", shares(&self.freshness, *keys)),
            format!("Failures   {}\n", shares(&self.failures, *calls)),
        ]
        .join("\n")
    }
}
