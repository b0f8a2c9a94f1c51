//! `rules`, `waits` and `allowances`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use http::HeaderName;

use super::node::{Node, Result, Value};
use super::read::json_path;
use super::units::{member_names, read_reply_figure, read_unit, read_units};
use crate::policy::allowance::{AllowanceFields, Amount, Charge, RefillKind, Reset};
use crate::policy::class::Class;
use crate::policy::condition::{Condition, Test};
use crate::policy::cost::Figure;
use crate::policy::dialect::{Dialect, Rule};
use crate::policy::wait::WaitField;
use crate::text::digest::Digest;
use crate::text::interner::Interner;

pub(super) const CONDITION_KEYS: &[&str] = &["status", "header", "json", "body_contains", "aws_error"];
const EFFECT_KEYS: &[&str] = &["class", "processed", "credentials_refused", "wait", "recheck"];

/// Routes whose other settings differ still share it.
pub(super) fn read_dialect(settings: &Node) -> Result<Arc<Dialect>> {
    static DIALECTS: Interner<Dialect> = Interner::new();
    DIALECTS.get_or_make(settings.digest_of(&["rules", "waits", "allowances", "units"]), || compile(settings))
}

fn compile(settings: &Node) -> Result<Dialect> {
    // The upper layer's entries come first, and replace those for the same place.
    let mut waits: Vec<WaitField> = Vec::new();
    for wait in settings.each("waits", read_wait)? {
        if !waits.iter().any(|upper| upper.is_in_same_place(&wait)) {
            waits.push(wait);
        }
    }
    let mut allowances: Vec<AllowanceFields> = Vec::new();
    for fields in settings.each("allowances", read_allowance)? {
        if allowances.iter().all(|upper| upper.id != fields.id) {
            allowances.push(fields);
        }
    }
    let units = read_units(settings)?;
    let figures = units
        .iter()
        .flat_map(|rule| &rule.actual)
        .chain(allowances.iter().flat_map(AllowanceFields::figures));
    Ok(Dialect {
        rules: settings.each("rules", read_rule)?,
        metered_names: member_names(figures),
        waits,
        allowances,
        units,
    })
}

fn read_rule(rule: &Node) -> Result<Rule> {
    let condition = read_condition(rule.table(&[CONDITION_KEYS, EFFECT_KEYS].concat())?)?;
    if EFFECT_KEYS.iter().all(|key| rule.get(key).is_none()) {
        return Err(rule.error("this rule has no effect. Give it a `class`, `processed` or `wait`"));
    }
    let credentials_refused = rule.optional("credentials_refused", Node::flag)?;
    // Such a reply is taken as a 401 is, whatever its status.
    let is_refusal = credentials_refused == Some(true);
    let class = rule.optional("class", Node::named)?.or(is_refusal.then_some(Class::Permanent));
    if is_refusal && class == Some(Class::Success) {
        return Err(rule.error("a success refuses no credentials. Remove `class` or `credentials_refused`"));
    }
    if let Some(recheck) = rule.get("recheck").filter(|_| class != Some(Class::Quota)) {
        return Err(recheck.error("this is only for a rule with class = \"quota\". Use `wait`"));
    }
    Ok(Rule {
        condition,
        class,
        recheck: rule.optional("recheck", Node::positive_duration)?,
        processed: rule.optional("processed", Node::flag)?.or(is_refusal.then_some(false)),
        credentials_refused,
        wait: rule.optional("wait", Node::duration)?,
    })
}

pub(super) fn read_condition(node: &Node) -> Result<Condition> {
    let header = |(name, test): &(String, Node)| {
        let bad_name = |_| test.error("not a header name. Use letters, digits and `-`, with no colon");
        Ok((name.parse::<HeaderName>().map_err(bad_name)?, read_test(test)?))
    };
    let json = |(path, test): &(String, Node)| Ok((json_path(path, test)?, read_test(test)?));
    let statuses = |list: &Node| list.some_items()?.iter().map(read_statuses).collect();
    let condition = Condition {
        statuses: node.optional("status", statuses)?.unwrap_or_default(),
        headers: node.entries_of("header")?.iter().map(header).collect::<Result<_>>()?,
        json: node.entries_of("json")?.iter().map(json).collect::<Result<_>>()?,
        body_contains: node.optional("body_contains", read_parts)?.unwrap_or_default(),
        aws_error: node.optional("aws_error", read_test)?,
    };
    if condition.statuses.is_empty() && condition.headers.is_empty() && !condition.needs_body() {
        return Err(
            node.error("this would match every reply. Add `status`, `header`, `json` or `body_contains`")
        );
    }
    Ok(condition)
}

fn read_statuses(status: &Node) -> Result<RangeInclusive<u16>> {
    status.parsed("a status such as 429, \"5xx\" or \"500-504\"", |text| {
        let text = text.to_ascii_lowercase();
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        let code = |text: &str, digit| text.trim().replace('x', digit).parse().ok();
        let range = code(first, "0")?..=code(last, "9")?;
        (*range.start() >= 100 && *range.end() <= 999 && !range.is_empty()).then_some(range)
    })
}

fn read_test(test: &Node) -> Result<Test> {
    if !matches!(test.value(), Value::Table(_)) {
        let texts = test.some_items()?.iter().map(|value| value.text().map(str::to_owned));
        return texts.collect::<Result<_>>().map(Test::OneOf);
    }
    test.table(&["contains", "exists"])?;
    match (test.get("contains"), test.get("exists")) {
        (Some(parts), None) => read_parts(parts).map(Test::Contains),
        (None, Some(exists)) => exists.flag().map(Test::Exists),
        _ => Err(test.error("give either `contains` or `exists`")),
    }
}

fn read_parts(parts: &Node) -> Result<Vec<String>> {
    let part = |part: &Node| match part.text()? {
        "" => Err(part.error("empty text is part of everything. Give the text to look for")),
        text => Ok(text.to_lowercase()),
    };
    parts.some_items()?.iter().map(part).collect()
}

fn read_wait(wait: &Node) -> Result<WaitField> {
    wait.table(&["header", "json", "format", "needed", "available", "per_second"])?;
    let path = |key| wait.required(key).and_then(|path| json_path(path.text()?, path));
    let format = || wait.required("format")?.named();
    match (wait.get("header"), wait.get("json"), wait.get("needed")) {
        (Some(header), None, None) => Ok(WaitField::Header(header.header_name()?, format()?)),
        (None, Some(_), None) => Ok(WaitField::Json(path("json")?, format()?)),
        (None, None, Some(_)) => Ok(WaitField::Shortfall {
            needed: path("needed")?,
            available: path("available")?,
            per_second: path("per_second")?,
        }),
        _ => Err(wait.error("give one of `header`, `json` and `needed`")),
    }
}

fn read_allowance(allowance: &Node) -> Result<AllowanceFields> {
    allowance.table(&[
        "remaining",
        "limit",
        "usage",
        "needed",
        "reset",
        "format",
        "period",
        "per_second",
        "refill",
        "unit",
        "charges",
    ])?;
    let (header, figure) =
        (|key| allowance.optional(key, Node::header_name), |key| allowance.optional(key, read_reply_figure));
    let amount = match (figure("remaining")?, figure("limit")?, header("usage")?) {
        (Some(remaining), limit, None) => Amount::Remaining { remaining, limit },
        (None, None, Some(usage)) => Amount::Usage(usage),
        _ => return Err(allowance.error("give either `remaining`, with an optional `limit`, or `usage`")),
    };
    let refill = allowance.optional("refill", Node::named)?.unwrap_or(RefillKind::Window);
    let reset = match (
        header("reset")?,
        allowance.optional("period", Node::positive_duration)?,
        figure("per_second")?,
    ) {
        (Some(name), None, None) => Reset::Header(name, allowance.required("format")?.named()?),
        (None, Some(period), None) => Reset::Period(period),
        (None, None, Some(rate)) => Reset::PerSecond(rate),
        (None, None, None) if refill == RefillKind::Window && allowance.get("format").is_none() => {
            Reset::Unknown
        }
        _ => return Err(allowance.error("give one of `reset`, with its `format`, `period` and `per_second`")),
    };
    let place = allowance.get("remaining").or(allowance.get("usage"));
    let fields = AllowanceFields {
        id: place.map_or(0, |place| match place.header_name() {
            Ok(name) => Digest::default().with(name).finish(),
            Err(_) => place.digest(Digest::default()).finish(),
        }),
        unit: read_unit(allowance)?,
        charge: allowance.optional("charges", Node::named)?.unwrap_or(Charge::Actual),
        needed: figure("needed")?,
        amount,
        reset,
        refill,
    };
    let has_header = matches!(fields.amount, Amount::Usage(_))
        || matches!(fields.reset, Reset::Header(..))
        || fields.figures().any(|figure| matches!(figure, Figure::Header(_)));
    match has_header && fields.is_in_body() {
        true => Err(allowance.error("an allowance is read from headers or from the body, and not from both")),
        false => Ok(fields),
    }
}
