//! The kinds of fact that the watcher streams.

use simmer_model::{Key, Stamp, Versioned, metadata};

use crate::Wire;
use crate::internal::{
    AutoscalerFact, DeploymentFact, Identity, NodeFact, PodFact, PodPhase, PodTemplateFact,
    PoolFact,
};

pub trait Fact: Wire + Versioned + Clone + PartialEq {
    /// The token in the stream's subjects.
    const KIND: &'static str;
    fn identity(&self) -> Option<&Identity>;
    fn identity_mut(&mut self) -> &mut Identity;

    fn uid(&self) -> &str {
        self.identity().map_or("", |identity| &identity.uid)
    }
}

macro_rules! facts {
    ($($fact:ty: $kind:literal,)*) => {$(
        impl Fact for $fact {
            const KIND: &'static str = $kind;

            fn identity(&self) -> Option<&Identity> {
                self.identity.as_ref()
            }

            fn identity_mut(&mut self) -> &mut Identity {
                self.identity.get_or_insert_default()
            }
        }

        impl Versioned for $fact {
            fn key(&self) -> Key {
                self.identity().map(Identity::key).unwrap_or_default()
            }

            fn version(&self) -> u64 {
                self.identity().map_or(0, |identity| identity.version)
            }
        }
    )*};
}

facts! {
    PodFact: "pods",
    NodeFact: "nodes",
    PoolFact: "pools",
    PodTemplateFact: "podtemplates",
    DeploymentFact: "deployments",
    AutoscalerFact: "autoscalers",
}

impl Identity {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

impl PodFact {
    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), PodPhase::Succeeded | PodPhase::Failed)
    }

    pub fn stamp(&self) -> Option<Stamp<'_>> {
        Stamp::parse(self.annotations.get(metadata::STAMP)?)
    }
}
