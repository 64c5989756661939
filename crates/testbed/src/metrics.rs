//! One scrape of a Prometheus text endpoint.

#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series called `name` that have all of `labels`. With no such series it is zero.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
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

    /// How many series there are in all.
    pub fn series(&self) -> usize {
        self.samples().count()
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
        assert_eq!(metrics.series(), 4);
    }
}
