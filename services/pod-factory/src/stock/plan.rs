//! How many pods one pool should make and give up.

use simmer_protocol::internal::Amount;

const DEFAULT_SURGE: Amount = Amount { value: 25, percent: true };

/// How far a rollout may take a pool above and below its target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pace {
    pub surge: Option<Amount>,
    pub unavailable: Option<Amount>,
}

impl Pace {
    /// The two in pods. As for a Deployment, one is unavailable if both come to none.
    pub fn of(self, wanted: u32) -> (u32, u32) {
        let pods = |Amount { value, percent }, round: u64| match percent {
            true => ((u64::from(wanted) * u64::from(value.min(100)) + round) / 100) as u32,
            false => value,
        };
        let surge = pods(self.surge.unwrap_or(DEFAULT_SURGE), 99);
        let unavailable = pods(self.unavailable.unwrap_or_default(), 0);
        (surge, unavailable.max(u32::from(surge == 0)))
    }
}

/// A pool's pods and needs. "Unready" takes in those that are only named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub size: u32,
    pub max_size: Option<u32>,
    pub waiting: u32,
    pub claimed: u32,
    pub ready: u32,
    pub unready: u32,
    pub old_ready: u32,
    pub old_unready: u32,
    pub pace: Pace,
    /// The current template has stalled, and an older one is to keep the pool stocked.
    pub falls_back: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub create: u32,
    /// Of the current template, unready ones first.
    pub retire: u32,
    /// Of older templates, unready ones first.
    pub retire_old: u32,
    /// From the template to fall back on.
    pub create_old: u32,
}

impl Census {
    /// How many unclaimed pods `maxSize` leaves room for.
    pub fn room(&self) -> u32 {
        self.max_size.map_or(u32::MAX, |max| max.saturating_sub(self.claimed))
    }

    /// A pod for each waiting claim, on top of the pool's size.
    pub fn wanted(&self) -> u32 {
        self.size.saturating_add(self.waiting).min(self.room())
    }

    /// Beyond those that may be unavailable, an old pod goes only when a new one is
    /// ready to take its place. So a template that never starts leaves the pool stocked.
    pub fn plan(&self) -> Plan {
        let wanted = self.wanted();
        let (surge, unavailable) = self.pace.of(wanted);
        if self.falls_back {
            return self.fall_back(surge);
        }
        let current = self.ready + self.unready;
        let missing = wanted.saturating_sub(current);
        let kept = current.min(wanted);
        let mut old =
            self.old_ready.min(wanted.saturating_sub(self.ready).saturating_sub(unavailable));
        // A lowered `maxSize` is met at the cost of new pods that are not ready, not of old ones that are.
        let ceiling = wanted.saturating_add(surge).min(self.room());
        let excess = (kept + old).saturating_sub(self.room());
        // At `maxSize` there is no room for a new pod until an old one goes.
        if old > 0 && self.unready == 0 && kept + old >= ceiling {
            old -= 1;
        }
        Plan {
            create: missing.min(ceiling.saturating_sub(kept + old)),
            retire: current - kept + excess,
            retire_old: self.old_unready + self.old_ready - old,
            create_old: 0,
        }
    }

    /// At least one new pod stays, to show when the template has begun to work.
    fn fall_back(&self, surge: u32) -> Plan {
        let wanted = self.wanted();
        let old = wanted.min(self.room().saturating_sub(1)).saturating_sub(u32::from(surge == 0));
        let new = surge.min(wanted).max(1).min(self.room() - old);
        let (have_new, have_old) = (self.ready + self.unready, self.old_ready + self.old_unready);
        Plan {
            create: new.saturating_sub(have_new),
            retire: have_new.saturating_sub(new),
            retire_old: have_old.saturating_sub(old),
            create_old: old.saturating_sub(have_old),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Carries a plan out. New pods are not ready.
    fn after(mut c: Census, plan: Plan) -> Census {
        let unready = plan.retire.min(c.unready);
        (c.unready, c.ready) =
            (c.unready - unready + plan.create, c.ready - (plan.retire - unready));
        (c.old_ready, c.old_unready) = (c.old_ready - (plan.retire_old - c.old_unready), 0);
        c
    }

    fn pace(surge: u32, unavailable: u32) -> Pace {
        let [surge, unavailable] =
            [surge, unavailable].map(|value| Some(Amount { value, percent: false }));
        Pace { surge, unavailable }
    }

    #[test]
    fn plans_for_known_cases() {
        let pool = Census { size: 8, ..Default::default() };
        for (census, create, retire, retire_old) in [
            (pool, 8, 0, 0),
            (Census { ready: 5, unready: 3, claimed: 9, ..pool }, 0, 0, 0),
            (Census { unready: 8, waiting: 2, ..pool }, 2, 0, 0),
            (Census { claimed: 7, waiting: 5, max_size: Some(10), ..pool }, 3, 0, 0),
            (Census { ready: 8, claimed: 12, max_size: Some(10), ..pool }, 0, 8, 0),
            (Census { ready: 9, unready: 3, ..pool }, 0, 4, 0),
            (Census { old_ready: 8, ..pool }, 2, 0, 0),
            (Census { old_ready: 8, unready: 2, ..pool }, 0, 0, 0),
            (Census { old_ready: 8, ready: 2, ..pool }, 2, 0, 2),
            (Census { old_ready: 8, max_size: Some(8), ..pool }, 1, 0, 1),
            (Census { old_ready: 7, unready: 1, max_size: Some(8), ..pool }, 0, 0, 0),
            (Census { old_unready: 8, ..pool }, 8, 0, 8),
            (Census { old_ready: 8, pace: pace(0, 3), ..pool }, 3, 0, 3),
            (Census { old_ready: 5, unready: 3, pace: pace(0, 3), ..pool }, 0, 0, 0),
            (Census { old_ready: 8, pace: pace(2, 3), ..pool }, 5, 0, 3),
            (Census { old_ready: 8, pace: pace(99, 0), ..pool }, 8, 0, 0),
        ] {
            assert_eq!(
                census.plan(),
                Plan { create, retire, retire_old, create_old: 0 },
                "{census:?}"
            );
        }
    }

    #[test]
    fn a_pool_that_falls_back_keeps_one_new_pod_and_stays_within_its_bounds() {
        let pool = Census { size: 8, old_ready: 5, falls_back: true, ..Default::default() };
        for (census, create, create_old) in [
            (pool, 2, 3),
            (Census { max_size: Some(8), ..pool }, 1, 2),
            (Census { pace: pace(0, 3), ..pool }, 1, 2),
            (Census { size: 0, old_ready: 0, ..pool }, 1, 0),
            (Census { size: 0, old_ready: 0, max_size: Some(0), ..pool }, 0, 0),
        ] {
            assert_eq!(census.plan(), Plan { create, create_old, ..Plan::default() }, "{census:?}");
        }
    }

    #[test]
    fn any_pool_converges_within_its_cap_and_stays_stocked() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let mut n = || if rng.bool() { rng.u32(0..12) } else { 0 };
            let (size, waiting, claimed, ready, unready, old_ready, old_unready) =
                (n(), n(), n(), n(), n(), n(), n());
            let max_size = rng.bool().then(|| size + rng.u32(0..6));
            let start = Census {
                size,
                max_size,
                waiting,
                claimed,
                ready,
                unready,
                old_ready,
                old_unready,
                pace: if rng.bool() { pace(rng.u32(..4), rng.u32(..4)) } else { Pace::default() },
                falls_back: false,
            };
            let (surge, unavailable) = start.pace.of(start.wanted());
            let floor = (ready + old_ready).min(start.wanted()).saturating_sub(unavailable.max(1));
            let most = (start.wanted() + surge).max(ready + unready + old_ready);
            let mut census = start;
            for _ in 0..30 {
                census = after(census, census.plan());
                census = after(census, census.plan());
                assert_eq!(census.plan(), Plan::default(), "{start:?}");
                assert!(
                    census.ready + census.unready + census.old_ready <= census.room(),
                    "{start:?}"
                );
                assert!(census.ready + census.unready + census.old_ready <= most, "{start:?}");
                assert!(census.ready + census.old_ready >= floor, "{start:?}");
                (census.ready, census.unready) = (census.ready + census.unready, 0);
            }
            assert_eq!((census.ready, census.old_ready), (start.wanted(), 0), "{start:?}");
        }
    }
}
