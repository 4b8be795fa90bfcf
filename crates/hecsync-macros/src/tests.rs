//! What the macros generate for RPCs, and what they say about misuse.

use proc_macro2::TokenStream;
use quote::quote;

use crate::{replicate, rpcs};

fn assert_has(expansion: &TokenStream, part: TokenStream) {
    let [expansion, part] = [expansion, &part].map(|tokens| tokens.to_string().replace(' ', ""));
    assert!(expansion.contains(&part), "{part}\nis not in\n{expansion}");
}

fn assert_refused(outcome: syn::Result<TokenStream>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

fn gun(methods: TokenStream) -> syn::Result<TokenStream> {
    rpcs::expand(quote!(), quote!(impl weapons::Gun { #methods }))
}

#[test]
fn a_method_becomes_a_sender_a_handler_and_an_entry() {
    let expansion = gun(quote! {
        #[doc = "Fires."]
        #[server_rpc]
        pub fn on_fire(ctx: &mut RpcContext<Game>, mut num: i32) { body() }
        fn plain(&self) {}
    })
    .unwrap();
    syn::parse2::<syn::File>(expansion.clone()).unwrap();
    let parts = [
        quote!(
            fn __on_fire_handler(ctx: &mut RpcContext<Game>, mut num: i32) {
                body()
            }
        ),
        quote!(
            fn plain(&self) {}
        ),
        quote! {
            #[doc = "Fires."]
            #[allow(dead_code, clippy::too_many_arguments)]
            pub fn on_fire(net: &mut impl ::hecsync::RpcSender, entity: ::hecsync::hecs::Entity, num: i32)
        },
        quote! {
            send_rpc(net, (const { ::hecsync::rpc_id("Gun::on_fire(i32)") }, "Gun::on_fire(i32)"), entity, ::core::option::Option::None, &(num,))
        },
        quote!(table.add::<Self, _, (i32,)>),
        quote!(RpcKind::Server, reliable: true, needs_owner: true),
        quote!(|ctx, (num,)| Self::__on_fire_handler(ctx, num)),
    ];
    parts
        .into_iter()
        .for_each(|part| assert_has(&expansion, part));
}

#[test]
fn options_reach_the_table() {
    let cases = [
        (
            quote!(server_rpc(any_caller)),
            quote!(Server, reliable: true, needs_owner: false),
        ),
        (
            quote!(client_rpc(unreliable)),
            quote!(Client, reliable: false, needs_owner: false),
        ),
        (
            quote!(rpc),
            quote!(Universal, reliable: true, needs_owner: false),
        ),
        (
            quote!(rpc(owner_only)),
            quote!(Universal, reliable: true, needs_owner: true),
        ),
        (quote!(rpc), quote!(target: ::hecsync::Target,)),
        (
            quote!(rpc(signature = "a.dll / F()")),
            quote!(rpc_id("a.dll / F()")),
        ),
    ];
    for (mark, part) in cases {
        assert_has(
            &gun(quote!(#[#mark] fn f(ctx: &mut RpcContext) {})).unwrap(),
            part,
        );
    }
}

#[test]
fn r1_a_signature_has_no_paths_or_spaces() {
    let expansion = gun(quote! {
        #[rpc]
        fn aim(_: &mut RpcContext, a: ::std::vec::Vec<crate::Ray>, (b, c): (u8, [f32; 3],), _: Self) {}
    });
    let signature = "\"Gun::aim(Vec<Ray>,(u8,[f32;3]),Gun)\"";
    assert!(expansion.unwrap().to_string().contains(signature));
}

#[test]
fn a_misshapen_rpc_is_explained() {
    let cases = [
        (
            quote!(
                #[rpc]
                fn f(&mut self) {}
            ),
            "cannot take `self`",
        ),
        (
            quote!(
                #[rpc]
                fn f(num: i32) {}
            ),
            "ctx: &mut RpcContext",
        ),
        (
            quote!(
                #[rpc]
                fn f(c: &mut C, name: &str) {}
            ),
            "owned",
        ),
        (
            quote!(
                #[rpc]
                fn f(c: &mut C) -> u8 {}
            ),
            "returns nothing",
        ),
        (
            quote!(
                #[rpc]
                fn f<T>(c: &mut C) {}
            ),
            "generic",
        ),
        (
            quote!(
                #[rpc]
                #[client_rpc]
                fn f(c: &mut C) {}
            ),
            "one kind",
        ),
        (
            quote!(
                #[client_rpc(any_caller)]
                fn f(c: &mut C) {}
            ),
            "option of `#[server_rpc]`",
        ),
        (
            quote!(
                #[rpc(fast)]
                fn f(c: &mut C) {}
            ),
            "expected `unreliable`",
        ),
        (
            quote!(
                #[rpc]
                fn f(c: &mut C) {}
                #[rpc(signature = "Gun::f()")]
                fn g(c: &mut C) {}
            ),
            "another RPC",
        ),
        (
            quote!(
                fn f() {}
            ),
            "mark at least one",
        ),
    ];
    cases
        .into_iter()
        .for_each(|(methods, words)| assert_refused(gun(methods), words));
}

#[test]
fn a_misused_derive_is_explained() {
    let options = [
        (quote!(step = 0), "between 1e-30 and 1e30"),
        (quote!(step = "1"), "must be a number"),
        (quote!(bits = 33), "between 1 and 32"),
        (quote!(quat, bits = 2), "between 6 and 20"),
        (quote!(step = 1, bits = 4), "`bits` cannot go with `step`"),
        (quote!(skip, angle), "`angle` cannot go with `skip`"),
        (quote!(skip, default), "`default` cannot go with `skip`"),
        (quote!(checkpoint), "`checkpoint` goes with `skip`"),
        (quote!(default, default = 1), "given twice"),
        (quote!(stepp = 1), "expected `step = ...`"),
    ];
    for (option, words) in options {
        assert_refused(
            replicate::expand(quote!(
                struct A(#[replicate(#option)] f32);
            )),
            words,
        );
    }
    let types = [
        (
            quote!(
                struct A(Vec<A>);
            ),
            "cannot contain itself",
        ),
        (
            quote!(
                struct A<'a>(&'a u8);
            ),
            "own its data",
        ),
        (
            quote!(
                enum A {}
            ),
            "no variants",
        ),
        (quote!(union A { a: u8 }), "union"),
        (
            quote!(
                #[replicate(step = 1)]
                struct A;
            ),
            "on a field",
        ),
    ];
    types
        .into_iter()
        .for_each(|(item, words)| assert_refused(replicate::expand(item), words));
}
