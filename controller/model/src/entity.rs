//! The things that a site is made of. Ids index in-memory tables; only names are ever stored.

use serde::{Deserialize, Serialize};
use strum::{EnumCount, VariantArray};

macro_rules! ids {
    ($($id:ident => $variant:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $id(u32);

        impl $id {
            /// The cast is safe, because the code that fills each table limits its size to far below
            /// `u32::MAX`.
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl From<$id> for Entity {
            fn from(id: $id) -> Self {
                Self::$variant(id)
            }
        }
    )*};
}

ids!(FeedId => Feed, LoopId => CoolingLoop, RackId => Rack, NodeId => Node, GpuId => Gpu, JobId => Job);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Entity {
    Site,
    Feed(FeedId),
    CoolingLoop(LoopId),
    Rack(RackId),
    Node(NodeId),
    Gpu(GpuId),
    Job(JobId),
}

impl Entity {
    #[inline]
    pub fn kind(self) -> EntityKind {
        self.parts().0
    }

    /// The entity's index among the entities of its kind.
    #[inline]
    pub fn index(self) -> usize {
        self.parts().1
    }

    #[inline]
    fn parts(self) -> (EntityKind, usize) {
        match self {
            Self::Site => (EntityKind::Site, 0),
            Self::Feed(id) => (EntityKind::Feed, id.index()),
            Self::CoolingLoop(id) => (EntityKind::CoolingLoop, id.index()),
            Self::Rack(id) => (EntityKind::Rack, id.index()),
            Self::Node(id) => (EntityKind::Node, id.index()),
            Self::Gpu(id) => (EntityKind::Gpu, id.index()),
            Self::Job(id) => (EntityKind::Job, id.index()),
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::EnumCount,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum EntityKind {
    Site,
    Feed,
    CoolingLoop,
    Rack,
    Node,
    Gpu,
    Job,
}

impl EntityKind {
    pub const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().expect("it has them all");

    #[inline]
    pub fn entity(self, index: usize) -> Entity {
        match self {
            Self::Site => Entity::Site,
            Self::Feed => FeedId::new(index).into(),
            Self::CoolingLoop => LoopId::new(index).into(),
            Self::Rack => RackId::new(index).into(),
            Self::Node => NodeId::new(index).into(),
            Self::Gpu => GpuId::new(index).into(),
            Self::Job => JobId::new(index).into(),
        }
    }

    /// The name used in JSON and in policy hooks.
    pub fn key(self) -> &'static str {
        self.into()
    }

    /// The name used in messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::CoolingLoop => "cooling loop",
            Self::Gpu => "GPU",
            _ => self.key(),
        }
    }
}
