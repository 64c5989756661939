//! One scrape of a Prometheus text endpoint.

/// Families that our programs declare, but that a scrape leaves out until they have a series. Any other name has to be
/// in the scrape.
const MAY_BE_EMPTY: &[&str] = &[
    "sluice_controller_oldest_problem_timestamp_seconds",
    "sluice_controller_cloud_calls_total",
    "sluice_controller_objects",
    "sluice_controller_reconciles_total",
    "sluice_failed_logins_total",
    "sluice_flowcontrol_current_executing_requests",
    "sluice_flowcontrol_current_executing_seats",
    "sluice_flowcontrol_current_inqueue_requests",
    "sluice_flowcontrol_current_inqueue_seats",
    "sluice_flowcontrol_dispatched_requests_total",
    "sluice_flowcontrol_rejected_requests_total",
    "sluice_requests_total",
    "sluice_rule_condition_errors_total",
    "sluice_rule_matches_total",
    "sluice_token_reviews_total",
];

#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series called `name` that have all of `labels`. With no such series it is zero.
    ///
    /// # Panics
    /// If the program does not declare `name`, since a misspelt one would pass every check for zero.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        assert!(self.declares(name), "{name} is neither in the scrape nor among the families that may be empty");
        self.values(name, labels).sum()
    }

    /// The value of each series called `name` that has all of `labels`.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> impl Iterator<Item = f64> {
        self.samples().filter_map(move |(series, value)| {
            let (found, rest) = series.split_once('{').unwrap_or((series, ""));
            let has = |(key, value): &(&str, &str)| {
                rest.trim_end_matches('}').split(',').any(|pair| pair == format!("{key}=\"{value}\""))
            };
            (found == name && labels.iter().all(has)).then_some(value)
        })
    }

    /// Every series, as its name and labels.
    pub fn series(&self) -> impl Iterator<Item = &str> {
        self.samples().map(|(series, _)| series)
    }

    /// A histogram counts only by its series, such as `_count`: its bare name never has a value.
    fn declares(&self, name: &str) -> bool {
        let mut types = self.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
        self.values(name, &[]).next().is_some()
            || types.any(|(family, kind)| family == name && matches!(kind, "counter" | "gauge"))
            || MAY_BE_EMPTY.contains(&name)
    }

    fn samples(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            Some((series, value.parse().ok()?))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_labels_match_whole() {
        let metrics = Metrics("# HELP a 9\na{x=\"1\",y=\"2\"} 1\na{xx=\"1\"} 2\nab 4\na 8\n".into());
        assert_eq!(metrics.sum("a", &[]), 11.0);
        assert_eq!(metrics.sum("a", &[("x", "1")]), 1.0);
        assert_eq!(metrics.sum("a", &[("x", "1"), ("y", "3")]), 0.0);
        assert_eq!(metrics.series().count(), 4);
    }

    #[test]
    fn only_a_declared_name_has_a_sum() {
        let metrics = Metrics("# TYPE empty counter\n# TYPE wait histogram\nwait_count 3\n".into());
        assert_eq!(
            ["empty", "wait_count", "sluice_requests_total"].map(|name| metrics.sum(name, &[])),
            [0.0, 3.0, 0.0]
        );
        for name in ["emty", "empty_count", "wait", "wait_cuont", "sluice_request_total"] {
            assert!(std::panic::catch_unwind(|| metrics.sum(name, &[])).is_err(), "{name}");
        }
    }
}
