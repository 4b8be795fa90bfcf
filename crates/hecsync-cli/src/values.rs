//! Parsers for the values of flags.

use std::{ops::RangeInclusive, time::Duration};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use hecsync::Delivery;
use hecsync_sim::workload::Workload;

fn number_in(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!(
            "expected a number from {} to {}",
            range.start(),
            range.end()
        )
    })
}

pub fn step(text: &str) -> Result<f64, String> {
    number_in(text, 1e-9..=1e6)
}

pub fn rate(text: &str) -> Result<f64, String> {
    number_in(text, 0.01..=1_000.0)
}

pub fn share(text: &str) -> Result<f64, String> {
    number_in(text, 0.0..=1.0)
}

pub fn loss(text: &str) -> Result<f64, String> {
    let loss = share(text).ok().filter(|&loss| loss < 1.0);
    loss.ok_or_else(|| "expected a fraction of at least 0 and less than 1, such as 0.2".into())
}

pub fn milliseconds(text: &str) -> Result<Duration, String> {
    number_in(text, 0.0..=10_000.0).map(|ms| Duration::from_secs_f64(ms / 1e3))
}

/// A workload that is all in its motion, so that a source can play it.
pub fn workload() -> impl TypedValueParser<Value = Workload> {
    workload_among(Workload::STANDARD.into_iter().chain(Workload::WORST_CASES))
}

pub fn any_workload() -> impl TypedValueParser<Value = Workload> {
    let names = Workload::STANDARD
        .into_iter()
        .chain(Workload::GAMES.iter().copied());
    workload_among(names.chain(Workload::WORST_CASES))
}

fn workload_among(
    names: impl Iterator<Item = &'static str>,
) -> impl TypedValueParser<Value = Workload> {
    PossibleValuesParser::new(names)
        .try_map(|name| Workload::named(&name).ok_or("no such workload"))
}

pub fn delivery() -> impl TypedValueParser<Value = Delivery> {
    PossibleValuesParser::new(["latest", "every-tick"]).map(|name| match name.as_str() {
        "latest" => Delivery::Latest,
        _ => Delivery::EveryTick,
    })
}

pub fn delivery_name(delivery: Delivery) -> &'static str {
    if delivery == Delivery::Latest {
        "latest"
    } else {
        "every-tick"
    }
}

/// A circle in the plane, in metres.
#[derive(Clone, Copy)]
pub struct View {
    pub centre: [f64; 2],
    pub radius: f64,
}

pub fn view(text: &str) -> Result<View, String> {
    let numbers: Option<Vec<f64>> = text
        .split(',')
        .map(|part| number_in(part, f64::MIN..=f64::MAX).ok())
        .collect();
    match numbers.as_deref() {
        Some(&[x, y, radius]) if radius > 0.0 => Ok(View {
            centre: [x, y],
            radius,
        }),
        _ => Err("expected X,Y,RADIUS with a radius above 0, such as -3.5,10,25".into()),
    }
}

/// Accepts `HOST:PORT`. The host is resolved later, when a failure is no longer a usage error.
pub fn address(text: &str) -> Result<String, String> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("expected HOST:PORT, such as 127.0.0.1:7777 or [::1]:7777".into()),
    }
}

pub fn origin(text: &str) -> Result<String, hecsync_web::WebError> {
    hecsync_web::__private::Origins::new(&[text.into()]).map(|_| text.into())
}
