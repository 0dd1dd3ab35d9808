//! The state against a pretend cluster and store, on a clock that tests set.

mod claims;
mod pods;
mod schedules;
mod world;
