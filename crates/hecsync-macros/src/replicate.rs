//! Expands `#[derive(Replicate)]`. A struct is treated as an enum of one variant with no tag.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Generics, Result, Type, parse_quote};

use crate::attributes::{self, Naming};
use crate::variant::{Form, Sent, Variant};

pub fn expand(input: TokenStream) -> Result<TokenStream> {
    let input: DeriveInput = syn::parse2(input)?;
    let ident = &input.ident;
    let Naming { name, aliases } = attributes::naming(&input.attrs)?;
    let name = name.unwrap_or_else(|| ident.unraw().to_string());
    let (variants, exact) = (
        variants(&input, Form::Wire)?,
        variants(&input, Form::Exact)?,
    );
    let generics = bounded(&input, &variants, &exact)?;
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let mut shared = generics.clone();
    shared.make_where_clause().predicates.push(parse_quote! {
        Self: ::core::marker::Send + ::core::marker::Sync + 'static
    });
    let shared_bounds = &shared.where_clause;

    let layout = Layout {
        variants: &variants,
        tagged: matches!(input.data, Data::Enum(_)),
    };
    let exact = Layout {
        variants: &exact,
        ..layout
    };
    let count = variants.len();
    let lanes = variants.iter().map(|variant| variant.total(quote!(LANES)));
    let blobs = variants.iter().map(|variant| variant.total(quote!(BLOBS)));
    let items = [
        layout.description(&name),
        exact.depth(),
        exact.stored(&name, &aliases),
        layout.writers(),
        layout.readers(),
        layout.packers(quote!(pack), quote!(unpack)),
        exact.packers(quote!(save), quote!(load)),
    ];
    // A generic type is checked when `schema` is instantiated.
    let check = generics
        .params
        .is_empty()
        .then(|| quote!(__private::check_limits::<#ident>();));
    Ok(quote! {
        #[allow(unused_mut, unused_variables, clippy::all)]
        const _: () = {
            use ::hecsync::__private;

            impl #parameters #ident #arguments #bounds {
                const __VARIANT_LANES: [usize; #count] = [#(#lanes),*];
                const __VARIANT_BLOBS: [usize; #count] = [#(#blobs),*];
            }

            #[automatically_derived]
            impl #parameters __private::Field for #ident #arguments #bounds {
                #(#items)*
            }

            #[automatically_derived]
            impl #parameters ::hecsync::Replicate for #ident #arguments #shared_bounds {
                const NAME: &'static str = #name;
            }

            #check
        };
    })
}

fn variants(input: &DeriveInput, form: Form) -> Result<Vec<Variant>> {
    let refuse = |message| Err(Error::new_spanned(&input.ident, message));
    match &input.data {
        Data::Struct(data) => Ok(vec![Variant::parse(
            form,
            Default::default(),
            quote!(Self),
            &data.fields,
        )?]),
        Data::Enum(data) if data.variants.is_empty() => {
            refuse("an enum with no variants has no value to replicate")
        }
        Data::Enum(data) => (data.variants.iter())
            .map(
                |syn::Variant {
                     attrs,
                     ident,
                     fields,
                     ..
                 }| {
                    let Naming { name, aliases } = attributes::naming(attrs)?;
                    let name = name.unwrap_or_else(|| ident.unraw().to_string());
                    Variant::parse(form, (name, aliases), quote!(Self::#ident), fields)
                },
            )
            .collect(),
        Data::Union(_) => refuse("a union cannot be replicated: use an enum"),
    }
}

/// Whether `tokens` hold a path that starts with a word that `wanted` accepts.
fn mentions(tokens: TokenStream, wanted: &impl Fn(&Ident) -> bool) -> bool {
    let mut inside_path = false;
    tokens.into_iter().any(|token| {
        let found = match &token {
            TokenTree::Ident(word) => !inside_path && wanted(word),
            TokenTree::Group(group) => mentions(group.stream(), wanted),
            _ => false,
        };
        inside_path = matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':');
        found
    })
}

/// The type's generics, with a bound for each field that depends on them.
fn bounded(input: &DeriveInput, variants: &[Variant], exact: &[Variant]) -> Result<Generics> {
    if let Some(lifetime) = input.generics.lifetimes().next() {
        return Err(Error::new_spanned(
            lifetime,
            "a replicated type must own its data",
        ));
    }
    let is_parameter = |word: &Ident| input.generics.type_params().any(|p| p.ident == *word);
    let mut generics = input.generics.clone();
    let bounds = &mut generics.make_where_clause().predicates;
    for Sent {
        ty, mode, default, ..
    } in exact.iter().flat_map(|variant| &variant.sent)
    {
        let opaque = mode.clone().into_iter().any(
            |token| matches!(token, TokenTree::Ident(word) if word == "Serde" || word == "With"),
        );
        if !opaque && contains_type(ty, &input.ident) {
            let message = "a replicated type cannot contain itself: refer to items by index or \
                           `NetId`, or use `#[replicate(serde)]`";
            return Err(Error::new_spanned(ty, message));
        }
        if mentions(quote!(#ty #mode), &is_parameter) {
            bounds.push(parse_quote!(#ty: ::hecsync::__private::Field<#mode>));
            if matches!(default, Some(None)) {
                bounds.push(parse_quote!(#ty: ::core::default::Default));
            }
        }
    }
    for (_, ty) in variants.iter().flat_map(|variant| &variant.skipped) {
        if mentions(ty.to_token_stream(), &is_parameter) {
            bounds.push(parse_quote!(#ty: ::core::default::Default));
        }
    }
    Ok(generics)
}

/// Whether `ty` plainly holds a `name`. Indirect cycles are left to the compiler.
fn contains_type(ty: &Type, name: &Ident) -> bool {
    match ty {
        Type::Array(array) => contains_type(&array.elem, name),
        Type::Tuple(tuple) => tuple.elems.iter().any(|item| contains_type(item, name)),
        Type::Path(syn::TypePath { path, .. }) => path.segments.iter().any(|segment| {
            let alone = path.segments.len() == 1;
            let syn::PathArguments::AngleBracketed(list) = &segment.arguments else {
                return alone && (segment.ident == *name || segment.ident == "Self");
            };
            alone && segment.ident == *name
                || list.args.iter().any(
                    |item| matches!(item, syn::GenericArgument::Type(ty) if contains_type(ty, name)),
                )
        }),
        _ => false,
    }
}

/// Generates the items of `Field`. Each variant has lanes and blobs of its own, after the tag.
struct Layout<'a> {
    variants: &'a [Variant],
    tagged: bool,
}

impl Layout<'_> {
    fn lanes_before(&self, variant: usize) -> TokenStream {
        let tag = usize::from(self.tagged);
        quote!(const { #tag + __private::sum(&Self::__VARIANT_LANES, #variant) })
    }

    fn blobs_before(&self, variant: usize) -> TokenStream {
        quote!(const { __private::sum(&Self::__VARIANT_BLOBS, #variant) })
    }

    fn tag_bits(&self) -> u32 {
        if self.tagged {
            self.variants.len().max(2).next_power_of_two().ilog2()
        } else {
            0
        }
    }

    fn arms(&self, arm: impl Fn(usize, &Variant) -> TokenStream) -> TokenStream {
        self.variants
            .iter()
            .enumerate()
            .map(|(tag, variant)| arm(tag, variant))
            .collect()
    }

    fn description(&self, name: &str) -> TokenStream {
        let count = self.variants.len();
        let (lanes, blobs) = (self.lanes_before(count), self.blobs_before(count));
        let schema = if self.tagged {
            let variants = self.arms(|_, variant| {
                let (name, schema) = (&variant.name, variant.schema(""));
                quote!((#name.into(), #schema),)
            });
            quote!(::hecsync::Schema::Enum(#name.into(), ::std::vec![#variants]))
        } else {
            self.variants[0].schema(name)
        };
        quote! {
            const LANES: usize = #lanes;
            const BLOBS: usize = #blobs;

            fn schema() -> ::hecsync::Schema {
                const { __private::check_limits::<Self>() };
                #schema
            }
        }
    }

    fn depth(&self) -> TokenStream {
        let depths = self.arms(|_, variant| variant.each(|field, _| quote!(#field::DEPTH,)));
        let levels = 1 + usize::from(self.tagged);
        quote!(const DEPTH: usize = #levels + __private::deepest(&[#depths]);)
    }

    fn stored(&self, name: &str, aliases: &[String]) -> TokenStream {
        let stored = if self.tagged {
            let variants = self.arms(|_, variant| {
                let (name, aliases, stored) = (&variant.name, &variant.aliases, variant.stored(""));
                quote!((#name, #stored.aliases(&[#(#aliases),*])),)
            });
            quote!(__private::Stored::of_parts(::hecsync::Schema::Enum, #name, ::std::vec![#variants]))
        } else {
            self.variants[0].stored(name)
        };
        quote! {
            fn stored() -> __private::Stored {
                #stored.aliases(&[#(#aliases),*])
            }
        }
    }

    fn writers(&self) -> TokenStream {
        let lane_writers = [quote!(write), quote!(raw)].map(|method| {
            let clear = self.tagged.then(|| quote!(lanes.fill(0);));
            let arms = self.arms(|tag, variant| {
                let (pattern, start) = (variant.pattern(), self.lanes_before(tag));
                let set_tag = self.tagged.then(|| quote!(lanes[0] = #tag as u32;));
                let fields = variant.each(|field, Sent { binding, .. }| {
                    quote!(#field::#method(#binding, __private::take_mut(&mut lanes, #field::LANES));)
                });
                quote!(#pattern => { #set_tag let mut lanes = &mut lanes[#start..]; #fields })
            });
            quote! {
                #[inline(always)]
                fn #method(&self, lanes: &mut [u32]) {
                    #clear
                    match self { #arms }
                }
            }
        });
        let arms = self.arms(|tag, variant| {
            let (pattern, start) = (variant.pattern(), self.blobs_before(tag));
            let fields = variant.each(|field, Sent { binding, .. }| {
                let blobs = quote!(__private::take_mut(&mut blobs, #field::BLOBS));
                quote!(changed |= #field::write_blobs(#binding, #blobs);)
            });
            quote!(#pattern => {
                let mut changed = __private::Blob::clear_all(__private::take_mut(&mut blobs, #start));
                #fields
                changed | __private::Blob::clear_all(blobs)
            })
        });
        quote! {
            #(#lane_writers)*

            #[inline]
            fn write_blobs(&self, mut blobs: &mut [__private::Blob]) -> bool {
                match self { #arms }
            }
        }
    }

    fn readers(&self) -> TokenStream {
        let ok = quote!(::core::result::Result::Ok);
        let tag = if self.tagged {
            quote!(lanes[0] as usize)
        } else {
            quote!(0usize)
        };
        let seek = |tag| {
            let (lanes, blobs) = (self.lanes_before(tag), self.blobs_before(tag));
            quote!(let (mut lanes, mut blobs) = (&lanes[#lanes..], &blobs[#blobs..]);)
        };
        let parts = |field: &TokenStream| {
            quote! {
                __private::take(&mut lanes, #field::LANES),
                __private::take(&mut blobs, #field::BLOBS)
            }
        };
        let reads = self.arms(|tag, variant| {
            let seek = seek(tag);
            let value = variant.construct(|field| {
                let parts = parts(&field);
                quote!(#field::read(#parts)?)
            });
            quote!(#tag => { #seek #ok(#value) })
        });
        let updates = self.arms(|tag, variant| {
            let (pattern, seek) = (variant.pattern(), seek(tag));
            let fields = variant.each(|field, Sent { binding, .. }| {
                let parts = parts(&field);
                quote!(#field::update(#binding, #parts)?;)
            });
            quote!((#tag, #pattern) => { #seek #fields })
        });
        quote! {
            #[inline]
            fn read(
                lanes: &[u32],
                blobs: &[__private::Blob],
            ) -> ::core::result::Result<Self, ::hecsync::DecodeError> {
                match #tag {
                    #reads
                    _ => ::core::result::Result::Err(::hecsync::DecodeError::UNKNOWN_VARIANT),
                }
            }

            #[inline]
            fn update(
                &mut self,
                lanes: &[u32],
                blobs: &[__private::Blob],
            ) -> ::core::result::Result<(), ::hecsync::DecodeError> {
                match (#tag, self) {
                    #updates
                    (_, other) => *other = <Self as __private::Field>::read(lanes, blobs)?,
                }
                #ok(())
            }
        }
    }

    fn packers(&self, pack: TokenStream, unpack: TokenStream) -> TokenStream {
        let tag_bits = self.tag_bits();
        let packs = self.arms(|tag, variant| {
            let pattern = variant.pattern();
            let tag = self
                .tagged
                .then(|| quote!(writer.put(#tag as u64, #tag_bits);));
            let fields = variant
                .each(|field, Sent { binding, .. }| quote!(#field::#pack(#binding, writer);));
            quote!(#pattern => { #tag #fields })
        });
        let unpacks = self.arms(|tag, variant| {
            let value = variant.construct(|field| quote!(#field::#unpack(reader)?));
            quote!(#tag => ::core::result::Result::Ok(#value),)
        });
        let tag = if self.tagged {
            quote!(reader.fixed(#tag_bits)? as usize)
        } else {
            quote!(0usize)
        };
        quote! {
            fn #pack(&self, writer: &mut __private::BitWriter) {
                match self { #packs }
            }

            fn #unpack(
                reader: &mut __private::Unpacker<'_>,
            ) -> ::core::result::Result<Self, ::hecsync::DecodeError> {
                match #tag {
                    #unpacks
                    _ => ::core::result::Result::Err(::hecsync::DecodeError::UNKNOWN_VARIANT),
                }
            }
        }
    }
}
