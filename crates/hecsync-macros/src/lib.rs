//! The macros of `hecsync`. Use them through that crate.

mod attributes;
mod replicate;
mod rpcs;
#[cfg(test)]
mod tests;
mod variant;

use proc_macro::TokenStream;

/// Makes a struct or an enum a component, a message, or a field of one.
///
/// | On a field | Effect |
/// |---|---|
/// | `#[replicate(step = 0.01)]` | Rounds floats to multiples of the step. |
/// | `#[replicate(bits = 5)]` | Integers usually fit these bits. Others are still exact. |
/// | `#[replicate(angle, bits = 16)]` | Radians, modulo a turn. `bits` is optional. |
/// | `#[replicate(quat, bits = 12)]` | A unit quaternion. `bits` is optional. |
/// | `#[replicate(with = MyCodec)]` | Sends the field through a `Codec`. |
/// | `#[replicate(serde)]` | Sends the field through `serde`. |
/// | `#[replicate(skip)]` | Not sent. Starts as `Default::default()` on the receiver. |
/// | `#[replicate(skip, checkpoint)]` | Not sent, but saved in checkpoints. `with` or `serde` may go with it. |
/// | `#[replicate(default)]`, `#[replicate(default = 1.5)]` | Its value where an older checkpoint or recording lacks it. |
/// | `#[replicate(alias = "old")]` | A name that older files may have it by. |
///
/// On the type or a variant, `#[replicate(name = "...")]` sets the name that both ends know it by,
/// and `alias` adds an earlier one.
#[proc_macro_derive(Replicate, attributes(replicate))]
pub fn derive_replicate(input: TokenStream) -> TokenStream {
    replicate::expand(input.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Turns each marked method of a component's `impl` block into a sender and a handler.
///
/// | Mark | Runs on | Options |
/// |---|---|---|
/// | `#[server_rpc]` | the server | `unreliable`, `any_caller`, `signature = "..."` |
/// | `#[client_rpc]` | each observer | `unreliable`, `signature = "..."` |
/// | `#[rpc]` | the target of each call | `unreliable`, `owner_only` or `server_only`, `signature = "..."` |
///
/// The handler `fn on_fire(ctx: &mut RpcContext<Game>, num: i32)` is called as
/// `Gun::on_fire(net, entity, 7)`, with a `Target` after the entity for `#[rpc]`. Its id is the hash
/// of its signature, by default `Gun::on_fire(i32)`.
#[proc_macro_attribute]
pub fn rpcs(options: TokenStream, block: TokenStream) -> TokenStream {
    rpcs::expand(options.into(), block.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
