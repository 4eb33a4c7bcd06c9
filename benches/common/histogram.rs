//! A histogram of waits that records without allocating and is accurate to 2%.

use std::time::Duration;

/// Each doubling of the value is split into `1 << PRECISION` buckets.
const PRECISION: u32 = 5;
/// Enough doublings for an hour of nanoseconds.
const BUCKETS: usize = 40 << PRECISION;

pub struct Histogram {
    pub buckets: Vec<u64>,
    pub longest: Duration,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { buckets: vec![0; BUCKETS], longest: Duration::ZERO }
    }
}

impl Histogram {
    pub fn record(&mut self, wait: Duration) {
        let nanos = wait.as_nanos() as u64;
        let shift = (nanos | 1).ilog2().saturating_sub(PRECISION);
        self.buckets[((shift as usize) << PRECISION) + (nanos >> shift) as usize] += 1;
        self.longest = self.longest.max(wait);
    }

    pub fn merge(&mut self, other: &Self) {
        for (mine, theirs) in self.buckets.iter_mut().zip(&other.buckets) {
            *mine += theirs;
        }
        self.longest = self.longest.max(other.longest);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// The middle of the bucket that holds the wait which `share` of all waits do not exceed.
    pub fn quantile(&self, share: f64) -> Duration {
        let rank = (self.count() as f64 * share).ceil() as u64;
        let mut seen = 0;
        let below = self.buckets.iter().take_while(|&&count| {
            seen += count;
            seen < rank
        });
        let bucket = below.count();
        let shift = (bucket >> PRECISION).saturating_sub(1);
        let floor = ((bucket - (shift << PRECISION)) as u64) << shift;
        Duration::from_nanos(floor + (1 << shift) / 2).min(self.longest)
    }
}
