//! Rates, round trips, queues, loss, steps and a rival, in combination. `docs/rate-control.md`
//! has the table that this prints.

use rayon::prelude::*;

use super::cell::{Cell, Outcome, Scenario};
use super::flow::Load;

const RATES: [u32; 4] = [30_000, 200_000, 1_500_000, 10_000_000];
const ROUND_TRIPS_MS: [u64; 4] = [10, 60, 200, 600];
const QUEUES_MS: [u64; 4] = [20, 100, 500, 2000];
const STEP: u32 = 4;
const SCENARIOS: [Scenario; 7] = [
    Scenario::Loss(0),
    Scenario::Loss(5),
    Scenario::Loss(20),
    Scenario::RateUp(STEP),
    Scenario::RateDown(STEP),
    Scenario::DelayUp(100),
    Scenario::Reno,
];

/// Every rate with every round trip. Queues form a Latin square over the two, which `row` shifts.
fn row(load: Load, scenario: Scenario, row: usize, seed: u64) -> Vec<(Cell, Outcome)> {
    let measure = |index: usize| {
        let (rate, round_trip) = (index / 4, index % 4);
        let is_step = matches!(scenario, Scenario::RateUp(_) | Scenario::RateDown(_));
        let cell = Cell {
            load,
            scenario,
            rate: RATES[rate].max(if is_step { RATES[0] * STEP } else { 0 }),
            round_trip_ms: ROUND_TRIPS_MS[round_trip],
            queue_ms: QUEUES_MS[(rate + round_trip + row + seed as usize % 4) % 4],
            seed: seed
                .wrapping_mul(1000)
                .wrapping_add((row * 16 + index) as u64),
        };
        (cell, cell.measure())
    };
    (0..16).into_par_iter().map(measure).collect()
}

/// The median and the worst of what a row has of a figure.
fn summary(
    row: &[(Cell, Outcome)],
    figure: fn(&Outcome) -> Option<f64>,
    low_is_bad: bool,
) -> String {
    let mut values: Vec<_> = row
        .iter()
        .filter_map(|(_, outcome)| figure(outcome))
        .collect();
    values.sort_by(f64::total_cmp);
    if !low_is_bad {
        values.reverse();
    }
    match values.first() {
        Some(worst) => format!("{:.0} / {worst:.0}", values[(values.len() - 1) / 2]),
        None => String::new(),
    }
}

/// Prints a line for each row and for each cell that misses. Returns all outcomes.
fn print_table(scenarios: &[Scenario]) -> Vec<Outcome> {
    let seed = std::env::var("HECSYNC_MATRIX_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut cells = Vec::new();
    let mut table = "| Sender | Scenario | Pass | Share, % | Offered, % | Queue, ms | Recovery, s | Reno's share, % |\n".to_owned();
    for (shift, load) in [(0, Load::Download), (10, Load::Snapshots)] {
        for (index, &scenario) in scenarios.iter().enumerate() {
            let row = row(load, scenario, shift + index, seed);
            table += &format!(
                "| {load:?} | {scenario:?} | {} | {} | {} | {} | {} | {} |\n",
                row.iter().filter(|(_, outcome)| outcome.passes()).count(),
                summary(&row, |o| Some(o.share * 100.0), true),
                summary(&row, |o| Some(o.offered * 100.0), false),
                summary(&row, |o| Some(o.queue?.as_secs_f64() * 1e3), false),
                summary(&row, |o| Some(o.recovery? as f64), false),
                summary(&row, |o| Some(o.reno_share? * 100.0), true),
            );
            cells.extend(row);
        }
    }
    table += "\n| Sender | Scenario | kB/s | Round trip, ms | Queue's depth, ms | Share, % | Queue, ms | Recovery, s |\n";
    for (cell, outcome) in cells.iter().filter(|(_, outcome)| !outcome.passes()) {
        table += &format!(
            "| {:?} | {:?} | {} | {} | {} | {:.0} | {} | {} |\n",
            cell.load,
            cell.scenario,
            cell.rate / 1000,
            cell.round_trip_ms,
            cell.queue_ms,
            outcome.share * 100.0,
            (outcome.queue).map_or(String::new(), |queue| queue.as_millis().to_string()),
            (outcome.recovery).map_or(String::new(), |seconds| seconds.to_string()),
        );
    }
    println!("{table}");
    cells.into_iter().map(|(_, outcome)| outcome).collect()
}

#[test]
#[ignore = "runs 224 cells"]
fn nine_cells_in_ten_meet_the_targets() {
    let outcomes = print_table(&SCENARIOS);
    let passed = outcomes.iter().filter(|outcome| outcome.passes()).count();
    println!("{passed} of {} cells pass", outcomes.len());
    assert!(passed * 10 >= outcomes.len() * 9);
    assert!(outcomes.iter().all(|outcome| outcome.offered < 3.0));
}

#[test]
#[ignore = "runs 32 cells"]
fn jitter_leaves_most_cells_most_of_their_link() {
    let outcomes = print_table(&[Scenario::Rough]);
    let kept = outcomes.iter().filter(|outcome| outcome.share > 0.5);
    assert!(kept.count() * 4 >= outcomes.len() * 3);
}

#[test]
fn nine_in_ten_of_a_few_cells_meet_the_targets_in_both_directions() {
    let mut misses = Vec::new();
    let paths = [(125_000, 250, 400), (400_000, 40, 50), (250_000, 100, 2000)];
    let scenarios = SCENARIOS.into_iter().chain([Scenario::DelayDown(100)]);
    for (row, scenario) in scenarios.enumerate() {
        let loads = [Load::Download, Load::Snapshots, Load::Upload];
        for (column, load) in loads.into_iter().enumerate() {
            let (rate, round_trip_ms, queue_ms) = paths[(row + column) % paths.len()];
            let cell = Cell {
                load,
                scenario,
                rate,
                round_trip_ms,
                queue_ms,
                seed: row as u64,
            };
            let outcome = cell.measure();
            assert!(outcome.share > 0.4, "{cell:?}: {outcome:?}");
            misses.extend((!outcome.passes()).then_some((cell, outcome)));
        }
    }
    assert!(misses.len() <= 2, "of 24: {misses:#?}");
}
