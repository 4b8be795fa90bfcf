//! The fields of a struct or of one variant, as the derive sees them.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Fields, Member, Result, Type};

use crate::attributes::{self, FieldOptions};

/// Which fields count.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Wire,
    /// Also the skipped ones that checkpoints keep.
    Exact,
}

/// A field that is sent, or saved in checkpoints.
pub struct Sent {
    pub member: Member,
    pub binding: Ident,
    pub ty: Type,
    pub mode: TokenStream,
    pub aliases: Vec<String>,
    /// Its value where a file lacks it: `Some(None)` for that of `Default`.
    pub default: Option<Option<Expr>>,
}

impl Sent {
    fn name(&self) -> String {
        match &self.member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        }
    }

    /// The field's implementation of `Field`, spanned so that errors point at its type.
    pub fn field(&self) -> TokenStream {
        let Self { ty, mode, .. } = self;
        quote_spanned!(ty.span()=> <#ty as ::hecsync::__private::Field<#mode>>)
    }
}

pub struct Variant {
    pub name: String,
    pub aliases: Vec<String>,
    pub path: TokenStream,
    pub sent: Vec<Sent>,
    pub skipped: Vec<(Member, Type)>,
}

impl Variant {
    pub fn parse(
        form: Form,
        (name, aliases): (String, Vec<String>),
        path: TokenStream,
        fields: &Fields,
    ) -> Result<Self> {
        let (mut sent, mut skipped) = (Vec::new(), Vec::new());
        for (field, member) in fields.iter().zip(fields.members()) {
            let (ty, binding) = (field.ty.clone(), format_ident!("__field{}", sent.len()));
            let FieldOptions {
                mode,
                is_skipped,
                aliases,
                default,
            } = attributes::field(&field.attrs)?;
            match mode.filter(|_| form == Form::Exact || !is_skipped) {
                Some(mode) => sent.push(Sent {
                    member,
                    binding,
                    ty,
                    mode,
                    aliases,
                    default,
                }),
                None => skipped.push((member, ty)),
            }
        }
        Ok(Self {
            name,
            aliases,
            path,
            sent,
            skipped,
        })
    }

    pub fn pattern(&self) -> TokenStream {
        let path = &self.path;
        let fields = self.each(
            |_,
             Sent {
                 member, binding, ..
             }| quote!(#member: #binding,),
        );
        quote!(#path { #fields .. })
    }

    pub fn each(&self, tokens: impl Fn(TokenStream, &Sent) -> TokenStream) -> TokenStream {
        self.sent
            .iter()
            .map(|sent| tokens(sent.field(), sent))
            .collect()
    }

    pub fn construct(&self, value: impl Fn(TokenStream) -> TokenStream) -> TokenStream {
        let path = &self.path;
        let sent = self.each(|field, Sent { member, .. }| {
            let value = value(field);
            quote!(#member: #value,)
        });
        let skipped = self.skipped.iter().map(
            |(member, ty)| quote_spanned!(ty.span()=> #member: ::core::default::Default::default()),
        );
        quote!(#path { #sent #(#skipped,)* })
    }

    pub fn total(&self, constant: TokenStream) -> TokenStream {
        let (terms, count) = (
            self.each(|field, _| quote!(#field::#constant,)),
            self.sent.len(),
        );
        quote!(__private::sum(&[#terms], #count))
    }

    pub fn schema(&self, name: &str) -> TokenStream {
        let fields = self.each(|field, sent| {
            let name = sent.name();
            quote!((#name.into(), #field::schema()),)
        });
        quote!(::hecsync::Schema::Struct(#name.into(), ::std::vec![#fields]))
    }

    /// Like `schema`, for the exact form.
    pub fn stored(&self, name: &str) -> TokenStream {
        let fields = self.each(|field, sent| {
            let (name, Sent { ty, aliases, .. }) = (sent.name(), sent);
            let default = sent.default.iter().map(|value| match value {
                Some(value) => quote!(#value),
                None => quote_spanned!(ty.span()=> ::core::default::Default::default()),
            });
            quote!((
                #name,
                #field::stored().aliases(&[#(#aliases),*])
                    #(.or(|__writer| {
                        let value: #ty = #default;
                        #field::save(&value, __writer)
                    }))*
            ),)
        });
        quote!(__private::Stored::of_parts(::hecsync::Schema::Struct, #name, ::std::vec![#fields]))
    }
}
