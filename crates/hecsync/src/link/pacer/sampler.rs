//! Delivery rate sampling: turns acknowledgements into one sample for each stretch of datagrams.

/// Fewer datagrams than this say too little about a rate.
pub(super) const MIN_DATAGRAMS: f64 = 4.0;

/// Numbers the controller's phases, so that a sample can be traced to the one that sent it.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) struct Epoch(u32);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() > 0
    }
}

/// What the controller needs to remember of a datagram until it is acknowledged.
#[derive(Debug, Default, Clone, Copy)]
pub(in crate::link) struct SendState {
    /// All bytes sent, up to and with this datagram.
    bytes: u64,
    epoch: Epoch,
    /// Whether the sender had more than it was allowed to send.
    limited: bool,
}

/// The newest datagram that an acknowledgement names. Times are in seconds.
#[derive(Debug, Default, Clone, Copy)]
pub(in crate::link) struct Arrival {
    pub sequence: u64,
    pub sent_at: f64,
    /// Without the time for which the peer held the acknowledgement.
    pub round_trip: f64,
    pub state: SendState,
}

/// What became of a stretch of datagrams, all from one phase.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Sample {
    pub epoch: Epoch,
    /// Their bytes, lost ones too, over the time that they took to leave or arrive, if longer.
    pub rate: f64,
    /// The same over the time that they took to leave.
    pub send_rate: f64,
    pub datagrams: f64,
    /// The share of their bytes that did not arrive.
    pub loss: f64,
    pub seconds: f64,
    pub min_round_trip: f64,
    pub last_round_trip: f64,
    pub limited: bool,
}

/// The datagrams after `from`, up to and with `to`.
#[derive(Debug, Clone, Copy)]
struct Stretch {
    from: Arrival,
    to: Arrival,
    delivered: u64,
    min_round_trip: f64,
    limited: bool,
}

impl Stretch {
    fn after(arrival: Arrival) -> Self {
        Self {
            from: arrival,
            to: arrival,
            delivered: 0,
            min_round_trip: f64::MAX,
            limited: true,
        }
    }

    fn contains(&self, state: SendState) -> bool {
        self.from.state.bytes < state.bytes && state.bytes <= self.to.state.bytes
    }

    fn seconds(&self) -> f64 {
        let (from, to) = (&self.from, &self.to);
        to.sent_at - from.sent_at + (to.round_trip - from.round_trip).max(0.0)
    }

    fn datagrams(&self) -> f64 {
        (self.to.sequence - self.from.sequence) as f64
    }

    fn bytes(&self) -> f64 {
        (self.to.state.bytes - self.from.state.bytes) as f64
    }

    fn delivered_share(&self) -> f64 {
        (self.delivered as f64 / self.bytes().max(1.0)).min(1.0)
    }

    /// Whether it lasts `seconds`, and about this many of its datagrams arrived.
    fn covers(&self, seconds: f64, datagrams: f64) -> bool {
        self.seconds() >= seconds && self.datagrams() * self.delivered_share() >= datagrams - 0.5
    }

    fn sample(&self) -> Sample {
        Sample {
            epoch: self.to.state.epoch,
            rate: self.bytes() / self.seconds(),
            send_rate: self.bytes() / (self.to.sent_at - self.from.sent_at).max(1e-3),
            datagrams: self.datagrams(),
            loss: 1.0 - self.delivered_share(),
            seconds: self.seconds(),
            min_round_trip: self.min_round_trip,
            last_round_trip: self.to.round_trip,
            limited: self.limited,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Sampler {
    sent: u64,
    newest: Arrival,
    /// Bytes delivered beyond `newest`, by the acknowledgement that is being read.
    ahead: u64,
    open: Option<Stretch>,
    /// A stretch that is over, and waits for datagrams that were overtaken.
    closed: Option<Stretch>,
}

impl Sampler {
    pub fn on_send(&mut self, size: usize, epoch: Epoch, limited: bool) -> SendState {
        self.sent += size as u64;
        SendState {
            bytes: self.sent,
            epoch,
            limited,
        }
    }

    pub fn on_delivery(&mut self, size: usize, state: SendState) {
        let mut stretches = self.open.iter_mut().chain(&mut self.closed);
        if state.bytes > self.newest.state.bytes {
            self.ahead += size as u64;
        } else if let Some(stretch) = stretches.find(|stretch| stretch.contains(state)) {
            stretch.delivered += size as u64;
        }
    }

    /// The bytes sent after the newest datagram that is known to have arrived.
    pub fn outstanding(&self) -> f64 {
        (self.sent - self.newest.state.bytes) as f64
    }

    /// No sample of a phase before this one is still to come.
    pub fn oldest_epoch(&self) -> Epoch {
        self.closed
            .map_or(self.newest, |closed| closed.to)
            .state
            .epoch
    }

    /// Drops the open stretch.
    pub fn restart(&mut self) {
        self.open = None;
    }

    /// Ends a stretch once it covers `span` seconds, or half that if its phase is over, and gives
    /// its sample `patience` seconds later. Arrivals must come in the order of their sending.
    pub fn on_arrival(&mut self, arrival: &Arrival, span: f64, patience: f64) -> Option<Sample> {
        let (delivered, mut ended) = (std::mem::take(&mut self.ahead), None);
        self.newest = *arrival;
        match &mut self.open {
            Some(open) if open.to.state.epoch == arrival.state.epoch => {
                open.to = *arrival;
                open.delivered += delivered;
                open.min_round_trip = open.min_round_trip.min(arrival.round_trip);
                open.limited &= arrival.state.limited;
                if open.covers(span, MIN_DATAGRAMS) {
                    ended = self.open.replace(Stretch::after(*arrival));
                }
            }
            open => {
                ended = open.replace(Stretch::after(*arrival));
                ended = ended.filter(|open| open.covers(span / 2.0, MIN_DATAGRAMS / 2.0));
            }
        }
        let is_due = |closed: &mut Stretch| arrival.sent_at - closed.to.sent_at >= patience;
        let overdue = ended.and_then(|ended| self.closed.replace(ended));
        (overdue.or_else(|| self.closed.take_if(is_due))).map(|stretch| stretch.sample())
    }
}
