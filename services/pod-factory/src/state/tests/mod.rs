//! The state against a pretend cluster and store, on a clock that tests set.

mod alarms;
mod claims;
mod orders;
mod pods;
mod retirement;
mod schedules;
mod sharing;
mod updates;
mod upgrade;
mod world;
