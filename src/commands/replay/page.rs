//! The report as one page, with no script and nothing to fetch.

use std::io::{self, Write};

use super::event::Time;
use super::report::{Outcome, Report};
use super::tables::{self, Table, printable};
use super::timeline::Sample;

const HEAD: &str = include_str!("head.html");
const COLOURS: [&str; 10] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8060c0", "#8a8a8a", "#a0a020", "#a0522d"];
/// The plot's size within a chart, in SVG units.
const WIDTH: f64 = 460.0;
const HEIGHT: f64 = 150.0;

/// A chart's value for a sample, given the seconds that it covers.
type Measure = fn(&Sample, f64) -> f64;

const CHARTS: [(&str, Measure); 4] = [
    ("Requests a second", |sample, seconds| sample.requests as f64 / seconds),
    ("Seats in use, on average", |sample, seconds| sample.seat_seconds / seconds),
    ("Longest wait, in seconds", |sample, _| sample.longest_wait.as_secs_f64()),
    ("Rejections a second", |sample, seconds| sample.rejected as f64 / seconds),
];

pub(super) fn write(mut out: impl Write, report: &Report) -> io::Result<()> {
    write!(out, "{HEAD}<body>\n<h1>Audit log replay</h1>\n<ul>")?;
    tables::summary(report).iter().try_for_each(|sentence| writeln!(out, "<li>{}</li>", escape(sentence)))?;
    writeln!(out, "</ul>\n<p class=caveat>{}</p>", report.caveat)?;

    let outcomes = std::iter::once(&report.outcome).chain(report.against.as_ref().map(|against| &against.outcome));
    let mut names: Vec<&str> = Vec::new();
    for level in outcomes.clone().flat_map(|outcome| &outcome.levels) {
        if level.counts.requests > 0 && !names.contains(&level.name.as_str()) {
            names.push(&level.name);
        }
    }
    for (outcome, title) in outcomes.zip(["Over time", "Over time, under the --against policy"]) {
        charts(&mut out, title, outcome, &names)?;
    }

    let rows = report.unreadable.first.iter().map(|line| vec![line.to_string()]).collect();
    let unreadable = Table { title: "The first unreadable lines", header: vec!["Where and why"], texts: 1, rows };
    for it in tables::tables(report).iter().chain(Some(&unreadable).filter(|it| !it.rows.is_empty())) {
        table(&mut out, it)?;
    }
    writeln!(out, "</body>\n</html>")?;
    out.flush()
}

fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn table(out: &mut impl Write, table: &Table) -> io::Result<()> {
    let cell = |tag: &str, column: usize, text: &str| {
        format!("<{tag}{}>{}</{tag}>", if column < table.texts { "" } else { " class=figure" }, escape(text))
    };
    let header: String = table.header.iter().enumerate().map(|(column, text)| cell("th", column, text)).collect();
    writeln!(out, "<h2>{}</h2>\n<div class=scroll><table>\n<tr>{header}</tr>", table.title)?;
    for row in &table.rows {
        let cells: String = row.iter().enumerate().map(|(column, text)| cell("td", column, text)).collect();
        writeln!(out, "<tr>{cells}</tr>")?;
    }
    writeln!(out, "</table></div>")
}

/// A level's colour goes by its place in `names`, and so is the same under both policies.
fn charts(out: &mut impl Write, title: &str, outcome: &Outcome, names: &[&str]) -> io::Result<()> {
    let timeline = &outcome.timeline;
    let Some(start) = timeline.start else { return Ok(()) };
    let series = names.iter().zip(COLOURS.iter().cycle()).filter_map(|(name, colour)| {
        let level = outcome.levels.iter().position(|level| level.name == *name && level.counts.requests > 0)?;
        Some((escape(name), colour, &timeline.levels[level]))
    });
    let series: Vec<_> = series.collect();
    write!(out, "<h2>{title}</h2>\n<p class=legend>")?;
    for (name, colour, _) in &series {
        write!(out, "<span><i style=\"background:{colour}\"></i>{name}</span> ")?;
    }
    writeln!(out, "</p>\n<div class=charts>")?;

    let (seconds, intervals) = (timeline.interval as f64 / 1e6, timeline.levels[0].len());
    for (title, measure) in CHARTS {
        let values = series.iter().flat_map(|(.., samples)| samples.iter().map(|sample| measure(sample, seconds)));
        let top = round_up(values.fold(0.0, f64::max));
        write!(out, "<figure><figcaption>{title}</figcaption>")?;
        writeln!(out, "<svg viewBox=\"-52 -10 520 184\" role=img aria-label=\"{title}\">")?;
        for (part, anchor) in [(0.0, "start"), (0.5, "middle"), (1.0, "end")] {
            let (x, y, value) = (WIDTH * part, HEIGHT * (1.0 - part), (top * part) as f32);
            let time = Time(start.0 + (part * intervals as f64) as u64 * timeline.interval).timestamp();
            let time = time.strftime("%b %-d %H:%M:%S UTC");
            write!(
                out,
                "<path class=grid d=\"M0 {y}H{WIDTH}\"/><text x=-6 y={} text-anchor=end>{value}</text>",
                y + 4.0
            )?;
            writeln!(out, "<text x={x} y={} text-anchor={anchor}>{time}</text>", HEIGHT + 18.0)?;
        }
        for (name, colour, samples) in &series {
            let height = |sample| HEIGHT * (1.0 - measure(sample, seconds) / top);
            let step = |(index, sample)| {
                format!("V{:.1}H{:.1}", height(sample), WIDTH * (index + 1) as f64 / intervals as f64)
            };
            let steps: String = (0..intervals).zip(samples.iter()).map(step).collect();
            writeln!(
                out,
                "<path stroke=\"{colour}\" d=\"M0 {:.1}{steps}\"><title>{name}</title></path>",
                height(&samples[0])
            )?;
        }
        writeln!(out, "</svg></figure>")?;
    }
    writeln!(out, "</div>")
}

/// To one significant digit.
fn round_up(value: f64) -> f64 {
    let unit = 10f64.powf(value.log10().floor());
    if value > 0.0 { (value / unit).ceil() * unit } else { 1.0 }
}
