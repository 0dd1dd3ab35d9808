//! Which waiting job goes next: claims first, then labels, then refill.
//!
//! The API server's work competes with claims for the machine's cores and disk
//! wherever the two share them. So while claims arrive back to back, jobs that
//! nobody waits for slow to one at a time, for a second at most.

use std::collections::VecDeque;

use simmer_model::{Key, Millis};

/// Claims closer together than this are a rush.
const RUSH_GAP: Millis = 5;
/// A job that has waited this long is no longer held back for a rush.
const LONGEST_HOLD: Millis = 1000;

/// The first three queue pods, and the last two pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// A patch or a live GET that a claim waits for.
    Urgent,
    Labels,
    /// Deletes, and live GETs of idle pods.
    Chores,
    /// Creates that a claim waits for.
    Cold,
    Refill,
}

impl Lane {
    pub const ALL: [Self; 5] = [Self::Urgent, Self::Cold, Self::Labels, Self::Chores, Self::Refill];

    /// How many of its jobs may be in flight.
    fn width(self) -> usize {
        match self {
            Self::Urgent | Self::Labels | Self::Cold => 32,
            Self::Chores | Self::Refill => 16,
        }
    }
}

#[derive(Debug, Default)]
pub struct Agenda {
    queues: [VecDeque<(Key, Millis)>; 5],
    in_flight: [usize; 5],
    rush_until: Millis,
}

impl Agenda {
    pub fn note_claim(&mut self, now: Millis) {
        self.rush_until = now + RUSH_GAP;
    }

    /// `since` is when the work was first wanted.
    pub fn push(&mut self, lane: Lane, key: Key, since: Millis) {
        self.queues[lane as usize].push_back((key, since));
    }

    /// The lane's next entry, if a job may start for it now.
    pub fn pop(&mut self, lane: Lane, now: Millis) -> Option<(Key, Millis)> {
        let (queue, in_flight) = (&self.queues[lane as usize], self.in_flight[lane as usize]);
        let (_, since) = queue.front()?;
        let awaited = matches!(lane, Lane::Urgent | Lane::Cold);
        let labels_wait = lane != Lane::Labels && !self.queues[Lane::Labels as usize].is_empty();
        let held = !awaited && (now < self.rush_until || labels_wait) && now - since < LONGEST_HOLD;
        if in_flight >= if held { 1 } else { lane.width() } {
            return None;
        }
        self.queues[lane as usize].pop_front()
    }

    pub fn started(&mut self, lane: Lane) {
        self.in_flight[lane as usize] += 1;
    }

    pub fn finished(&mut self, lane: Lane) {
        self.in_flight[lane as usize] -= 1;
    }

    /// When a job that is held back may start, even if no other has finished by then.
    pub fn next_wake(&self, now: Millis) -> Option<Millis> {
        let waiting = self.queues.iter().filter_map(VecDeque::front);
        waiting
            .flat_map(|(_, since)| [self.rush_until, since + LONGEST_HOLD])
            .filter(|at| *at > now)
            .min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn full() -> Agenda {
        let mut agenda = Agenda::default();
        for lane in Lane::ALL {
            (0..100).for_each(|_| agenda.push(lane, Key::default(), 0));
        }
        agenda
    }

    fn start_all(agenda: &mut Agenda, now: Millis) -> [usize; 5] {
        Lane::ALL.map(|lane| {
            std::iter::from_fn(|| agenda.pop(lane, now).map(|_| agenda.started(lane))).count()
        })
    }

    #[test]
    fn a_rush_slows_only_the_jobs_that_nobody_waits_for() {
        let mut agenda = full();
        agenda.note_claim(0);
        assert_eq!(start_all(&mut agenda, 0), [32, 32, 1, 1, 1]);
        assert_eq!(agenda.next_wake(0), Some(RUSH_GAP));
        assert_eq!(start_all(&mut agenda, RUSH_GAP), [0, 0, 31, 0, 0], "labels come before refill");
    }

    #[test]
    fn an_endless_rush_starves_nothing() {
        let mut agenda = full();
        agenda.note_claim(LONGEST_HOLD);
        assert_eq!(start_all(&mut agenda, LONGEST_HOLD), [32, 32, 32, 16, 16]);
    }
}
