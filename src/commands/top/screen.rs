//! What `top` shows, at any size from 80x24 up.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::widgets::{Sparkline, Widget};

use super::columns::{FIGURES, Line, figures, fit, heading, printable, row};
use super::replicas::Reading;
use super::rule;
use crate::usage::report::{self, Agent, Flow, Level, Row, Shape, Usage};

const ORDERS: [&str; 3] = ["seats", "bytes", "refusals"];
const SHAPES: usize = 3;
/// Where the history of the total begins, on the second line.
const HISTORY_COLUMN: u16 = 40;

pub(super) struct Screen {
    reading: Reading,
    shows_agents: bool,
    order: usize,
    /// Once the user has moved, the selection follows its row up and down the table.
    chosen: Option<Key>,
}

#[derive(PartialEq)]
enum Key {
    Flow(Flow),
    Agent(Agent),
}

impl Screen {
    pub(super) fn new(reading: Reading) -> Self {
        Self { reading, shows_agents: false, order: 0, chosen: None }
    }

    pub(super) fn update(&mut self, reading: Reading) {
        self.reading = reading;
        self.sort();
    }

    pub(super) fn switch_table(&mut self) {
        (self.shows_agents, self.chosen) = (!self.shows_agents, None);
    }

    pub(super) fn switch_order(&mut self) {
        (self.order, self.chosen) = ((self.order + 1) % ORDERS.len(), None);
        self.sort();
    }

    pub(super) fn step(&mut self, by: isize) {
        let next = self.rows(self.shows_agents).into_iter().nth(self.selected().saturating_add_signed(by));
        self.chosen = next.map(|(key, ..)| key).or(self.chosen.take());
    }

    /// For the selected row's heaviest shape.
    pub(super) fn rule(&self) -> Option<String> {
        let (key, _, shapes) = self.rows(self.shows_agents).into_iter().nth(self.selected())?;
        let scope = match &key {
            Key::Flow(flow) => Some(("namespace", flow.namespace.as_str())).filter(|(_, name)| !name.is_empty()),
            Key::Agent(agent) => Some(("userAgent", agent.name.as_str())),
        };
        Some(rule::slow_down(shapes.first()?, scope))
    }

    /// Both tables, without styles.
    pub(super) fn text(&self) -> String {
        let tables = [self.table(false, 100, 10, 0), self.shapes(100), self.table(true, 100, 5, 0)];
        let parts = [self.summary(), self.levels(100, usize::MAX)].into_iter().chain(tables);
        let text = |part: Vec<Line>| part.iter().map(|(line, _)| format!("{}\n", line.trim_end())).collect::<String>();
        parts.map(text).collect::<Vec<_>>().join("\n")
    }

    fn sort(&mut self) {
        let report = &mut self.reading.report;
        report::sort(&mut report.flows, self.order);
        report::sort(&mut report.user_agents, self.order);
        let shapes = report.flows.iter_mut().map(|row| &mut row.shapes);
        for shapes in shapes.chain(report.user_agents.iter_mut().map(|row| &mut row.shapes)) {
            report::sort(shapes, self.order);
        }
    }

    fn rows(&self, agents: bool) -> Vec<(Key, Usage, &[Row<Shape>])> {
        let report = &self.reading.report;
        if agents {
            report.user_agents.iter().map(|row| (Key::Agent(row.key.clone()), row.usage, &*row.shapes)).collect()
        } else {
            report.flows.iter().map(|row| (Key::Flow(row.key.clone()), row.usage, &*row.shapes)).collect()
        }
    }

    fn selected(&self) -> usize {
        self.rows(self.shows_agents).iter().position(|(key, ..)| Some(key) == self.chosen.as_ref()).unwrap_or(0)
    }

    fn summary(&self) -> Vec<Line> {
        let Reading { replicas, report } = &self.reading;
        let unready = report.upstreams.iter().filter(|server| server.state != "ready");
        let unready: Vec<_> = unready
            .map(|server| format!("{} is {}", server.address.as_ref().unwrap_or(&server.url), server.state))
            .collect();
        let failures: Vec<_> = self.reading.failures().collect();
        let (answering, servers) = (replicas.len() - failures.len(), report.upstreams.len());
        let health =
            format!("Replicas {answering}/{}   Upstreams ready {}/{servers}", replicas.len(), servers - unready.len());
        let totals = &report.total_seats;
        let [now, least, most] =
            [totals.last(), totals.iter().min(), totals.iter().max()].map(|seats| *seats.unwrap_or(&0));
        let total = format!("Total seats {now} ({least}-{most} in {}s)", totals.len());
        let mut lines = vec![(health, Style::default()), (total, Style::default())];
        let troubles = [failures, unready].concat().join("; ");
        lines.extend((!troubles.is_empty()).then(|| (printable(&troubles), Style::default().fg(Color::Red))));
        lines
    }

    fn levels(&self, width: usize, count: usize) -> Vec<Line> {
        let mut levels: Vec<&Level> = self.reading.report.levels.iter().collect();
        let trouble = |level: &Level| level.usage.refused + level.usage.waiting + level.usage.seats;
        levels.sort_by(|a, b| trouble(b).total_cmp(&trouble(a)));
        let title =
            if levels.len() > count { format!("LEVEL ({count} of {})", levels.len()) } else { "LEVEL".to_owned() };
        let lines = levels.into_iter().take(count).map(|Level { name, limit, seats_in_use, queued, usage }| {
            // By Little's law.
            let delay = 1000.0 * usage.waiting / (usage.requests + usage.refused).max(0.05);
            let delay = if delay < 1000.0 { format!("{delay:.0}ms") } else { format!("{:.1}s", delay / 1000.0) };
            let seats = format!("{seats_in_use}/{limit}");
            row(name, &format!("{seats:>12}{queued:>8}{delay:>8}{}", figures(*usage)), width, *usage)
        });
        [heading(&title, &format!("IN USE/LIMIT WAITING   DELAY{FIGURES}"), width)].into_iter().chain(lines).collect()
    }

    fn table(&self, agents: bool, width: usize, count: usize, first: usize) -> Vec<Line> {
        let (order, schema_width) = (ORDERS[self.order], width / 5);
        let lines = self.rows(agents).into_iter().skip(first).take(count).map(|(key, usage, _)| match key {
            Key::Agent(agent) => {
                row(if agent.name.is_empty() { "(none)" } else { &agent.name }, &figures(usage), width, usage)
            }
            Key::Flow(flow) => {
                let name = if flow.namespace.is_empty() { flow.user } else { format!("namespace {}", flow.namespace) };
                row(&name, &(fit(&flow.schema, schema_width) + &figures(usage)), width, usage)
            }
        });
        let (title, schema) =
            if agents { ("USER AGENT", String::new()) } else { ("FLOW", fit("SCHEMA", schema_width)) };
        [heading(&format!("{title} by {order}"), &(schema + FIGURES), width)].into_iter().chain(lines).collect()
    }

    fn shapes(&self, width: usize) -> Vec<Line> {
        let mut lines = vec![heading("ITS REQUESTS", FIGURES, width)];
        let Some((key, _, shapes)) = self.rows(self.shows_agents).into_iter().nth(self.selected()) else {
            return lines;
        };
        for Row { key: shape, usage, .. } in shapes.iter().take(SHAPES) {
            let part = |sign: &str, name: &str| if name.is_empty() { String::new() } else { format!("{sign}{name}") };
            let Shape { verb, path, resource, .. } = shape;
            let mut text =
                format!("{verb} {path}{resource}{}{}", part(".", &shape.api_group), part("/", &shape.subresource));
            text += if path.is_empty() && !shape.namespaced { ", cluster-wide" } else { "" };
            text += if shape.unbounded { ", unbounded" } else { "" };
            if !matches!(&key, Key::Flow(flow) if flow.user == shape.user) {
                text += &part(", by ", &shape.user.replacen("system:serviceaccount:", "…:", 1));
            }
            lines.push(row(&text, &figures(*usage), width, *usage));
        }
        lines
    }
}

impl Widget for &Screen {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let mut lines = self.summary();
        lines.resize(3, Line::default());
        lines.extend(self.levels(width, height / 4 - height.min(4) / 4));
        lines.push(Line::default());

        let count = height.saturating_sub(lines.len() + SHAPES + 4).max(1);
        let (selected, end) = (self.selected(), lines.len() + count + 2);
        let first = (selected + 1).saturating_sub(count);
        let mut table = self.table(self.shows_agents, width, count, first);
        if let Some((_, style)) = table.get_mut(1 + selected - first) {
            *style = style.add_modifier(Modifier::REVERSED);
        }
        lines.extend(table);
        lines.resize(end, Line::default());
        lines.extend(self.shapes(width));
        lines.resize(end + SHAPES + 1, Line::default());
        let keys = "↑↓ select   tab flows/agents   s sort   r print a rule and quit   q quit";
        lines.push((keys.to_owned(), Style::default().add_modifier(Modifier::DIM)));
        for (y, (text, style)) in (area.top()..area.bottom()).zip(lines).filter(|_| width > 0) {
            buffer.set_stringn(area.x, y, text, width, style);
        }

        let totals = &self.reading.report.total_seats;
        if area.width > HISTORY_COLUMN && height > 1 {
            let place = Rect::new(area.x + HISTORY_COLUMN, area.y + 1, area.width - HISTORY_COLUMN, 1);
            // The dips are what matters.
            let spans = totals.chunks(totals.len().div_ceil(place.width.into()).max(1));
            let bars: Vec<u64> = spans.filter_map(|span| span.iter().copied().min()).collect();
            Sparkline::default().data(&bars).style(Style::default().fg(Color::Cyan)).render(place, buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_names_stay_text_in_their_columns_at_any_size() {
        let name = format!("\x1b]0;x\x07\u{9b}2J\u{202e}\n{}", "漢".repeat(80));
        let key = Shape { user: name.clone(), verb: name.clone(), path: name.clone(), ..Shape::default() };
        let usage = Usage { seats: 12.5, ..Usage::default() };
        let flow = Flow { schema: name.clone(), namespace: name, ..Flow::default() };
        let mut reading = Reading::default();
        reading.report.flows.push(Row { key: flow, usage, shapes: vec![Row { key, usage, shapes: Vec::new() }] });
        let screen = Screen::new(reading);
        for (width, height) in [(80, 24), (200, 60), (41, 2), (7, 5), (0, 0)] {
            let area = Rect::new(0, 0, width, height);
            let mut buffer = Buffer::empty(area);
            screen.render(area, &mut buffer);
            let shown: String = buffer.content.iter().map(|cell| cell.symbol()).collect();
            assert!(!shown.contains(|c: char| c.is_control() || c == '\u{202e}'), "{shown:?}");
            assert!(
                width < 80 || shown.matches("12.5       0      0      0").count() == 2 && shown.contains("q quit"),
                "{shown}"
            );
        }
    }
}
