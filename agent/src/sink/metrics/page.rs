//! Prometheus's text format, version 0.0.4, which every scraper reads.

use std::fmt::{Display, Write};

use crate::sink::text::plain;

#[derive(Default)]
pub struct Page(pub String);

impl Page {
    /// Adds a metric with its series. A name that ends in `_total` is a counter's.
    pub fn metric<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        series: impl IntoIterator<Item = ([impl Display; N], impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP rdmatrace_{name} {help}\n# TYPE rdmatrace_{name} {kind}");
        for (values, number) in series {
            let pairs: Vec<String> = labels
                .iter()
                .zip(values)
                .map(|(label, value)| pair(label, &value.to_string()))
                .collect();
            let pairs = if N == 0 { String::new() } else { format!("{{{}}}", pairs.join(",")) };
            let _ = writeln!(self.0, "rdmatrace_{name}{pairs} {number}");
        }
    }

    /// Adds a metric without labels.
    pub fn single(&mut self, name: &str, help: &str, number: u64) {
        self.metric(name, help, [], [([""; 0], number)]);
    }
}

fn pair(label: &str, value: &str) -> String {
    format!("{label}=\"{}\"", plain(value).replace('\\', "\\\\").replace('"', "\\\""))
}
