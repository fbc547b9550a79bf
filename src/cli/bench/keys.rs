//! Which keys a run asks for, and in what order.

use crate::cli::client::read_text;
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Ask for the int keys from 1 to N
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    /// Ask for this file's keys, one a line
    #[arg(long, value_name = "FILE", conflicts_with = "keys")]
    key_file: Option<PathBuf>,
    /// How keys are picked [default: zipf, or sequential with --key-file]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    distribution: Option<Distribution>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Distribution {
    /// The nth key about 1/n as often as the first
    Zipf,
    /// Each key as often as any other
    Uniform,
    /// In order, round and round
    Sequential,
    /// In order, and the run ends with the last
    Once,
}

pub struct Keys {
    count: u64,
    /// Empty when the keys are the numbers from 1.
    listed: Vec<String>,
    distribution: Distribution,
}

impl Args {
    pub fn load(&self) -> Result<Keys, String> {
        let Some(file) = &self.key_file else {
            let distribution = self.distribution.unwrap_or(Distribution::Zipf);
            return Ok(Keys { count: self.keys, listed: Vec::new(), distribution });
        };
        let listed: Vec<_> =
            read_text(file)?.lines().filter(|line| !line.trim().is_empty()).map(String::from).collect();
        if listed.is_empty() {
            return Err(format!("{} holds no key", file.display()));
        }
        let distribution = self.distribution.unwrap_or(Distribution::Sequential);
        Ok(Keys { count: listed.len() as u64, listed, distribution })
    }
}

impl Keys {
    /// The key at this position of the run, unless the keys have run out.
    pub fn pick(&self, position: u64, random: &mut fastrand::Rng) -> Option<String> {
        let index = match self.distribution {
            // Uniform in the logarithm, which gives rank n a weight of ln(1 + 1/n).
            Distribution::Zipf => ((self.count as f64 + 1.0).powf(random.f64()) as u64).clamp(1, self.count) - 1,
            Distribution::Uniform => random.u64(..self.count),
            Distribution::Sequential => position % self.count,
            Distribution::Once => (position < self.count).then_some(position)?,
        };
        Some(self.listed.get(index as usize).cloned().unwrap_or_else(|| (index + 1).to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::{Distribution, Keys};

    #[test]
    fn each_distribution_has_its_shape() {
        for (distribution, expected) in [
            (Distribution::Zipf, [6000, 3510, 2490]),
            (Distribution::Uniform, [4000; 3]),
            (Distribution::Sequential, [4000; 3]),
            (Distribution::Once, [1; 3]),
        ] {
            let (keys, mut random) = (Keys { count: 3, listed: Vec::new(), distribution }, fastrand::Rng::with_seed(1));
            let mut counts = [0u32; 3];
            for key in (0..12_000).filter_map(|position| keys.pick(position, &mut random)) {
                counts[key.parse::<usize>().unwrap() - 1] += 1;
            }
            assert!(counts.iter().zip(expected).all(|(got, wanted)| got.abs_diff(wanted) <= wanted / 20), "{counts:?}");
        }
    }
}
