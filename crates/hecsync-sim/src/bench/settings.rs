//! The settings of a benchmark.

use std::{alloc::System, any::type_name, rc::Rc};

use hecsync::{
    Bands, ClientSettings, Delivery, Interest, Protocol, Replicate, ServerSettings,
    TransportTraits, hecs::Component,
};
use stats_alloc::StatsAlloc;

use super::{Error, column::Column, owner_only::OwnerOnly, views::Views};
use crate::{Comparer, workload::Link};

/// What the UDP transport adds to a datagram: its header, laminar's, and the authentication tag.
pub(super) const TRANSPORT_BYTES: u16 = 24;
/// The least that [`ServerSettings::budget`] takes.
const MIN_BUDGET: u32 = 1_600;

/// A benchmark of one protocol on one link.
///
/// ```
/// use hecsync::{Protocol, Replicate, Replicated, hecs::World};
/// use hecsync_sim::bench::{Bench, Link};
///
/// #[derive(Replicate)]
/// struct Height(#[replicate(step = 0.01)] f32);
///
/// let report = Bench::new(Protocol::builder().component::<Height>().build()?)
///     .check(|original: &Height, copy| (original.0 - copy.0).abs() < 0.0051)
///     .link(Link::default().loss(0.05))
///     .run(|world: &mut World| {
///         if world.is_empty() {
///             world.spawn_batch((0..500).map(|_| (Replicated::new(), Height(0.0))));
///         }
///         world.query_mut::<&mut Height>().into_iter().for_each(|height| height.0 += 0.1);
///     })?;
/// assert!(report.is_verified());
/// assert!(report.bits_per_field < 8.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Bench {
    pub(super) protocol: Protocol,
    pub(super) comparer: Comparer,
    pub(super) owner_only: Vec<OwnerOnly>,
    pub(super) columns: Vec<Column>,
    pub(super) views: Option<Views>,
    pub(super) interest: Option<Interest>,
    pub(super) bands: Bands,
    pub(super) link: Link,
    pub(super) budget: Option<u32>,
    is_marked: bool,
    pub(super) delivery: Delivery,
    pub(super) is_portable: bool,
    pub(super) observers: usize,
    pub(super) threads: usize,
    pub(super) warm_up: u32,
    pub(super) ticks: u32,
    pub(super) seed: u64,
    pub(super) allocator: Option<&'static StatsAlloc<System>>,
}

impl Bench {
    /// Two observers that see everything, one thread, and 100 ticks after 30 of warming up.
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            comparer: Comparer::default(),
            owner_only: Vec::new(),
            columns: Vec::new(),
            views: None,
            interest: None,
            bands: Bands::new(),
            link: Link::default(),
            budget: None,
            is_marked: false,
            delivery: Delivery::Latest,
            is_portable: false,
            observers: 2,
            threads: 1,
            warm_up: 30,
            ticks: 100,
            seed: 1,
            allocator: None,
        }
    }

    /// Says when a client's copy of a component is good enough. Every component needs one.
    pub fn check<T: Replicate>(mut self, is_same: impl Fn(&T, &T) -> bool + 'static) -> Self {
        self.comparer = self.comparer.check(is_same);
        self.columns.push(Column::of::<T>(&self.protocol));
        self
    }

    /// Like [`check`](Self::check), for a type of another crate that is sent by a codec or `serde`.
    pub fn check_foreign<T: Component>(
        mut self,
        is_same: impl Fn(&T, &T) -> bool + 'static,
    ) -> Self {
        let is_same = Rc::new(is_same);
        self.columns
            .push(Column::of_foreign(&self.protocol, is_same.clone()));
        self.comparer = (self.comparer).check_named(type_name::<T>(), move |a, b| is_same(a, b));
        self
    }

    /// Like [`check`](Self::check), for a component that must reach its owner alone. Each observer
    /// then owns its [viewer](super::Scenario::viewer), so this needs [`views`](Self::views).
    pub fn check_owner_only<T: Replicate>(
        mut self,
        is_same: impl Fn(&T, &T) -> bool + 'static,
    ) -> Self {
        self.owner_only.push(OwnerOnly::new(is_same));
        self.columns.push(Column::of::<T>(&self.protocol));
        self
    }

    /// Lets each observer see only what is strictly nearer than `range` to its
    /// [viewer](super::Scenario::viewer), in the plane.
    ///
    /// # Panics
    ///
    /// If `range` is not positive.
    pub fn views<P: Replicate>(
        mut self,
        range: f32,
        place: impl Fn(&P) -> [f32; 2] + Copy + Send + Sync + 'static,
    ) -> Self {
        (self.views, self.interest) = (Some(Views::new(range, place)), None);
        self
    }

    /// Sets any policies, in place of [`views`](Self::views). Each observer looks from its
    /// [viewpoints](super::Scenario::viewpoints).
    ///
    /// A client must then hold just what the server says that it sees, where `views` finds that
    /// out for itself.
    pub fn interest(mut self, interest: Interest) -> Self {
        (self.views, self.interest) = (None, Some(interest));
        self
    }

    /// Has each observer ask for these distance bands. While anything far away moves, its copy is
    /// seldom one whole tick, and so is checked mostly at the end.
    pub fn bands(mut self, bands: Bands) -> Self {
        self.bands = bands;
        self
    }

    /// Whether observers can see different things.
    pub(super) fn has_interest(&self) -> bool {
        self.views.is_some() || self.interest.is_some()
    }

    /// Whether each change is to reach each client in its own tick, if nothing is lost.
    pub(super) fn holds_nothing_back(&self) -> bool {
        matches!(self.delivery, Delivery::Latest | Delivery::EveryTick)
            && self.budget.is_none()
            && self.bands.is_empty()
            && !hecsync::__private::has_slow_components(&self.protocol)
    }

    /// Sets the network.
    pub fn link(mut self, link: Link) -> Self {
        self.link = link;
        self
    }

    /// Gives each observer a [budget](ServerSettings::budget), and leaves rate control on, as it
    /// is by default. Without this there is neither.
    pub fn budget(mut self, bytes_per_second: u32) -> Self {
        self.budget = Some(bytes_per_second);
        self
    }

    /// Makes the server a [marked](ServerSettings::marked) one. The scenario must then declare its
    /// changes in [`Scenario::call_server`](super::Scenario::call_server).
    pub fn marked(mut self) -> Self {
        self.is_marked = true;
        self
    }

    /// Sets how the observers take snapshots.
    pub fn delivery(mut self, delivery: Delivery) -> Self {
        self.delivery = delivery;
        self
    }

    /// Keeps both ends to the codec's portable path, as on a processor without vector or BMI2
    /// instructions. No byte changes.
    pub fn portable(mut self) -> Self {
        self.is_portable = true;
        self
    }

    /// Sets the number of observers.
    pub fn observers(mut self, observers: usize) -> Self {
        self.observers = observers;
        self
    }

    /// Sets the number of threads that the server may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Sets the number of ticks that are run between the join and the first measurement.
    pub fn warm_up(mut self, ticks: u32) -> Self {
        self.warm_up = ticks;
        self
    }

    /// Sets the number of ticks that are measured.
    pub fn ticks(mut self, ticks: u32) -> Self {
        self.ticks = ticks;
        self
    }

    /// Seeds the link's losses.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Reports heap and allocations, as counted by the program's global allocator. Nothing else
    /// in the process should allocate meanwhile.
    ///
    /// ```
    /// use hecsync_sim::bench::{INSTRUMENTED_SYSTEM, StatsAlloc};
    ///
    /// #[global_allocator]
    /// static ALLOCATOR: &StatsAlloc<std::alloc::System> = &INSTRUMENTED_SYSTEM;
    /// # fn measured(bench: hecsync_sim::bench::Bench) -> hecsync_sim::bench::Bench {
    /// bench.allocator(ALLOCATOR)
    /// # }
    /// ```
    pub fn allocator(mut self, allocator: &'static StatsAlloc<System>) -> Self {
        self.allocator = Some(allocator);
        self
    }

    pub(super) fn server_settings(&self) -> ServerSettings {
        let mut settings = ServerSettings::default()
            .max_connections(self.observers)
            .transport(transport());
        if self.is_marked {
            settings = settings.marked();
        }
        if let Some(interest) =
            (self.views.as_ref().map(|views| &views.interest)).or(self.interest.as_ref())
        {
            settings = settings.interest(interest.clone());
        }
        if self.is_portable {
            settings = settings.portable();
        }
        match self.budget {
            Some(budget) => settings.budget(budget),
            None => settings.rate_control(false),
        }
    }

    pub(super) fn client_settings(&self) -> ClientSettings {
        let settings = ClientSettings::default()
            .rate_control(self.budget.is_some())
            .transport(transport())
            .bands(self.bands.clone())
            .delivery(self.delivery);
        if self.is_portable {
            settings.portable()
        } else {
            settings
        }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        let mut names = self.protocol.components().iter().map(|info| info.name());
        let unchecked = names.find(|name| {
            self.columns
                .iter()
                .all(|column| column.component != self.protocol.component_named(name))
        });
        let problem = if self.observers == 0 || self.threads == 0 || self.ticks == 0 {
            "observers, threads and ticks must each be at least 1".into()
        } else if !(0.0..1.0).contains(&self.link.loss) {
            "the loss must be at least 0 and less than 1".into()
        } else if self.budget.is_some_and(|budget| budget < MIN_BUDGET) {
            format!("a budget must be {MIN_BUDGET} bytes a second or more")
        } else if !self.owner_only.is_empty() && !self.has_interest() {
            "an owner-only check needs views".into()
        } else if let Some(name) = unchecked {
            format!("component `{name}` has no check")
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }
}

fn transport() -> TransportTraits {
    TransportTraits::default()
        .authenticated(true)
        .overhead_bytes(TRANSPORT_BYTES)
}
