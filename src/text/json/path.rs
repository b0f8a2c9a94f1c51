//! Finds the values that a JSONPath (RFC 9535) names, without collecting them.

use std::borrow::Cow;
use std::cell::{LazyCell, OnceCell};
use std::cmp::Ordering;
use std::sync::Arc;

use regex::Regex;

use super::Json;

#[derive(Clone, Debug, PartialEq)]
pub struct JsonPath {
    pub(super) segments: Vec<Segment>,
    /// The queries in its filters that start at `$`.
    pub(super) rooted: Vec<Vec<Segment>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Segment {
    /// It was written with `..`.
    pub descends: bool,
    pub selectors: Vec<Selector>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Selector {
    Name(String),
    Index(i64),
    Wildcard,
    Slice { start: Option<i64>, end: Option<i64>, step: i64 },
    Predicate(Predicate),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Predicate {
    Or(Vec<Predicate>),
    And(Vec<Predicate>),
    Not(Box<Predicate>),
    Exists(Query),
    /// Holds if the two stand in one of these orders.
    Compare(Operand, &'static [Ordering], Operand),
    Matches(Operand, Pattern),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Query {
    Relative(Vec<Segment>),
    /// By its place in [`JsonPath::rooted`].
    Rooted(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Operand {
    /// As JSON.
    Literal(String),
    Value(Query),
    /// `value()`, whose query may find several.
    Only(Query),
    Count(Query),
    Length(Box<Operand>),
}

#[derive(Clone, Debug)]
pub(super) struct Pattern(pub Arc<Regex>);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl JsonPath {
    /// Shows each value to `stops`, and is true as soon as that is.
    pub fn any<'a>(&self, root: Json<'a>, mut stops: impl FnMut(Json<'a>) -> bool) -> bool {
        let known = self.rooted.iter().map(|_| OnceCell::new()).collect();
        Evaluation { path: self, root, known }.visit(&self.segments, root, &mut stops)
    }

    pub fn first<'a>(&self, root: Json<'a>) -> Option<Json<'a>> {
        let mut first = None;
        self.any(root, |value| first.replace(value).is_none());
        first
    }

    /// `None` if there are several.
    pub fn only<'a>(&self, root: Json<'a>) -> Option<Json<'a>> {
        let mut found = None;
        let has_another = self.any(root, |value| found.replace(value).is_some());
        found.filter(|_| !has_another)
    }

    /// The last member that it names, if it ends with one.
    pub fn last_name(&self) -> Option<&str> {
        if let [Selector::Name(name), ..] = &self.segments.last()?.selectors[..] { Some(name) } else { None }
    }

    /// `None` if it has more than plain names and indexes.
    pub fn steps(&self) -> Option<Vec<PathStep>> {
        let step = |segment: &Segment| match &segment.selectors[..] {
            _ if segment.descends => None,
            [Selector::Name(name)] => Some(PathStep::Member(name.clone())),
            [Selector::Index(index)] => usize::try_from(*index).ok().map(PathStep::Index),
            _ => None,
        };
        self.segments.iter().map(step).collect()
    }
}

/// How many values a query found, and the last of them.
type Found<'a> = (usize, Option<Json<'a>>);

struct Evaluation<'p, 'a> {
    path: &'p JsonPath,
    root: Json<'a>,
    /// Or a filter would read the whole body again for each value that it tests.
    known: Vec<OnceCell<Found<'a>>>,
}

/// What an operand comes to.
#[derive(PartialEq)]
enum Term<'a> {
    Nothing,
    Number(f64),
    Text(Cow<'a, str>),
    /// With how many children it has, if it is a list or an object.
    Other(Cow<'a, str>, Option<usize>),
}

impl<'a> Evaluation<'_, 'a> {
    fn visit(&self, segments: &[Segment], node: Json<'a>, stops: &mut dyn FnMut(Json<'a>) -> bool) -> bool {
        let Some((segment, rest)) = segments.split_first() else { return stops(node) };
        let mut onward = |child| self.visit(rest, child, stops);
        segment.selectors.iter().any(|selector| self.select(selector, node, &mut onward))
            || (segment.descends && node.children().any(|(_, child)| self.visit(segments, child, stops)))
    }

    fn select(&self, selector: &Selector, node: Json<'a>, stops: &mut dyn FnMut(Json<'a>) -> bool) -> bool {
        let mut children = node.children().map(|(_, child)| child);
        let length = LazyCell::new(|| node.children().count() as i64);
        let place = |index: i64| if index < 0 { index + *length } else { index };
        match *selector {
            Selector::Name(ref name) => node.member(name).is_some_and(stops),
            Selector::Wildcard => children.any(stops),
            Selector::Predicate(ref filter) => {
                children.any(|child| self.holds(filter, child) && stops(child))
            }
            Selector::Index(_) | Selector::Slice { .. } if !node.is_list() => false,
            Selector::Index(index) => {
                usize::try_from(place(index)).ok().and_then(|index| children.nth(index)).is_some_and(stops)
            }
            // A slice that steps backward gives its items in the order of the text too.
            Selector::Slice { start, end, step } => {
                let (start, end) = (start.map(place), end.map(place));
                let first = if step < 0 {
                    start.unwrap_or(i64::MAX).min(*length - 1)
                } else {
                    start.unwrap_or(0).max(0)
                };
                let is_in = |index: i64| {
                    (index - first) * step.signum() >= 0
                        && end.is_none_or(|end| (end - index) * step.signum() > 0)
                        && (index - first).checked_rem(step) == Some(0)
                };
                (0..).zip(children).any(|(index, child)| is_in(index) && stops(child))
            }
        }
    }

    fn holds(&self, filter: &Predicate, node: Json<'a>) -> bool {
        match filter {
            Predicate::Or(filters) => filters.iter().any(|filter| self.holds(filter, node)),
            Predicate::And(filters) => filters.iter().all(|filter| self.holds(filter, node)),
            Predicate::Not(filter) => !self.holds(filter, node),
            Predicate::Exists(query) => self.find(query, node).0 > 0,
            Predicate::Matches(operand, Pattern(pattern)) => {
                matches!(self.term(operand, node), Term::Text(text) if pattern.is_match(&text))
            }
            Predicate::Compare(left, orders, right) => {
                let order = match (self.term(left, node), self.term(right, node)) {
                    (Term::Number(left), Term::Number(right)) => left.partial_cmp(&right),
                    (Term::Text(left), Term::Text(right)) => Some(left.cmp(&right)),
                    (left, right) => (left == right).then_some(Ordering::Equal),
                };
                order.is_some_and(|order| orders.contains(&order))
            }
        }
    }

    fn term<'t>(&self, operand: &'t Operand, node: Json<'a>) -> Term<'t>
    where
        'a: 't,
    {
        let value = match operand {
            Operand::Literal(text) => Json(text),
            Operand::Count(query) => return Term::Number(self.find(query, node).0 as f64),
            Operand::Value(query) | Operand::Only(query) => match self.find(query, node) {
                (1, Some(value)) => value,
                _ => return Term::Nothing,
            },
            Operand::Length(operand) => {
                return match self.term(operand, node) {
                    Term::Text(text) => Term::Number(text.chars().count() as f64),
                    Term::Other(_, Some(length)) => Term::Number(length as f64),
                    _ => Term::Nothing,
                };
            }
        };
        let number = || Some(Term::Number(value.as_number()?.as_f64()?));
        value.as_str().map(Term::Text).or_else(number).unwrap_or_else(|| {
            Term::Other(
                value.text(),
                (value.is_list() || value.is_object()).then(|| value.children().count()),
            )
        })
    }

    fn find(&self, query: &Query, node: Json<'a>) -> Found<'a> {
        let search = |segments: &[Segment], from| {
            let mut found = (0, None);
            self.visit(segments, from, &mut |value| {
                found = (found.0 + 1, Some(value));
                false
            });
            found
        };
        match *query {
            Query::Relative(ref segments) => search(segments, node),
            Query::Rooted(index) => {
                *self.known[index].get_or_init(|| search(&self.path.rooted[index], self.root))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum PathStep {
    Member(String),
    Index(usize),
}

impl PathStep {
    pub fn child_of<'a>(&self, node: Json<'a>) -> Option<Json<'a>> {
        match self {
            Self::Member(name) => node.member(name),
            Self::Index(index) => {
                node.children().nth(*index).filter(|_| node.is_list()).map(|(_, item)| item)
            }
        }
    }
}
