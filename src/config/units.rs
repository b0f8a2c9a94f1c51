//! `units`: how a call's cost is estimated and read.

use super::node::{Node, Result};
use super::read::{json_path, read_method, suggestion};
use crate::policy::cost::{Figure, LARGEST_AMOUNT, REQUESTS, Term, Unit, UnitRule, unit_named};
use crate::text::json::{JsonPath, PathStep};

/// Those that are turned on.
pub(super) fn read_units(settings: &Node) -> Result<Vec<UnitRule>> {
    let mut units = Vec::new();
    for (name, unit) in settings.entries_of("units")? {
        unit.table(&["estimate", "actual", "enabled"])?.check_name(name)?;
        if name == REQUESTS {
            return Err(unit.error("every call is one of `requests`. Give this unit another name"));
        }
        let estimate = unit.optional("estimate", |_| unit.each("estimate", read_term))?;
        let rule = UnitRule {
            unit: unit_named(name),
            estimate: estimate.unwrap_or_else(|| vec![Term::Fixed(1.0, Vec::new())]),
            actual: unit.each("actual", read_reply_figure)?,
        };
        if unit.optional("enabled", Node::flag)? != Some(false) {
            units.push(rule);
        }
    }
    Ok(units)
}

/// The `unit` of a limit or an allowance.
pub(super) fn read_unit(entry: &Node) -> Result<Unit> {
    let read = |unit: &Node| {
        unit.check_name(unit.text()?.trim()).and(unit.text().map(|name| unit_named(name.trim())))
    };
    Ok(entry.optional("unit", read)?.unwrap_or(REQUESTS))
}

/// Each `unit` must be one that the upstream, or one of its routes, defines. `values_of` gives a key's value in each route.
pub(super) fn check_units(values_of: impl Fn(&str) -> Vec<Node>) -> Result<()> {
    let (mut known, tables) = (vec![REQUESTS], values_of("units"));
    for units in &tables {
        known.extend(units.entries()?.iter().map(|(name, _)| name.as_str()));
    }
    known.sort_unstable();
    known.dedup();
    let lists = ["rate_limits", "allowances"].map(values_of).concat();
    for unit in lists.iter().flat_map(Node::items).filter_map(|entry| entry.get("unit")) {
        let name = unit.text()?.trim();
        if !known.contains(&name) {
            let hint = suggestion(name, &known);
            return Err(unit.error(format!("there is no unit {unit}. Define it under `units`. {hint}")));
        }
    }
    Ok(())
}

fn read_term(term: &Node) -> Result<Term> {
    term.table(&["body_bytes", "except", "json", "header", "at_most", "fixed", "methods"])?;
    let amount = |amount: &Node| amount.number(0.0..=LARGEST_AMOUNT);
    match (term.get("body_bytes"), term.get("fixed"), term.get("json").or(term.get("header"))) {
        (Some(each), None, None) => Ok(Term::BodyBytes {
            each: amount(each)?,
            except: term
                .table(&["body_bytes", "except"])?
                .optional("except", |path| json_path(path.text()?, path))?,
        }),
        (None, Some(fixed), None) => {
            Ok(Term::Fixed(amount(fixed)?, term.table(&["fixed", "methods"])?.each("methods", read_method)?))
        }
        (None, None, Some(place)) => {
            let figure = read_figure(term.table(&["json", "header", "at_most"])?, |path| {
                json_path(path.text()?, path)
            })?;
            if let Figure::Header(name) = &figure {
                place.check_readable(name)?;
            }
            Ok(Term::Figure { figure, at_most: term.optional("at_most", amount)?.unwrap_or(LARGEST_AMOUNT) })
        }
        _ => Err(term.error("give one of `body_bytes`, `json`, `header` and `fixed`")),
    }
}

/// A header's name, or a table with `header` or `json`.
pub(super) fn read_reply_figure(figure: &Node) -> Result<Figure> {
    if let Ok(text) = figure.text() {
        return match text.trim().starts_with('$') {
            true => Err(figure.error(format!("to read the body, write {{ json = {figure} }}"))),
            false => figure.header_name().map(Figure::Header),
        };
    }
    read_figure(figure.table(&["json", "header"])?, |node| {
        let path = json_path(node.text()?, node)?;
        let problem = "a reply is read as it passes, so this path can have only names and indexes, and must start with a \
                       name, as \"$.usage.total_tokens\" does";
        let is_plain = matches!(path.steps().as_deref(), Some([PathStep::Member(_), ..]));
        if is_plain { Ok(path) } else { Err(node.error(problem)) }
    })
}

fn read_figure(figure: &Node, read_path: impl Fn(&Node) -> Result<JsonPath>) -> Result<Figure> {
    match (figure.get("json"), figure.get("header")) {
        (Some(paths), None) => {
            paths.some_items()?.iter().map(read_path).collect::<Result<_>>().map(Figure::Json)
        }
        (None, Some(name)) => name.header_name().map(Figure::Header),
        _ => Err(figure.error("give either `json` or `header`")),
    }
}

/// The names of the members that lead to these figures.
pub(super) fn member_names<'a>(figures: impl Iterator<Item = &'a Figure>) -> Vec<String> {
    let steps = figures.flat_map(Figure::paths).filter_map(JsonPath::steps).flatten();
    let mut names: Vec<_> =
        steps.filter_map(|step| if let PathStep::Member(name) = step { Some(name) } else { None }).collect();
    names.sort_unstable();
    names.dedup();
    names
}
