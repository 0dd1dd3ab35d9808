//! What the pool-manager's automatic sizing learns from.

use simmer_model::Millis;
use simmer_protocol::internal::Traffic;

/// One pool's counts in this term.
#[derive(Debug, Default)]
pub(super) struct Meter {
    claims: u64,
    misses: u64,
    start: Millis,
}

impl Meter {
    pub fn note_claim(&mut self, warm: bool) {
        self.claims += 1;
        self.misses += u64::from(!warm);
    }

    /// It follows a slow start sooner than a quick one, so most pods are ready within it.
    pub fn note_start(&mut self, took: Millis) {
        self.start += match took.max(1) - self.start {
            first if self.start == 0 => first,
            slower @ 0.. => slower / 4,
            quicker => quicker / 16,
        };
    }

    pub fn read(&self, epoch: u64, busy: u32) -> Traffic {
        Traffic { epoch, claims: self.claims, misses: self.misses, start_ms: self.start, busy }
    }
}
