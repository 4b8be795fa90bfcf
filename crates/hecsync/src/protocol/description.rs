//! The protocol as data, and how two of them differ.

use crate::bits::{BitReader, BitWriter};
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::rpc::{RpcKind, RpcSpec, rpc_id};
use crate::schema::{DecodeError, Schema};
use crate::snapshot::WireComponent;

/// The most components, messages, RPCs or prefabs in a protocol, each.
pub(super) const MAX_ITEMS: usize = 4096;
/// The most lanes and blobs in all components together.
const MAX_FIELDS: usize = 1 << 18;

/// A registered component.
#[derive(Debug, Clone, PartialEq)]
pub struct ComponentInfo {
    pub(super) name: String,
    schema: Schema,
    pub(super) owner_only: bool,
    pub(super) owner_writes: bool,
}

impl ComponentInfo {
    pub(super) fn new(name: &str, schema: Schema) -> Self {
        Self {
            name: name.into(),
            schema,
            owner_only: false,
            owner_writes: false,
        }
    }

    /// The name by which the two ends match it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its fields and their types.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Whether only the owner reads it.
    pub fn is_owner_only(&self) -> bool {
        self.owner_only
    }

    /// Whether the owner writes it.
    pub fn is_owner_written(&self) -> bool {
        self.owner_writes
    }

    pub(super) fn wire(&self) -> WireComponent {
        let (lanes, blobs) = (self.schema.lanes(), self.schema.blob_fields().len());
        WireComponent {
            lanes: lanes.iter().map(|lane| (lane.bits, lane.rare)).collect(),
            blobs,
            is_tag: lanes.is_empty() && blobs == 0 && !self.owner_only && !self.owner_writes,
            owner_writes: self.owner_writes,
        }
    }

    fn write(&self, out: &mut BitWriter) {
        write_text(out, &self.name);
        self.schema.encode(out);
        out.flag(self.owner_only);
        out.flag(self.owner_writes);
    }

    /// What a spectator names a component by.
    pub(crate) fn hash(&self) -> u64 {
        let mut out = BitWriter::default();
        self.write(&mut out);
        xxhash_rust::xxh64::xxh64(&out.to_bytes(), 0)
    }
}

/// A registered RPC.
#[derive(Debug, Clone, PartialEq)]
pub struct RpcInfo {
    id: u32,
    signature: String,
    pub(crate) arguments: Schema,
    pub(crate) kind: RpcKind,
    pub(crate) reliable: bool,
    pub(crate) needs_owner: bool,
}

impl RpcInfo {
    /// Fails if the call needs an owner, and `caller` is none. A host owns what the server does.
    pub(crate) fn check_owner(
        &self,
        caller: ConnectionId,
        owner: Option<ConnectionId>,
    ) -> Result<(), Error> {
        if self.needs_owner && owner.unwrap_or(ConnectionId::HOST) != caller {
            return Err(Error::NotOwner(self.name().into()));
        }
        Ok(())
    }

    pub(super) fn new(spec: &RpcSpec, arguments: Schema) -> Self {
        Self {
            kind: spec.kind,
            reliable: spec.reliable,
            needs_owner: spec.needs_owner,
            ..Self::to_clients(spec.signature.into(), arguments)
        }
    }

    /// A reliable call from the server.
    pub(super) fn to_clients(signature: String, arguments: Schema) -> Self {
        Self {
            id: rpc_id(&signature),
            signature,
            arguments,
            kind: RpcKind::Client,
            reliable: true,
            needs_owner: false,
        }
    }

    /// The number that calls carry.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// What the id is made from.
    pub fn signature(&self) -> &str {
        &self.signature
    }

    /// Whether calls are resent until they arrive.
    pub fn is_reliable(&self) -> bool {
        self.reliable
    }

    /// The method's name within the signature.
    pub fn name(&self) -> &str {
        let path = self.signature.split('(').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or_default()
    }
}

#[derive(Debug, Default, Clone, PartialEq)]
pub(crate) struct Description {
    pub components: Vec<ComponentInfo>,
    pub messages: Vec<(String, Schema)>,
    pub rpcs: Vec<RpcInfo>,
    pub prefabs: Vec<String>,
}

pub(crate) fn write_text(out: &mut BitWriter, text: &str) {
    out.number(text.len() as u64);
    out.bytes(text.as_bytes());
}

pub(crate) fn read_text(input: &mut BitReader<'_>) -> Result<String, DecodeError> {
    let (len, mut bytes) = (input.number(), Vec::new());
    input.bytes(usize::try_from(len).unwrap_or(usize::MAX), &mut bytes);
    String::from_utf8(bytes).map_err(|_| DecodeError::new("text is not UTF-8"))
}

fn write_list<T>(out: &mut BitWriter, items: &[T], write: impl Fn(&T, &mut BitWriter)) {
    out.number(items.len() as u64);
    items.iter().for_each(|item| write(item, out));
}

fn read_list<T>(
    input: &mut BitReader<'_>,
    mut read: impl FnMut(&mut BitReader<'_>) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    let count = input.number();
    if count > MAX_ITEMS as u64 {
        return Err(DecodeError::new("more than 4,096 items of one kind"));
    }
    (0..count).map(|_| read(input)).collect()
}

const KINDS: [RpcKind; 4] = [
    RpcKind::Server,
    RpcKind::Client,
    RpcKind::Universal,
    RpcKind::Targeted,
];

impl Description {
    pub fn prefab_index(&self, name: &str) -> Option<u16> {
        let index = self.prefabs.iter().position(|known| known == name)?;
        Some(index as u16)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let out = &mut BitWriter::default();
        write_list(out, &self.components, ComponentInfo::write);
        write_list(out, &self.messages, |(name, schema), out| {
            write_text(out, name);
            schema.encode(out);
        });
        write_list(out, &self.rpcs, |rpc, out| {
            write_text(out, &rpc.signature);
            rpc.arguments.encode(out);
            out.put(rpc.kind as u64, 2);
            out.flag(rpc.reliable);
            out.flag(rpc.needs_owner);
        });
        write_list(out, &self.prefabs, |name, out| write_text(out, name));
        out.to_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        let input = &mut BitReader::new(bytes);
        let mut fields = 0;
        let components = read_list(input, |input| {
            let (name, schema) = (read_text(input)?, Schema::decode(input)?);
            fields += schema.lanes().len() + schema.blob_fields().len();
            if fields > MAX_FIELDS {
                return Err(DecodeError::new(
                    "the components have more than 262,144 fields",
                ));
            }
            Ok(ComponentInfo {
                name,
                schema,
                owner_only: input.flag(),
                owner_writes: input.flag(),
            })
        })?;
        let messages = read_list(input, |input| {
            Ok((read_text(input)?, Schema::decode(input)?))
        })?;
        let rpcs = read_list(input, |input| {
            let (signature, arguments) = (read_text(input)?, Schema::decode(input)?);
            let kind = KINDS[input.get(2) as usize];
            let (id, reliable, needs_owner) = (rpc_id(&signature), input.flag(), input.flag());
            Ok(RpcInfo {
                id,
                signature,
                arguments,
                kind,
                reliable,
                needs_owner,
            })
        })?;
        let prefabs = read_list(input, read_text)?;
        if input.failed() {
            return Err(DecodeError::new("the description is cut short"));
        }
        Ok(Self {
            components,
            messages,
            rpcs,
            prefabs,
        })
    }

    /// A `spectator` needs only its own components to match.
    pub fn difference(&self, server: &Self, spectator: bool) -> Option<String> {
        let on_server = |info: &&ComponentInfo| self.components.iter().any(|c| c.name == info.name);
        let relevant: Vec<_> = server
            .components
            .iter()
            .filter(|info| !spectator || on_server(info))
            .cloned()
            .collect();
        let components = compare(
            "component",
            &self.components,
            &relevant,
            |c| &c.name,
            |a, b| {
                let flags = |c: &ComponentInfo| {
                    [
                        (c.owner_only, "owner-only"),
                        (c.owner_writes, "written by its owner"),
                    ]
                };
                (a.schema.difference(&b.schema)).or_else(|| flag_difference(flags(a), flags(b)))
            },
        );
        if components.is_some() || spectator {
            return components;
        }
        let rpcs = compare(
            "RPC",
            &self.rpcs,
            &server.rpcs,
            |rpc| &rpc.signature,
            |a, b| {
                let flags = |rpc: &RpcInfo| {
                    [
                        (rpc.kind == RpcKind::Server, "a `server_rpc`"),
                        (rpc.kind == RpcKind::Client, "a `client_rpc`"),
                        (rpc.kind == RpcKind::Targeted, "`server_only`"),
                        (!rpc.reliable, "unreliable"),
                        (rpc.needs_owner, "for owners only"),
                    ]
                };
                (a.arguments.difference(&b.arguments))
                    .or_else(|| flag_difference(flags(a), flags(b)))
            },
        );
        compare(
            "message",
            &self.messages,
            &server.messages,
            |m| &m.0,
            |a, b| a.1.difference(&b.1),
        )
        .or(rpcs)
        .or_else(|| {
            compare(
                "prefab",
                &self.prefabs,
                &server.prefabs,
                |name| name,
                |_, _| None,
            )
        })
    }
}

/// Names the first property that only one end has.
fn flag_difference<const N: usize>(
    client: [(bool, &str); N],
    server: [(bool, &str); N],
) -> Option<String> {
    let (&(on_client, what), _) = client.iter().zip(server).find(|(a, b)| a.0 != b.0)?;
    let side = if on_client { "client" } else { "server" };
    Some(format!("only on the {side} is it {what}"))
}

fn compare<T>(
    what: &str,
    client: &[T],
    server: &[T],
    name: impl Fn(&T) -> &String,
    differ: impl Fn(&T, &T) -> Option<String>,
) -> Option<String> {
    let on_client = client.iter().find_map(|ours| {
        let Some(theirs) = server.iter().find(|theirs| name(theirs) == name(ours)) else {
            return Some(format!(
                "{what} `{}` is registered only on the client",
                name(ours)
            ));
        };
        differ(ours, theirs).map(|how| format!("{what} `{}`: {how}", name(ours)))
    });
    on_client.or_else(|| {
        let extra = server
            .iter()
            .find(|theirs| client.iter().all(|ours| name(ours) != name(theirs)))?;
        Some(format!(
            "{what} `{}` is registered only on the server",
            name(extra)
        ))
    })
}
