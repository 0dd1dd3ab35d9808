//! Guesses at the demand of the next pod start, from what has just been seen.

/// Three short horizons, each four times the last, and a long one.
pub const HORIZONS: usize = 4;
const LONG: usize = HORIZONS - 1;
/// How much of the long horizon's peak a forecast keeps in hand for the next burst.
const RESERVES: [f64; 3] = [0.03, 0.15, 0.6];
pub const COUNT: usize = HORIZONS + LONG * RESERVES.len();

/// In seconds.
pub fn horizon(index: usize, start: f64) -> f64 {
    match index {
        LONG => (64.0 * start).max(600.0),
        short => (3.0 + start) * 4.0_f64.powi(short as i32),
    }
}

/// The mean and the highest demand over each horizon.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signals {
    pub means: [f64; HORIZONS],
    pub peaks: [f64; HORIZONS],
}

impl Signals {
    pub fn long_peak(&self) -> f64 {
        self.peaks[LONG]
    }

    pub fn long_mean(&self) -> f64 {
        self.means[LONG]
    }

    /// The demand that one forecast expects, and its margin. How many margins to
    /// add is learned. The first few suit claims that come independently, whose
    /// spread is the root of their mean, and the others claims that come in bursts.
    pub fn forecast(&self, index: usize) -> (f64, f64) {
        match index.checked_sub(HORIZONS) {
            None => (self.means[index], (self.means[index] + 0.25).sqrt()),
            Some(index) => {
                let (short, reserve) = (index / RESERVES.len(), RESERVES[index % RESERVES.len()]);
                (self.means[short], self.peaks[short] + reserve * self.long_peak().max(1.0))
            }
        }
    }
}
