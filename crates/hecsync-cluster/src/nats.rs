//! The NATS client, which drives a bus's endpoint on a thread of its own.

use std::collections::BTreeMap;
use std::task::{Context, Poll};

use async_nats::connection::State;
use async_nats::{
    Client, ClientError, ConnectErrorKind, Event, ServerAddr, ServerError, Subscriber,
};
use futures_util::StreamExt;

use crate::bus::{Batch, Bus, Endpoint, LAST_FLUSH, PRESENCE_INTERVAL};
use crate::packet::{Assembler, Incoming, Member, Packet, Subject};
use crate::{ClusterError, ClusterSettings};

/// The broker's words, if the event says that it will not do what a member needs.
pub(crate) fn refusal(event: Event) -> Option<String> {
    match event {
        Event::ServerError(ServerError::Other(words)) => {
            // After these the client connects again, and loses no more than a cut would.
            let passing = [
                "slow consumer",
                "stale connection",
                "authentication expired",
            ];
            let lower = words.to_lowercase();
            tracing::warn!(words, "the broker reports an error");
            (!passing.iter().any(|cause| lower.contains(cause))).then_some(words)
        }
        Event::ClientError(ClientError::Other(words)) => {
            let refusals = [
                ConnectErrorKind::AuthorizationViolation,
                ConnectErrorKind::Authentication,
            ];
            refusals
                .iter()
                .any(|kind| kind.to_string() == words)
                .then_some(words)
        }
        _ => None,
    }
}

/// Connects, or says why it cannot. A node has the world's `config`.
pub(crate) fn connect(
    settings: ClusterSettings,
    me: Member,
    config: Option<Vec<u8>>,
) -> Result<Bus, ClusterError> {
    let (brokers, prefix) = (settings.check()?, format!("hecsync.{}", settings.world));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (mut bus, endpoint) = Bus::new(settings.world.clone(), me, config);
    bus.refusal = settings.refusal.clone();
    // rustls panics if it is to choose between two providers that the program was built with.
    #[allow(deprecated, reason = "it is the one that this crate is built with")]
    let _ = async_nats::rustls::crypto::ring::default_provider().install_default();
    let (report, outcome) = crossbeam_channel::bounded(1);
    let run = async move {
        let client = match dial(settings, brokers).await {
            Ok(client) => client,
            Err(error) => return drop(report.send(Err(error))),
        };
        endpoint.set_connected(true);
        let _ = report.send(Ok(()));
        let mut worker = Worker {
            client,
            prefix,
            endpoint,
            subscriptions: BTreeMap::new(),
        };
        worker.run().await;
        let _ = tokio::time::timeout(LAST_FLUSH, worker.client.flush()).await;
    };
    let thread = std::thread::Builder::new().name("hecsync-nats".into());
    let thread = thread.spawn(move || {
        runtime.block_on(run);
        // A name that is still being resolved must not hold up the game.
        runtime.shutdown_background();
    })?;
    outcome.recv().map_err(|_| ClusterError::BrokerClosed)??;
    bus.thread = Some(thread);
    Ok(bus)
}

async fn dial(settings: ClusterSettings, brokers: Vec<ServerAddr>) -> Result<Client, ClusterError> {
    let mut options = settings.options.no_echo();
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    match brokers
        .iter()
        .find_map(|b| Some((b.username()?, b.password())))
    {
        Some((user, Some(password))) => {
            options = options.user_and_password(decode(user), decode(password))
        }
        Some((token, None)) => options = options.token(decode(token)),
        None => {}
    }
    let addresses = brokers.iter().map(|b| format!("{}:{}", b.host(), b.port()));
    let address = addresses.collect::<Vec<_>>().join(", ");
    (options.connect(&brokers[..]).await).map_err(|error| ClusterError::Broker {
        address,
        cause: error.to_string(),
    })
}

struct Worker {
    client: Client,
    prefix: String,
    endpoint: Endpoint,
    subscriptions: BTreeMap<Subject, (Subscriber, Assembler)>,
}

impl Worker {
    /// Returns when the game has dropped its end, or the client has given up.
    async fn run(&mut self) -> Option<()> {
        let mut presence = tokio::time::interval(PRESENCE_INTERVAL);
        presence.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let count = self.endpoint.counter();
        self.update_subscriptions().await?;
        loop {
            let arrivals =
                std::future::poll_fn(|context| drain(&mut self.subscriptions, &count, context));
            tokio::select! {
                batch = self.endpoint.outgoing.recv() => {
                    let Batch { packets, bytes } = batch?;
                    if self.endpoint.membership.has_changed().ok()? {
                        self.update_subscriptions().await?;
                    }
                    for (subject, packet) in packets {
                        self.publish(subject, &packet).await;
                    }
                    self.endpoint.release(bytes);
                }
                // Yielding halfway would let a frame's end overtake its regions.
                packets = tokio::task::coop::unconstrained(arrivals) => self.deliver(packets?).await,
                changed = self.endpoint.membership.changed() => {
                    changed.ok()?;
                    self.update_subscriptions().await?;
                    self.announce().await;
                }
                _ = presence.tick() => {
                    self.endpoint.set_connected(self.client.connection_state() == State::Connected);
                    self.announce().await;
                }
            }
        }
    }

    async fn update_subscriptions(&mut self) -> Option<()> {
        let subjects = self.endpoint.subjects();
        (self.subscriptions).retain(|subject, _| subjects.contains(subject));
        for subject in subjects {
            if !self.subscriptions.contains_key(&subject) {
                let name = format!("{}.{subject}", self.prefix);
                let subscriber = self.client.subscribe(name).await.ok()?;
                self.subscriptions
                    .insert(subject, (subscriber, Assembler::default()));
            }
        }
        Some(())
    }

    async fn announce(&mut self) {
        if let Some(packet) = self.endpoint.beacon() {
            self.publish(Subject::Members, &packet).await;
        }
    }

    async fn publish(&mut self, subject: Subject, packet: &Packet) {
        // The client would keep the packet for later, when it is stale or has been sent again.
        if self.client.connection_state() != State::Connected {
            return;
        }
        for piece in self.endpoint.split(packet, self.client.max_payload()) {
            let name = format!("{}.{subject}", self.prefix);
            if let Err(error) = self.client.publish(name, piece.into()).await {
                return tracing::debug!(%subject, %error, "not published");
            }
        }
    }

    async fn deliver(&mut self, packets: Vec<Incoming>) {
        for Incoming { from, packet, .. } in &packets {
            if let Packet::Presence { asks: true, .. } = packet
                && let Some(answer) = self.endpoint.presence()
            {
                self.publish(Subject::Process(from.process), &answer).await;
            }
        }
        self.endpoint.deliver(packets);
    }
}

/// Empties every subscription. The client fills them on this thread, so nothing comes in between.
fn drain(
    subscriptions: &mut BTreeMap<Subject, (Subscriber, Assembler)>,
    count: &impl Fn(usize),
    context: &mut Context<'_>,
) -> Poll<Option<Vec<Incoming>>> {
    let mut packets = Vec::new();
    for (&subject, (subscriber, assembler)) in subscriptions {
        while let Poll::Ready(message) = subscriber.poll_next_unpin(context) {
            let Some(message) = message else {
                return Poll::Ready(None);
            };
            count(message.payload.len());
            let whole = assembler.push(&message.payload);
            packets.extend(whole.map(|(from, packet)| Incoming {
                subject,
                from,
                packet,
            }));
        }
    }
    if packets.is_empty() {
        Poll::Pending
    } else {
        Poll::Ready(Some(packets))
    }
}
