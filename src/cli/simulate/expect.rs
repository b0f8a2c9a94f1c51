//! `--expect`: a bound on one figure.

use crate::config::{parse_duration, suggestion};
use crate::simulation::{FIGURES, Figure, Measure, Report};

type Comparison = fn(&f64, &f64) -> bool;

/// A sign comes before any that it starts with.
const SIGNS: [(&str, Comparison); 6] =
    [("<=", f64::le), (">=", f64::ge), ("==", f64::eq), ("<", f64::lt), (">", f64::gt), ("=", f64::eq)];

#[derive(Clone)]
pub struct Expectation {
    pub written: String,
    figure: Figure,
    holds: Comparison,
    bound: f64,
}

impl Expectation {
    pub fn parse(text: &str) -> Result<Self, String> {
        let form =
            "write a figure, one of <=, <, >=, > and =, and a value, in quotes: 'calls_per_request<=1.1'";
        let (name, rest) = text.split_at(text.find(['<', '>', '=']).ok_or(form)?);
        let name = name.trim();
        let figure = FIGURES.into_iter().find(|figure| figure.name == name).ok_or_else(|| {
            format!("there is no figure {name:?}. {}", suggestion(name, &FIGURES.map(|figure| figure.name)))
        })?;
        let (value, holds) = SIGNS
            .iter()
            .find_map(|(sign, holds)| Some((rest.strip_prefix(sign)?.trim(), *holds)))
            .ok_or(form)?;
        let number =
            |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        let (bound, wanted) = match figure.unit {
            // Without its sign, 0.99 would pass for 99% and hold nearly always.
            Measure::Percent => (
                value.strip_suffix('%').and_then(number).filter(|percent| *percent <= 100.0),
                "a percentage from 0% to 100%, such as 99.5%",
            ),
            Measure::Seconds => (
                parse_duration(value).map(|time| time.as_micros() as f64 / 1e6),
                "a duration with a unit, such as 500ms or 30s",
            ),
            Measure::Count | Measure::Ratio => (number(value), "a number, 0 or more"),
        };
        let bound = bound.ok_or_else(|| format!("{name} takes {wanted}, not {value:?}"))?;
        Ok(Self { written: text.to_owned(), figure, holds, bound })
    }

    /// What is wrong, if it is not met. A figure that the run did not show meets nothing.
    pub fn failure(&self, report: &Report) -> Option<String> {
        let is_met = self.figure.value(report).is_some_and(|value| (self.holds)(&value, &self.bound));
        // Rounded for show, a figure that just misses can look equal to its bound.
        let exact = self.figure.value(report).map(|value| format!(" ({value})")).unwrap_or_default();
        (!is_met)
            .then(|| format!("expected {}, but it is {}{exact}", self.written, self.figure.shown(report)))
    }
}
