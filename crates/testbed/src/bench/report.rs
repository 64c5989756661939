//! A row's readings beside their targets.

use std::collections::BTreeSet;

use super::readings::Column;
use super::target::{Figure, Pair};

/// The labels of the figures that were judged and missed their must.
pub(super) fn missed(figures: &[Figure], columns: &[Column]) -> impl Iterator<Item = &'static str> {
    let missed = figures.iter().filter(|figure| figure.meets_must(Pair::of(figure.metric, columns)) == Some(false));
    missed.map(|figure| figure.metric.label())
}

/// Every reading, with or without a target, as Markdown.
pub(super) fn table(figures: &[Figure], columns: &[Column]) -> String {
    let labels = columns.iter().map(|column| column.label);
    let header = ["Figure"].into_iter().chain(labels).chain(["Ratio", "Must", "Goal"]);
    let mut lines = vec![header.map(str::to_owned).collect()];
    let metrics: BTreeSet<_> = columns.iter().flat_map(|column| column.readings.metrics()).collect();
    for metric in metrics {
        let (pair, figure) = (Pair::of(metric, columns), figures.iter().find(|figure| figure.metric == metric));
        let must = figure.map(|figure| {
            let floor = figure.floor.map(|floor| format!(" or {floor} ms")).unwrap_or_default();
            format!("{}{floor}{}", figure.must, verdict(figure.meets_must(pair)))
        });
        let goal = figure.and_then(|figure| figure.goal).map(|goal| format!("{goal}{}", verdict(pair.meets(goal))));
        let readings = columns.iter().map(|column| column.readings.get(metric).map(number));
        let cells = [Some(metric.label().to_owned())].into_iter().chain(readings).chain([pair.ratio(), must, goal]);
        lines.push(cells.map(Option::unwrap_or_default).collect());
    }
    markdown(lines)
}

fn verdict(met: Option<bool>) -> &'static str {
    match met {
        Some(true) => ": met",
        Some(false) => ": **missed**",
        None => "",
    }
}

fn number(value: f64) -> String {
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

/// Padded, so that it reads in a terminal too.
fn markdown(mut lines: Vec<Vec<String>>) -> String {
    let width = |index: usize| lines.iter().map(|line| line[index].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let padded = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} ")).collect::<String>() + "|\n"
    };
    lines.iter().map(padded).collect()
}
