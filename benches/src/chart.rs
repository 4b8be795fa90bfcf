//! SVG charts.

use plotters::{
    coord::ranged1d::{AsRangedCoord, ValueFormatter},
    prelude::*,
};

use crate::output::figure;

const SIZE: (u32, u32) = (760, 400);
const FONT: &str = "sans-serif";
/// Distinct under the common kinds of colour blindness.
const COLOURS: [RGBColor; 3] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(140, 140, 140),
];

/// A named list of values, one for each category or x.
pub type Series<'a> = (&'a str, Vec<f64>);

/// The powers of ten around all the values.
fn decades(series: &[Series]) -> std::ops::Range<f64> {
    let logs = series
        .iter()
        .flat_map(|(_, values)| values)
        .map(|value| value.log10());
    let logs = logs.filter(|log| log.is_finite());
    let (low, high) = (logs.clone().fold(9.0, f64::min), logs.fold(-9.0, f64::max));
    10f64.powf((low - 0.1).floor())..10f64.powf((high + 0.1).ceil())
}

/// A group of bars for each category, on a logarithmic axis. NaN has no bar.
pub fn bars(title: &str, categories: &[&str], series: &[Series]) -> anyhow::Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let range = decades(series);
        let mut chart = ChartBuilder::on(&area)
            .caption(title, (FONT, 20))
            .margin(12)
            .x_label_area_size(30)
            .y_label_area_size(70)
            // The extra decade makes room for the legend.
            .build_cartesian_2d(
                -0.5..categories.len() as f64 - 0.5,
                (range.start..range.end * 10.0).log_scale(),
            )?;
        let category = |x: &f64| match categories.get(x.round() as usize) {
            Some(name) if (x - x.round()).abs() < 1e-6 => name.to_string(),
            _ => String::new(),
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .label_style((FONT, 15))
            .x_labels(categories.len() + 1)
            .x_label_formatter(&category)
            .y_label_formatter(&|y| short(*y))
            .draw()?;
        let width = 0.9 / series.len() as f64;
        for (index, ((name, values), colour)) in series.iter().zip(COLOURS).enumerate() {
            let tops = values
                .iter()
                .enumerate()
                .filter(|(_, value)| !value.is_nan());
            let tops =
                tops.map(|(group, &value)| (group as f64 - 0.45 + index as f64 * width, value));
            let bar = |(x, y)| Rectangle::new([(x, range.start), (x + width, y)], colour.filled());
            chart
                .draw_series(tops.clone().map(bar))?
                .label(*name)
                .legend(move |(x, y)| {
                    Rectangle::new([(x, y - 5), (x + 14, y + 5)], colour.filled())
                });
            chart.draw_series(tops.map(|top| {
                EmptyElement::at(top) + Text::new(short(top.1), (2, -12), (FONT, 12))
            }))?;
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .label_font((FONT, 14))
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}

/// A line for each series. Both axes are logarithmic if `xs` spans two decades or more.
pub fn lines(title: &str, x_name: &str, xs: &[f64], series: &[Series]) -> anyhow::Result<String> {
    let (first, last) = (xs[0], xs[xs.len() - 1]);
    if first > 0.0 && last >= 100.0 * first {
        let axes = ((first..last).log_scale(), decades(series).log_scale());
        draw_lines(title, x_name, xs, series, axes)
    } else {
        let top = series
            .iter()
            .flat_map(|(_, values)| values)
            .copied()
            .fold(0.0, f64::max);
        draw_lines(title, x_name, xs, series, (first..last, 0.0..top * 1.25))
    }
}

fn draw_lines<A>(
    title: &str,
    x_name: &str,
    xs: &[f64],
    series: &[Series],
    axes: (A, A),
) -> anyhow::Result<String>
where
    A: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(title, (FONT, 20))
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(60)
            .build_cartesian_2d(axes.0, axes.1)?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .label_style((FONT, 15))
            .x_desc(x_name)
            .x_label_formatter(&|x| short(*x))
            .y_label_formatter(&|y| short(*y))
            .draw()?;
        for ((name, values), colour) in series.iter().zip(COLOURS) {
            let points = xs.iter().copied().zip(values.iter().copied());
            let style = colour.filled().stroke_width(2);
            chart
                .draw_series(LineSeries::new(points, style).point_size(3))?
                .label(*name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 14, y)], style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .label_font((FONT, 14))
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}

/// A label such as `0.25`, `12.2k` or `1M`.
fn short(value: f64) -> String {
    let (scaled, suffix) = match value {
        999_500.0.. => (value / 1e6, "M"),
        999.5.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let digits = figure(scaled);
    if digits.contains('.') {
        format!(
            "{}{suffix}",
            digits.trim_end_matches('0').trim_end_matches('.')
        )
    } else {
        digits + suffix
    }
}
