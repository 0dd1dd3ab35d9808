//! Timing one kind of request, in the same way for all three.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use serde::Serialize;

/// Before each timed part, for the servers to get over the set-up and the checks.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Load {
    pub samples: usize,
    pub burst: usize,
    pub in_flight: usize,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figures {
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub burst_per_s: f64,
}

impl Load {
    /// The untimed requests that open the connections and warm the caches.
    fn warm_up(self) -> usize {
        self.in_flight
    }

    pub fn requests(self) -> usize {
        self.warm_up() + self.samples + self.burst
    }

    /// Calls `request` with each number below [`requests`](Self::requests). `settle` runs
    /// before each timed part, so that the work left by the last is not counted in it.
    pub async fn measure(
        self,
        request: impl AsyncFn(usize) -> anyhow::Result<()>,
        settle: impl AsyncFn() -> anyhow::Result<()>,
    ) -> anyhow::Result<Figures> {
        let singles = self.warm_up()..self.warm_up() + self.samples;
        self.together(0..singles.start, &request).await?;

        settle().await?;
        tokio::time::sleep(QUIET).await;
        let mut times = Vec::with_capacity(self.samples);
        for number in singles.clone() {
            let started = Instant::now();
            request(number).await?;
            times.push(started.elapsed());
        }

        settle().await?;
        tokio::time::sleep(QUIET).await;
        let started = Instant::now();
        self.together(singles.end..self.requests(), &request).await?;
        let burst_per_s = (self.burst as f64 / started.elapsed().as_secs_f64()).round();

        let times = Latencies::new(times);
        Ok(Figures {
            p50_ms: times.percentile_ms(50),
            p99_ms: times.percentile_ms(99),
            burst_per_s,
        })
    }

    pub async fn together(
        self,
        numbers: Range<usize>,
        request: &impl AsyncFn(usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        futures::stream::iter(numbers)
            .map(|number| request(number))
            .buffer_unordered(self.in_flight)
            .try_collect()
            .await
    }
}

pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn new(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        Self(times)
    }

    /// By nearest rank, to the microsecond.
    pub fn percentile_ms(&self, percent: usize) -> f64 {
        let rank = (self.0.len() * percent).div_ceil(100).saturating_sub(1);
        self.0.get(rank).map_or(f64::NAN, |time| time.as_micros() as f64 / 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let times = Latencies::new((1..=200).rev().map(Duration::from_millis).collect());
        assert_eq!(
            [50, 99, 100].map(|percent| times.percentile_ms(percent)),
            [100.0, 198.0, 200.0]
        );
    }
}
