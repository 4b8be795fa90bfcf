//! Expands `#[rpcs]`.

use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{
    Attribute, Error, FnArg, ImplItem, ImplItemFn, ItemImpl, LitStr, Meta, Pat, Result, ReturnType,
    Signature, Type, Visibility, parse_quote,
};

/// The arguments travel as one tuple.
const MAX_ARGUMENTS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Server,
    Client,
    Universal,
    Targeted,
}

impl Kind {
    fn of(attribute: &Attribute) -> Option<Self> {
        match attribute.path().get_ident()?.to_string().as_str() {
            "server_rpc" => Some(Self::Server),
            "client_rpc" => Some(Self::Client),
            "rpc" => Some(Self::Universal),
            _ => None,
        }
    }
}

struct Rpc {
    kind: Kind,
    reliable: bool,
    needs_owner: bool,
    signature: String,
    names: Vec<Ident>,
    types: Vec<Type>,
}

pub fn expand(options: TokenStream, block: TokenStream) -> Result<TokenStream> {
    if !options.is_empty() {
        return Err(Error::new_spanned(
            options,
            "`#[rpcs]` takes no options: mark each method",
        ));
    }
    let mut block: ItemImpl = syn::parse2(block).map_err(|error| {
        Error::new(
            error.span(),
            format!("`#[rpcs]` needs an `impl` block: {error}"),
        )
    })?;
    if let Some((_, name, _)) = &block.trait_ {
        return Err(Error::new_spanned(
            name,
            "`#[rpcs]` goes on `impl Type`, not on a trait's impl",
        ));
    }
    if !block.generics.params.is_empty() {
        let message = "RPCs need a concrete type, as each has one id";
        return Err(Error::new_spanned(block.generics, message));
    }
    let (mut senders, mut entries, mut signatures) = (Vec::new(), Vec::new(), Vec::new());
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        let Some(rpc) = Rpc::parse(&block.self_ty, method)? else {
            continue;
        };
        let conditions: Vec<_> = take_attributes(method, |a| a.path().is_ident("cfg"));
        if conditions.is_empty() {
            if signatures.contains(&rpc.signature) {
                let message = format!("another RPC has the signature `{}`", rpc.signature);
                return Err(Error::new_spanned(&method.sig.ident, message));
            }
            signatures.push(rpc.signature.clone());
        }
        let sender = rpc.sender(method);
        method.sig.ident = format_ident!("__{}_handler", method.sig.ident);
        method.vis = Visibility::Inherited;
        let entry = rpc.entry(&method.sig.ident);
        senders.push(ImplItem::Verbatim(quote!(#(#conditions)* #sender)));
        entries.push(quote!(#(#conditions)* #entry));
        method.attrs.extend(conditions);
    }
    if entries.is_empty() {
        let message = "mark at least one method `#[server_rpc]`, `#[client_rpc]` or `#[rpc]`";
        return Err(Error::new_spanned(block.self_ty, message));
    }
    block.items.extend(senders);
    let component = &block.self_ty;
    Ok(quote! {
        #block

        impl ::hecsync::Rpcs for #component {
            fn register(table: &mut ::hecsync::__private::RpcTable) {
                #(#entries)*
            }
        }
    })
}

fn take_attributes(method: &mut ImplItemFn, wanted: fn(&Attribute) -> bool) -> Vec<Attribute> {
    method
        .attrs
        .extract_if(.., |attribute| wanted(attribute))
        .collect()
}

/// A name that cannot clash with an argument's.
fn own_name(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

impl Rpc {
    /// Takes the mark off `method`, if it has one.
    fn parse(component: &Type, method: &mut ImplItemFn) -> Result<Option<Self>> {
        let marks = take_attributes(method, |attribute| Kind::of(attribute).is_some());
        if let Some(second) = marks.get(1) {
            return Err(Error::new_spanned(
                second,
                "a method can be one kind of RPC only",
            ));
        }
        let Some((mark, kind)) = marks.first().and_then(|mark| Some((mark, Kind::of(mark)?)))
        else {
            return Ok(None);
        };
        let (names, types) = arguments(&method.sig)?;
        let component = spelling(component.to_token_stream(), "");
        let list: Vec<_> = types
            .iter()
            .map(|ty| spelling(quote!(#ty), &component))
            .collect();
        let signature = format!(
            "{component}::{}({})",
            method.sig.ident.unraw(),
            list.join(",")
        );
        let needs_owner = kind == Kind::Server;
        let mut rpc = Self {
            kind,
            reliable: true,
            needs_owner,
            signature,
            names,
            types,
        };
        if !matches!(mark.meta, Meta::Path(_)) {
            mark.parse_nested_meta(|option| {
                let word = option.path.get_ident().map(ToString::to_string).unwrap_or_default();
                match (word.as_str(), kind) {
                    ("unreliable", _) => rpc.reliable = false,
                    ("signature", _) => rpc.signature = option.value()?.parse::<LitStr>()?.value(),
                    ("any_caller", Kind::Server) => rpc.needs_owner = false,
                    ("owner_only", Kind::Universal) => rpc.needs_owner = true,
                    ("server_only", Kind::Universal) => rpc.kind = Kind::Targeted,
("server_only", _) => { return Err(option.error("`server_only` is an option of `#[rpc]`")); }
("any_caller", _) => {
                        return Err(option.error("`any_caller` is an option of `#[server_rpc]`"));
                    }
                    ("owner_only", _) => {
                        return Err(option.error("`owner_only` is an option of `#[rpc]`"));
                    }
                    _ => {
                        return Err(option.error(
                            "expected `unreliable`, `any_caller`, `owner_only`, `server_only` or `signature = \"...\"`",
                        ));
                    }
                }
                Ok(())
            })?;
        }
        if rpc.kind == Kind::Targeted && rpc.needs_owner {
            return Err(Error::new_spanned(
                mark,
                "choose one of `owner_only` and `server_only`",
            ));
        }
        Ok(Some(rpc))
    }

    /// Makes the sender, which takes over the method's docs.
    fn sender(&self, method: &mut ImplItemFn) -> TokenStream {
        let Self {
            signature,
            names,
            types,
            ..
        } = self;
        let docs = take_attributes(method, |a| {
            a.path().is_ident("doc") || a.path().is_ident("deprecated")
        });
        let (visibility, name) = (&method.vis, &method.sig.ident);
        let [net, entity, target] = ["net", "entity", "target"].map(own_name);
        let (target_parameter, target) = match self.kind {
            Kind::Universal | Kind::Targeted => (
                quote!(#target: ::hecsync::Target,),
                quote!(::core::option::Option::Some(#target)),
            ),
            _ => (quote!(), quote!(::core::option::Option::None)),
        };
        // Each end of a game calls only its own half of the RPCs.
        let allowed: Attribute = parse_quote!(#[allow(dead_code, clippy::too_many_arguments)]);
        quote! {
            #(#docs)*
            #allowed
            #visibility fn #name(
                #net: &mut impl ::hecsync::RpcSender,
                #entity: ::hecsync::hecs::Entity,
                #target_parameter
                #(#names: #types),*
            ) -> ::core::result::Result<(), ::hecsync::Error> {
                ::hecsync::__private::send_rpc(
                    #net,
                    (const { ::hecsync::rpc_id(#signature) }, #signature),
                    #entity,
                    #target,
                    &(#(#names,)*)
                )
            }
        }
    }

    fn entry(&self, handler: &Ident) -> TokenStream {
        let Self {
            reliable,
            needs_owner,
            signature,
            names,
            types,
            ..
        } = self;
        let kind = match self.kind {
            Kind::Server => quote!(Server),
            Kind::Client => quote!(Client),
            Kind::Universal => quote!(Universal),
            Kind::Targeted => quote!(Targeted),
        };
        let ctx = own_name("ctx");
        quote! {
            table.add::<Self, _, (#(#types,)*)>(
                ::hecsync::__private::RpcSpec {
                    signature: #signature,
                    kind: ::hecsync::__private::RpcKind::#kind,
                    reliable: #reliable,
                    needs_owner: #needs_owner
                },
                |#ctx, (#(#names,)*)| Self::#handler(#ctx #(, #names)*)
            );
        }
    }
}

/// Checks the shape of a handler, and returns the names and types after its context.
fn arguments(signature: &Signature) -> Result<(Vec<Ident>, Vec<Type>)> {
    let refuse = |place: &dyn ToTokens, message| Err(Error::new_spanned(place, message));
    if let Some(receiver) = signature.receiver() {
        let message = "an RPC cannot take `self`, which would be borrowed from the world: take \
                       `ctx: &mut RpcContext` and get the component from it";
        return refuse(receiver, message);
    }
    if signature.asyncness.is_some() || signature.unsafety.is_some() {
        return refuse(&signature.ident, "an RPC cannot be `async` or `unsafe`");
    }
    if signature.generics.params.len() > signature.generics.lifetimes().count() {
        return refuse(
            &signature.generics,
            "an RPC cannot be generic, as it has one id",
        );
    }
    if let ReturnType::Type(_, output) = &signature.output {
        return refuse(output, "an RPC returns nothing: answer with another RPC");
    }
    let mut inputs = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(input) => Some(input),
        FnArg::Receiver(_) => None,
    });
    let context = inputs.next().map(|input| &*input.ty);
    if !matches!(context, Some(Type::Reference(context)) if context.mutability.is_some()) {
        let message = "the first parameter of an RPC must be `ctx: &mut RpcContext`";
        return refuse(&signature.ident, message);
    }
    let (mut names, mut types) = (Vec::new(), Vec::new());
    for (position, input) in inputs.enumerate() {
        if matches!(*input.ty, Type::Reference(_) | Type::ImplTrait(_)) {
            let message = "an RPC's argument must be an owned, concrete type, such as `String`";
            return refuse(&input.ty, message);
        }
        if position == MAX_ARGUMENTS {
            return refuse(
                input,
                "an RPC takes at most 12 arguments: group them in a struct",
            );
        }
        names.push(match &*input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => own_name(&format!("argument{position}")),
        });
        types.push((*input.ty).clone());
    }
    Ok((names, types))
}

/// A type without whitespace, module paths or trailing commas, and with `Self` spelt out.
fn spelling(tokens: TokenStream, self_name: &str) -> String {
    let mut text = String::new();
    let mut after_colons = false;
    for token in tokens {
        match &token {
            TokenTree::Punct(mark) if mark.as_char() == ':' => {}
            TokenTree::Punct(mark) => {
                if mark.as_char() == '>' && text.ends_with(',') {
                    text.pop();
                }
                text.push(mark.as_char());
            }
            TokenTree::Ident(word) => {
                if after_colons {
                    let kept = text.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
                    text.truncate(kept.len());
                }
                let word = word.unraw().to_string();
                text += if word == "Self" { self_name } else { &word };
            }
            TokenTree::Literal(literal) => text += &literal.to_string(),
            TokenTree::Group(group) => {
                let mut inner = spelling(group.stream(), self_name);
                // The comma of `(T,)` is what makes it a tuple.
                if inner.ends_with(',') && inner.matches(',').count() > 1 {
                    inner.pop();
                }
                text += &match group.delimiter() {
                    Delimiter::Parenthesis => format!("({inner})"),
                    Delimiter::Bracket => format!("[{inner}]"),
                    Delimiter::Brace => format!("{{{inner}}}"),
                    Delimiter::None => inner,
                };
            }
        }
        after_colons = matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':');
    }
    text
}
