//! What a report on a node's health means for its taints. No I/O.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Taint;
use simmer_model::{Mirror, names};
use simmer_protocol::internal::NodeFact;
use simmer_protocol::v1::{Error, ErrorCode, NodeHealthRequest};

const KEY_PREFIX: &str = "health.simmer.dev/";
const EFFECT: &str = "PreferNoSchedule";

pub struct Report {
    node: String,
    pub key: String,
    pub healthy: bool,
}

impl Report {
    pub fn new(
        NodeHealthRequest { node, healthy, component }: NodeHealthRequest,
    ) -> Result<Self, Error> {
        if node.is_empty() {
            return Err(Error::missing("node"));
        }
        if node.parse::<IpAddr>().is_err() {
            names::object_name(&node, "node name")
                .map_err(|why| Error::invalid("BAD_NAME", "node", why))?;
        }
        let component = if component.is_empty() { "node" } else { &component };
        names::dns_label(component, "component")
            .map_err(|why| Error::invalid("BAD_NAME", "component", why))?;
        let healthy = healthy.ok_or_else(|| Error::missing("healthy"))?;
        Ok(Self { node, key: format!("{KEY_PREFIX}{component}"), healthy })
    }

    pub fn node_name(&self, nodes: &Mirror<NodeFact>) -> Result<String, Error> {
        let Ok(ip) = self.node.parse::<IpAddr>() else { return Ok(self.node.clone()) };
        if !nodes.covers("") {
            return Err(Error::unavailable(
                "NO_VIEW",
                "no watcher has told which node has which address",
            ));
        }
        let owners =
            nodes.iter().filter(|(_, node)| node.ips.iter().any(|own| own.parse() == Ok(ip)));
        match owners.map(|(key, _)| key.name.as_str()).collect::<Vec<_>>().as_slice() {
            [name] => Ok((*name).to_owned()),
            // Some clusters name their nodes by address.
            [] if ip.is_ipv4() => Ok(self.node.clone()),
            [] => Err(self.unknown_node()),
            several => {
                let message = format!("{ip} belongs to {}: name the node", several.join(" and "));
                Err(Error::new(ErrorCode::FailedPrecondition, "AMBIGUOUS_NODE", message).at("node"))
            }
        }
    }

    pub fn unknown_node(&self) -> Error {
        let message = format!("no node has the name or address {}", self.node);
        Error::new(ErrorCode::NotFound, "NODE_NOT_FOUND", message).at("node")
    }

    /// The taints as they should be, or `None` if they are so already.
    pub fn applied_to(&self, taints: &[Taint]) -> Option<Vec<Taint>> {
        let is_ours = |taint: &Taint| taint.key == self.key && taint.effect == EFFECT;
        if taints.iter().any(is_ours) != self.healthy {
            return None;
        }
        let ours = Taint { key: self.key.clone(), effect: EFFECT.to_owned(), ..Taint::default() };
        let others = taints.iter().filter(|taint| !is_ours(taint)).cloned();
        Some(others.chain((!self.healthy).then_some(ours)).collect())
    }
}

#[cfg(test)]
mod tests {
    use simmer_model::mirror::Update;
    use simmer_protocol::internal::Identity;

    use super::*;

    fn report(node: &str, healthy: bool) -> Report {
        Report::new(NodeHealthRequest {
            node: node.into(),
            healthy: Some(healthy),
            ..Default::default()
        })
        .unwrap()
    }

    #[test]
    fn only_our_own_taint_comes_and_goes() {
        let theirs = vec![Taint {
            key: "health.simmer.dev/node".into(),
            effect: "NoSchedule".into(),
            ..Default::default()
        }];
        let tainted = report("n", false).applied_to(&theirs).unwrap();
        assert_eq!(tainted.len(), 2);
        assert_eq!(report("n", false).applied_to(&tainted), None);
        assert_eq!(report("n", true).applied_to(&tainted).as_ref(), Some(&theirs));
        assert_eq!(report("n", true).applied_to(&theirs), None);
    }

    #[test]
    fn an_address_must_belong_to_one_node() {
        let node = |name: &str, ips: [&str; 2]| NodeFact {
            identity: Some(Identity { name: name.into(), ..Default::default() }),
            ips: ips.map(String::from).into(),
            ..Default::default()
        };
        let mut nodes = Mirror::default();
        let all = vec![node("a", ["fd00::1", "127.0.0.9"]), node("b", ["fd00::2", "127.0.0.9"])];
        nodes.apply(Update::Snapshot(all, [(String::new(), 1)].into()), 0);
        assert_eq!(report("fd00:0::2", false).node_name(&nodes).unwrap(), "b");
        assert_eq!(
            report("fd00::3", false).node_name(&nodes).unwrap_err().reason,
            "NODE_NOT_FOUND"
        );
        assert_eq!(
            report("127.0.0.9", false).node_name(&nodes).unwrap_err().reason,
            "AMBIGUOUS_NODE"
        );
    }
}
