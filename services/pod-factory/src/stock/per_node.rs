//! Which pods to make and give up, in a pool that keeps one on each of some nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::Pace;

/// A pod that is idle, or is claimed and will be reused.
#[derive(Clone, Copy, Debug)]
pub struct Resident<'a> {
    pub name: &'a str,
    pub node: &'a str,
    pub is_current: bool,
    pub is_ready: bool,
    pub is_held: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    CreateOn(String),
    /// A pod that is held only takes no more claims.
    GiveUp(String),
}

/// `room` is how many more pods `maxSize` allows.
pub fn plan(nodes: &BTreeSet<&str>, pods: &[Resident<'_>], pace: Pace, mut room: u32) -> Vec<Move> {
    let mut by_node: BTreeMap<&str, Vec<Resident<'_>>> =
        nodes.iter().map(|it| (*it, Vec::new())).collect();
    let (mut moves, give_up) = (Vec::new(), |pod: &Resident<'_>| Move::GiveUp(pod.name.to_owned()));
    for pod in pods {
        match by_node.get_mut(pod.node) {
            Some(residents) => residents.push(*pod),
            None => moves.push(give_up(pod)),
        }
    }
    let mut create = |node: &str| {
        room = room.checked_sub(1)?;
        Some(Move::CreateOn(node.to_owned()))
    };
    // Nodes with two pods for a rollout's sake, and nodes whose pod is not ready.
    let (mut surging, mut down, mut outdated) = (0, 0, Vec::new());
    for (node, mut residents) in by_node {
        residents.sort_by_key(|pod| (!pod.is_ready, !pod.is_held));
        let new = residents.iter().find(|pod| pod.is_current);
        let old = residents.iter().find(|pod| !pod.is_current && pod.is_ready);
        let old = old.filter(|_| new.is_none_or(|new| !new.is_ready));
        let stays = |pod: &Resident<'_>| new.into_iter().chain(old).any(|it| it.name == pod.name);
        moves.extend(residents.iter().filter(|pod| !stays(pod)).map(give_up));
        match (new, old) {
            (Some(_), Some(_)) => surging += 1,
            (Some(new), None) => down += u32::from(!new.is_ready),
            (None, Some(old)) => outdated.push(*old),
            (None, None) => moves.extend(create(node).inspect(|_| down += 1)),
        }
    }
    let (surge, unavailable) = pace.of(nodes.len() as u32);
    for old in outdated {
        if let Some(beside) = (surging < surge).then(|| create(old.node)).flatten() {
            surging += 1;
            moves.push(beside);
        // At `maxSize` there is no room for a new pod until an old one goes.
        } else if down < unavailable || surging + down == 0 {
            down += 1;
            moves.push(give_up(&old));
        }
    }
    moves
}
