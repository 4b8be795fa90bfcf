//! Named templates for entities.

use std::fmt;

use hecs::{DynamicBundle, EntityBuilder};

type Factory = Box<dyn Fn(&mut EntityBuilder) + Send + Sync>;

/// A named template: what the server spawns, and what each client adds to its replica.
///
/// ```
/// use hecsync::{Prefab, Protocol, Replicate};
///
/// #[derive(Replicate)]
/// struct Health(u16);
/// struct Sprite(&'static str);
///
/// let player = Prefab::new("Player").server(|| (Health(100),)).local(|| (Sprite("hero.png"),));
/// let protocol = Protocol::builder().component::<Health>().player_prefab(player).build()?;
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
pub struct Prefab {
    pub(crate) name: String,
    server: Vec<Factory>,
    local: Vec<Factory>,
}

fn factory<B: DynamicBundle>(make: impl Fn() -> B + Send + Sync + 'static) -> Factory {
    Box::new(move |builder| {
        builder.add_bundle(make());
    })
}

impl Prefab {
    /// An empty template.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            server: Vec::new(),
            local: Vec::new(),
        }
    }

    /// Adds components that the server's entity starts with. The registered ones replicate.
    #[must_use]
    pub fn server<B: DynamicBundle>(
        mut self,
        make: impl Fn() -> B + Send + Sync + 'static,
    ) -> Self {
        self.server.push(factory(make));
        self
    }

    /// Adds components that each client, a host's too, puts on its replica.
    #[must_use]
    pub fn local<B: DynamicBundle>(mut self, make: impl Fn() -> B + Send + Sync + 'static) -> Self {
        self.local.push(factory(make));
        self
    }

    pub(crate) fn add_server_components(&self, builder: &mut EntityBuilder) {
        self.server.iter().for_each(|make| make(builder));
    }

    pub(crate) fn add_local_components(&self, builder: &mut EntityBuilder) {
        self.local.iter().for_each(|make| make(builder));
    }
}

impl fmt::Debug for Prefab {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prefab").field(&self.name).finish()
    }
}
