//! What all nodes of a world agree on, and relays learn from them.

use xxhash_rust::xxh64::xxh64;

use super::handover::HandOverSettings;
use super::node::NodeOptions;
use super::region::Grid;
use super::rules::Rules;
use super::untyped;
use crate::bits::{BitReader, BitWriter};
use crate::checkpoint::Catalog;
use crate::error::Error;
use crate::protocol::Protocol;
use crate::server::entities::Entities;
use crate::server::{Server, ServerSettings};
use crate::wire::{Bytes, MAX_PAYLOAD, MIN_BUDGET, WIRE_VERSION, WireFormat, wire_struct};

#[derive(Debug, Clone)]
pub(super) struct WorldConfig {
    protocol: Bytes,
    /// For each component, the ticks between its sends.
    intervals: Vec<u32>,
    pub rules: Rules,
    region_size: f64,
    limits: Limits,
    pub hand_over: Option<HandOverSettings>,
    /// With hand-over, a hash of the names and exact forms of all that a parcel may hold.
    exact_types: u64,
}
wire_struct!(WorldConfig: protocol, intervals, rules, region_size, limits, hand_over, exact_types);

#[derive(Debug, Clone, PartialEq)]
struct Limits {
    budget: Option<u32>,
    message_bytes: u64,
    message_rate: u32,
    backlog_bytes: u64,
}
wire_struct!(Limits: budget, message_bytes, message_rate, backlog_bytes);

impl WorldConfig {
    pub fn new(
        protocol: &Protocol,
        settings: &ServerSettings,
        options: &NodeOptions,
    ) -> Result<Self, Error> {
        let (region_size, mut exact_types) = (options.region_size, BitWriter::default());
        let (registry, rules) = (&protocol.0, Rules::of(&settings.interest)?);
        if registry.wire.len() > untyped::MAX_COMPONENTS {
            return Err(Error::NotInCluster("a protocol of over 512 components"));
        }
        if settings.player_grace.is_some() {
            return Err(Error::NotInCluster("a grace time for players"));
        }
        if region_size.is_some_and(|size| !(size > 0.0 && size.is_finite())) {
            return Err(Error::InvalidSetting(
                "a region's size is positive and finite",
            ));
        }
        if let Some(hand_over) = &options.hand_over {
            hand_over.check(rules.reach.is_some())?;
            Catalog::write(registry, &mut exact_types).map_err(|_| {
                Error::NotInCluster("handing over a component that a checkpoint cannot hold")
            })?;
            // Histories are numbered by their order.
            (registry.ops.iter()).for_each(|ops| exact_types.flag(ops.rewound.is_some()));
        }
        let interval = |index: usize| registry.ops.get(index).map_or(1, |ops| ops.every);
        Ok(Self {
            protocol: Bytes(protocol.to_bytes()),
            intervals: (0..registry.wire.len()).map(interval).collect(),
            region_size: region_size.unwrap_or(2.0 * rules.reach.unwrap_or(1.0)),
            rules,
            limits: Limits {
                budget: settings.budget,
                message_bytes: settings.max_message_bytes as u64,
                message_rate: settings.max_message_rate,
                backlog_bytes: settings.max_backlog_bytes as u64,
            },
            hand_over: options.hand_over.clone(),
            exact_types: xxh64(&exact_types.to_bytes(), 0),
        })
    }

    pub fn grid(&self) -> Grid {
        Grid(self.region_size)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&WIRE_VERSION.to_le_bytes()[..], &self.encode()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let unreadable = || "its description is unreadable".to_owned();
        let (version, rest) = bytes.split_first_chunk().ok_or_else(unreadable)?;
        let version = u32::from_le_bytes(*version);
        if version != WIRE_VERSION {
            return Err(format!("it has wire version {version}, not {WIRE_VERSION}"));
        }
        let is_sound = |config: &Self| {
            config.region_size > 0.0
                && config.rules.reach.is_none_or(|reach| reach > 0.0)
                && (config.hand_over.as_ref()).is_none_or(|settings| settings.check(true).is_ok())
        };
        Self::decode(rest)
            .ok()
            .filter(is_sound)
            .ok_or_else(unreadable)
    }

    /// Makes a relay's server, which has no sessions and no entities, serve this world.
    pub fn apply(&self, server: &mut Server) -> Result<(), String> {
        server.protocol = untyped::protocol(&self.protocol.0, &self.intervals)
            .ok_or("its protocol is unreadable")?;
        let (settings, limits) = (&mut server.settings, &self.limits);
        settings.interest = self.rules.to_interest();
        settings.budget = limits.budget.map(|budget| budget.max(MIN_BUDGET));
        settings.max_message_bytes = limits.message_bytes.min(MAX_PAYLOAD as u64) as usize;
        settings.max_message_rate = limits.message_rate;
        settings.max_backlog_bytes = limits.backlog_bytes.try_into().unwrap_or(usize::MAX);
        let frame = server.entities.capture.frame;
        server.entities = Entities::new(&server.protocol, settings, frame);
        server.calls = Default::default();
        Ok(())
    }
}

/// What stands for a config where nodes announce themselves again and again.
pub fn config_digest(config: &[u8]) -> u64 {
    xxh64(config, 0)
}

/// The first thing in which a newcomer's config differs from the world's, in words.
pub fn config_difference(newcomer: &[u8], world: &[u8]) -> Option<String> {
    if newcomer == world {
        return None;
    }
    let (ours, theirs) = match (
        WorldConfig::from_bytes(newcomer),
        WorldConfig::from_bytes(world),
    ) {
        (Ok(ours), Ok(theirs)) => (ours, theirs),
        (Err(cause), _) | (_, Err(cause)) => return Some(cause),
    };
    let protocol = |config: &WorldConfig| Protocol::from_bytes(&config.protocol.0).ok();
    let protocols = protocol(&ours).zip(protocol(&theirs));
    Some(
        match protocols.and_then(|(ours, theirs)| ours.difference(&theirs)) {
            Some(difference) => {
                format!("the protocols differ (the newcomer is the client here): {difference}")
            }
            None if ours.protocol.0 != theirs.protocol.0 => "the protocols differ".into(),
            None if ours.intervals != theirs.intervals => {
                "the components' send intervals differ".into()
            }
            None if ours.rules != theirs.rules => "the interest policies differ".into(),
            None if ours.limits != theirs.limits => {
                "the budgets or the limits on clients differ".into()
            }
            None if ours.hand_over != theirs.hand_over => "the hand-over settings differ".into(),
            None if ours.exact_types != theirs.exact_types => {
                "the server-only components, kept fields or rewound components differ".into()
            }
            None => format!(
                "the region sizes differ: {} and {}",
                ours.region_size, theirs.region_size
            ),
        },
    )
}
