//! Parses `#[replicate(...)]`.

use std::ops::RangeInclusive;

use proc_macro2::TokenStream;
use quote::quote;
use syn::meta::ParseNestedMeta;
use syn::{Attribute, Error, Expr, ExprLit, Lit, LitStr, Result, Token, Type};

const DEFAULT_ANGLE_BITS: u32 = 16;
const DEFAULT_QUAT_BITS: u32 = 12;

fn each_option(
    attributes: &[Attribute],
    mut visit: impl FnMut(ParseNestedMeta) -> Result<()>,
) -> Result<()> {
    let mut ours = attributes
        .iter()
        .filter(|attribute| attribute.path().is_ident("replicate"));
    ours.try_for_each(|attribute| attribute.parse_nested_meta(&mut visit))
}

/// What is set on a type or a variant.
#[derive(Default)]
pub struct Naming {
    pub name: Option<String>,
    pub aliases: Vec<String>,
}

fn text(option: &ParseNestedMeta) -> Result<String> {
    let text: LitStr = option.value()?.parse()?;
    if !(1..=255).contains(&text.value().len()) {
        return Err(Error::new(text.span(), "a name must have 1 to 255 bytes"));
    }
    Ok(text.value())
}

pub fn naming(attributes: &[Attribute]) -> Result<Naming> {
    let mut naming = Naming::default();
    each_option(attributes, |option| {
        if option.path.is_ident("alias") {
            naming.aliases.push(text(&option)?);
        } else if !option.path.is_ident("name") {
            return Err(option
                .error("only `name = \"...\"` and `alias` go here: put the others on a field"));
        } else if naming.name.replace(text(&option)?).is_some() {
            return Err(option.error("`name` is given twice"));
        }
        Ok(())
    })?;
    Ok(naming)
}

/// What is set on a field.
pub struct FieldOptions {
    /// Its mode as a type. Nothing if it is neither sent nor saved.
    pub mode: Option<TokenStream>,
    pub is_skipped: bool,
    pub aliases: Vec<String>,
    /// Its value where a file lacks it: `Some(None)` for that of `Default`.
    pub default: Option<Option<Expr>>,
}

enum Choice {
    Step(Expr),
    Angle,
    Quat,
    With(Type),
    Serde,
}

pub fn field(attributes: &[Attribute]) -> Result<FieldOptions> {
    let (mut choice, mut bits) = (None, None::<Expr>);
    let (mut skip, mut checkpoint, mut aliases, mut default) = (None, None, Vec::new(), None);
    each_option(attributes, |option| {
        let word = option
            .path
            .get_ident()
            .map(ToString::to_string)
            .unwrap_or_default();
        let chosen = match word.as_str() {
            "bits" if bits.is_some() => return Err(option.error("`bits` is given twice")),
            "bits" => return option.value()?.parse().map(|value| bits = Some(value)),
            "step" => Choice::Step(option.value()?.parse()?),
            "angle" => Choice::Angle,
            "quat" => Choice::Quat,
            "with" => Choice::With(option.value()?.parse()?),
            "serde" => Choice::Serde,
            "skip" => return set_once(&mut skip, option.path.clone(), &option),
            "checkpoint" => return set_once(&mut checkpoint, option.path.clone(), &option),
            "alias" => return text(&option).map(|alias| aliases.push(alias)),
            "default" => {
                let value = option
                    .input
                    .peek(Token![=])
                    .then(|| option.value()?.parse());
                return set_once(&mut default, value.transpose()?, &option);
            }
            _ => {
                return Err(option.error(
                    "expected `step = ...`, `bits = ...`, `angle`, `quat`, `with = ...`, `serde`, \
                     `skip`, `checkpoint`, `default` or `alias = ...`",
                ));
            }
        };
        match choice.replace((word.clone(), chosen)) {
            Some((first, _)) => Err(option.error(format!("`{word}` cannot go with `{first}`"))),
            None => Ok(()),
        }
    })?;
    let other = (choice.as_ref().map(|(word, _)| word.as_str()))
        .or(bits.as_ref().map(|_| "bits"))
        .or(default.as_ref().map(|_| "default"))
        .or(aliases.first().map(|_| "alias"));
    match (&skip, &checkpoint, other) {
        (Some(skip), None, Some(other)) => {
            let message = format!("`{other}` cannot go with `skip`, unless `checkpoint` does too");
            return Err(Error::new_spanned(skip, message));
        }
        (None, Some(checkpoint), _) => {
            let message = "`checkpoint` goes with `skip`: every other field is saved anyway";
            return Err(Error::new_spanned(checkpoint, message));
        }
        _ => {}
    }
    let mode = match (choice, bits) {
        (None, None) => quote!(Plain),
        (None, Some(bits)) => sized(quote!(Bits), bits, 1..=32)?,
        (Some((_, Choice::Angle)), None) => quote!(Angle<#DEFAULT_ANGLE_BITS>),
        (Some((_, Choice::Angle)), Some(bits)) => sized(quote!(Angle), bits, 2..=24)?,
        (Some((_, Choice::Quat)), None) => quote!(Quat<#DEFAULT_QUAT_BITS>),
        (Some((_, Choice::Quat)), Some(bits)) => sized(quote!(Quat), bits, 6..=20)?,
        (Some((word, _)), Some(bits)) => {
            return Err(Error::new_spanned(
                bits,
                format!("`bits` cannot go with `{word}`"),
            ));
        }
        (Some((_, Choice::Step(step))), None) => stepped(step)?,
        (Some((_, Choice::With(codec))), None) => quote!(With<#codec>),
        (Some((_, Choice::Serde)), None) => quote!(Serde),
    };
    Ok(FieldOptions {
        mode: (skip.is_none() || checkpoint.is_some()).then(|| quote!(::hecsync::__private::#mode)),
        is_skipped: skip.is_some(),
        aliases,
        default: default.or(skip.map(|_| None)),
    })
}

fn set_once<T>(place: &mut Option<T>, value: T, option: &ParseNestedMeta) -> Result<()> {
    match place.replace(value) {
        Some(_) => Err(option.error("this is given twice")),
        None => Ok(()),
    }
}

/// Literals are checked here, for a better message. Other constants are checked when evaluated.
fn sized(mode: TokenStream, bits: Expr, range: RangeInclusive<u32>) -> Result<TokenStream> {
    if let Expr::Lit(ExprLit {
        lit: Lit::Int(number),
        ..
    }) = &bits
        && !range.contains(&number.base10_parse()?)
    {
        let message = format!(
            "`bits` must lie between {} and {}",
            range.start(),
            range.end()
        );
        return Err(Error::new_spanned(bits, message));
    }
    Ok(quote!(#mode<{ #bits }>))
}

fn stepped(step: Expr) -> Result<TokenStream> {
    let value: f64 = match &step {
        Expr::Lit(ExprLit {
            lit: Lit::Float(number),
            ..
        }) => number.base10_parse()?,
        Expr::Lit(ExprLit {
            lit: Lit::Int(number),
            ..
        }) => number.base10_parse()?,
        Expr::Lit(_) => return Err(Error::new_spanned(step, "`step` must be a number")),
        _ => return Ok(quote!(Step<{ ((#step) as f64).to_bits() }>)),
    };
    if !(1e-30..=1e30).contains(&value) {
        return Err(Error::new_spanned(
            step,
            "`step` must lie between 1e-30 and 1e30",
        ));
    }
    let bits = value.to_bits();
    Ok(quote!(Step<#bits>))
}
