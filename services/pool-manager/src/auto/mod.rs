//! Sizing a pool from its claims. No I/O, and no clock: `simmer simulate` runs this very code.
//!
//! A claim is warm if, one pod start before it came, the pool's size was at least
//! the number of claims from then up to it. That number is the *demand*.
//!
//! Several forecasts of the demand run side by side. Each learns what multiple of
//! its margin would have left only the allowed share of past claims cold, and the
//! one that would have kept the fewest idle pods in doing so sets the size. Misses
//! beyond the goal are a debt, which tightens the allowance until it is paid.
//! Floors cover what no history can: a young pool, a surge, and a deep debt.

mod forecast;
mod histogram;
pub mod replay;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use simmer_model::Millis;
use simmer_protocol::internal::{Forecast, Learned};
pub use simmer_resources::scaling::Goal;

use self::forecast::{HORIZONS, Signals, horizon};

/// Until a pod's start has been measured.
const ASSUMED_START: Millis = 1000;
pub const LONGEST_START: Millis = 30 * 60_000;
/// It aims for this part of the misses that the goal allows, and keeps the rest for surprises.
const AIM: f64 = 0.8;
/// These three are in seconds. What is learned fades by a factor of e in this time.
const MEMORY: f64 = 1800.0;
/// The size falls no faster than by a factor of e in this time and five pod starts.
const FALL: f64 = 10.0;
/// The silence after which a pool is quiet: the least, and the most that it can learn.
const QUIET: [f64; 2] = [300.0, 7200.0];

#[derive(Clone, Debug)]
pub struct Sizer {
    goal: Goal,
    learned: Learned,
    /// `None` while the pool is quiet.
    next_tick: Option<Millis>,
    /// Since the last tick.
    claims: f64,
    misses: f64,
    /// For each tick of the last pod start: its time, its claims and the signals after them.
    past: VecDeque<(Millis, f64, Signals)>,
    /// Claims over a small part of a pod start.
    surge: f64,
    /// When the last silence ended, and how many seconds it was.
    onset: (Millis, f64),
    choice: Choice,
    chosen_at: Millis,
}

#[derive(Clone, Copy, Debug, Default)]
struct Choice {
    margins: f64,
    quiet_after: f64,
}

impl Sizer {
    /// The time in which nobody watched the pool counts as no silence.
    pub fn new(goal: Goal, mut learned: Learned, now: Millis) -> Self {
        learned.rates.resize(HORIZONS, 0.0);
        learned.peaks.resize(HORIZONS, 0.0);
        learned.forecasts.resize(forecast::COUNT, Forecast::default());
        let next_tick = learned.awake.map(|_| now);
        learned.last_claim_ms = next_tick.unwrap_or(learned.last_claim_ms);
        let mut sizer = Self {
            goal,
            learned,
            next_tick,
            claims: 0.0,
            misses: 0.0,
            past: VecDeque::new(),
            surge: 0.0,
            onset: (Millis::MIN, 0.0),
            choice: Choice::default(),
            chosen_at: now,
        };
        sizer.choose();
        sizer
    }

    pub fn learned(&self) -> &Learned {
        &self.learned
    }

    pub fn set_goal(&mut self, goal: Goal) {
        self.goal = goal;
        self.choose();
    }

    pub fn set_start(&mut self, start: Millis) {
        self.learned.start_ms = start.clamp(1, LONGEST_START);
    }

    pub fn start(&self) -> Millis {
        if self.learned.start_ms > 0 { self.learned.start_ms } else { ASSUMED_START }
    }

    pub fn size(&self) -> u32 {
        (self.learned.size.round() as u32).min(self.goal.max).max(self.goal.min)
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub fn next_tick(&self) -> Option<Millis> {
        self.next_tick
    }

    /// Takes in claims that have just come. `misses` of them found no warm pod.
    pub fn observe(&mut self, now: Millis, claims: u64, misses: u64) {
        self.advance(now - 1);
        self.claims += claims as f64;
        self.misses += misses as f64;
        if claims > 0 {
            self.next_tick.get_or_insert(now);
        }
    }

    pub fn advance(&mut self, now: Millis) {
        while let Some(at) = self.next_tick.filter(|at| *at <= now) {
            let step = (self.start() / 50).max(100);
            self.tick(at, step);
            self.next_tick = self.learned.awake.map(|_| at + step);
        }
    }

    fn tick(&mut self, now: Millis, step: Millis) {
        let (claims, misses) = (std::mem::take(&mut self.claims), std::mem::take(&mut self.misses));
        let since = now - self.start().max(step);
        while self.past.get(1).is_some_and(|(at, ..)| *at <= since) {
            self.past.pop_front();
        }
        let earlier: f64 = self.past.iter().filter(|(at, ..)| *at > since).map(|it| it.1).sum();
        if claims > 0.0 {
            self.note_silence(now, claims);
            self.learn(since, earlier, claims, misses);
        }
        let (step, demand) = (seconds(step), earlier + claims);
        let signals = self.track(step, claims, demand);
        self.past.push_back((now, claims, signals));
        if misses > 0.0 || now >= self.chosen_at + 1000 {
            self.fade(seconds(now - self.chosen_at).min(step.max(2.0)));
            self.choose();
            self.chosen_at = now;
        }
        let is_quiet = seconds(now - self.learned.last_claim_ms) > self.choice.quiet_after;
        let wanted = if is_quiet { 0.0 } else { self.wanted(&signals, step, demand) };
        // Above the most that it may ask for, a size would only take longer to fall.
        let wanted = wanted.min(self.goal.max.into());
        let kept = (-step / (FALL + 5.0 * seconds(self.start()))).exp();
        self.learned.size = wanted.max(self.learned.size * kept);
        if is_quiet && self.learned.size < 0.5 {
            (self.learned.awake, self.surge) = (None, 0.0);
            self.past.clear();
        }
    }

    /// Claims that come just after a silence are cold if the pool has gone quiet in it.
    fn note_silence(&mut self, now: Millis, claims: f64) {
        let (start, learned) = (self.start(), &mut self.learned);
        let silence = now - std::mem::replace(&mut learned.last_claim_ms, now);
        if learned.awake.is_none() {
            for (index, peak) in learned.peaks.iter_mut().enumerate() {
                *peak *= (-seconds(silence) / horizon(index, seconds(start))).exp();
            }
            learned.record *= (-seconds(silence) / MEMORY).exp();
            learned.rates.fill(0.0);
            learned.awake = Some(0.0);
        }
        if silence > start && learned.claims > 0.0 {
            self.onset = (now, seconds(silence));
        }
        if now.saturating_sub(self.onset.0) <= start {
            histogram::add(&mut learned.silences, self.onset.1 / 60.0, claims);
        }
    }

    /// Holds new claims against what each forecast said one pod start ago.
    fn learn(&mut self, since: Millis, earlier: f64, claims: f64, misses: f64) {
        // No forecast can be blamed for the claims that wake a pool.
        let is_settled = self.learned.awake.is_some_and(|it| it > 2.0 * seconds(self.start()));
        if let Some((.., then)) = self.past.front().filter(|(at, ..)| is_settled && *at <= since) {
            let samples = claims.min(32.0);
            for (index, Forecast { needs, .. }) in self.learned.forecasts.iter_mut().enumerate() {
                let (mean, margin) = then.forecast(index);
                for sample in 1..=samples as u32 {
                    let demand = earlier + f64::from(sample) * claims / samples;
                    histogram::add(needs, (demand - mean) / margin, claims / samples);
                }
            }
        }
        self.learned.claims += claims;
        self.learned.debt += misses - AIM * self.cold_share() * claims;
    }

    fn track(&mut self, step: f64, claims: f64, demand: f64) -> Signals {
        let (start, learned) = (seconds(self.start()).max(step), &mut self.learned);
        let awake = learned.awake.insert(learned.awake.unwrap_or(0.0) + step).max(start);
        let mut signals = Signals::default();
        for (index, (rate, peak)) in learned.rates.iter_mut().zip(&mut learned.peaks).enumerate() {
            // A mean over more time than the pool has been awake would be too low.
            let kept = (-step / horizon(index, start).min(awake)).exp();
            *rate = *rate * kept + (1.0 - kept) * claims / step;
            *peak = demand.max(*peak * (-step / horizon(index, start)).exp());
            (signals.means[index], signals.peaks[index]) = (*rate * start, *peak);
        }
        learned.record = demand.max(learned.record * (-step / MEMORY).exp());
        self.surge = self.surge * surge_kept(step, start) + claims;
        for (index, forecast) in learned.forecasts.iter_mut().enumerate() {
            forecast.cost += signals.forecast(index).1 * step;
        }
        signals
    }

    /// A pool with few claims forgets nothing, since it takes many to know a rare miss.
    fn fade(&mut self, elapsed: f64) {
        if self.allowance() > 20.0 {
            let (factor, learned) = ((-elapsed / MEMORY).exp(), &mut self.learned);
            (learned.claims, learned.debt) = (learned.claims * factor, learned.debt * factor);
            histogram::fade(&mut learned.silences, factor);
            for Forecast { needs, cost } in &mut learned.forecasts {
                histogram::fade(needs, factor);
                *cost *= factor;
            }
        }
    }

    fn choose(&mut self) {
        let allowed = AIM * self.allowance() * (-5.0 * self.behind()).exp().min(1.5);
        let priced = self.learned.forecasts.iter().enumerate().map(|(index, forecast)| {
            let margins = histogram::cover(&forecast.needs, allowed);
            // A near tie is no reason to change.
            let bonus = if index == self.learned.chosen as usize { 0.97 } else { 1.0 };
            (margins * forecast.cost * bonus, index, margins)
        });
        let (_, forecast, margins) = priced.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        let silence = 60.0 * histogram::cover(&self.learned.silences, self.allowance() / 4.0);
        let quiet_after = (2.0 * silence).clamp(QUIET[0], QUIET[1]);
        (self.learned.chosen, self.choice) = (forecast as u32, Choice { margins, quiet_after });
    }

    fn wanted(&self, signals: &Signals, step: f64, demand: f64) -> f64 {
        let (mean, margin) = signals.forecast(self.learned.chosen as usize);
        let (peak, record) = (signals.long_peak(), self.learned.record);
        // From 1, down toward 0 as the claims become enough to learn from.
        let youth = 1.0 / (1.0 + self.allowance() / 2.0);
        // The demand if the last moments went on, less what could be chance.
        let start = seconds(self.start()).max(step);
        let rate = (self.surge - 1.5 * self.surge.sqrt()) * (1.0 - surge_kept(step, start)) / step;
        let behind = self.behind().clamp(0.0, 1.5);
        [
            mean + self.choice.margins * margin,
            demand * (1.0 + youth),
            youth * (peak + 3.0 * (peak + 1.0).sqrt()),
            // A surge that has begun tends to grow.
            rate * start + 1.5 * (rate * start - signals.means[2]).max(0.0),
            behind.min(1.0) * record + (behind - 1.0).max(0.0) * (record - signals.long_mean()),
        ]
        .into_iter()
        .fold(1.0, f64::max)
    }

    fn cold_share(&self) -> f64 {
        1.0 - self.goal.warm_target
    }

    /// The misses that the goal allows among the claims in memory.
    fn allowance(&self) -> f64 {
        self.cold_share() * self.learned.claims
    }

    /// The debt, as a share of the allowance.
    fn behind(&self) -> f64 {
        self.learned.debt / (self.allowance() + 10.0)
    }
}

/// The surge is counted over a sixth of a pod start.
fn surge_kept(step: f64, start: f64) -> f64 {
    (-6.0 * step / start).exp()
}

fn seconds(span: Millis) -> f64 {
    span as f64 / 1000.0
}
