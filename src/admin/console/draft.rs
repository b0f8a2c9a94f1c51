//! A request as the text in the editor's fields, and the edit that those texts stand for.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::links::Pair;
use crate::admin::input::Input;
use crate::queue::{ActionError, DeliveryView, Edit, EditedPart, NewBody, RequestView, with_outdated_marks};
use crate::text::digest::Digest;

/// What people type in a path, and a browser would escape for them. So is everything beyond ASCII.
const TYPED: &AsciiSet = &AsciiSet::EMPTY.add(b' ').add(b'"').add(b'<').add(b'>');

/// Lines end in LF here, whatever the browser sent or the stored body has.
#[derive(Clone)]
pub struct FormField {
    pub text: String,
    /// A digest of the text that the person began with.
    began_as: String,
}

impl FormField {
    fn new(text: String) -> Self {
        Self { began_as: digest(&text), text }
    }

    fn is_touched(&self) -> bool {
        digest(&self.text) != self.began_as
    }

    fn onto(self, stored: Self) -> Self {
        if self.is_touched() { Self { text: self.text, ..stored } } else { stored }
    }
}

fn digest(text: &str) -> String {
    format!("{:x}", Digest::default().with(text).finish())
}

pub struct Draft {
    /// That of the delivery which it was made from.
    pub version: i64,
    /// That delivery's `hidden_digest`.
    hidden: String,
    pub path: FormField,
    pub headers: FormField,
    /// `None` if the body cannot go through a text field unharmed.
    pub body: Option<FormField>,
}

impl Draft {
    /// `None` if its request cannot be read.
    pub fn of(delivery: &DeliveryView) -> Option<Self> {
        let request = delivery.request.as_ref()?;
        Some(Self {
            version: delivery.revised,
            hidden: delivery.hidden_digest.clone(),
            path: FormField::new(request.target()),
            headers: FormField::new(header_lines(request)),
            body: request.content.decoded.editable_text().map(FormField::new),
        })
    }

    /// `None` if the form holds no draft.
    pub fn posted(fields: &mut Input) -> Option<Self> {
        let (version, hidden) = (fields.version().ok()??, fields.text("hidden_was")?);
        let mut field = |name: &str| {
            let began_as = fields.text(&format!("{name}_was"))?;
            Some(FormField { text: fields.text(name).unwrap_or_default().replace("\r\n", "\n"), began_as })
        };
        Some(Self { version, hidden, path: field("path")?, headers: field("headers")?, body: field("body") })
    }

    /// What [`Self::posted`] reads beside the texts.
    pub fn state(&self) -> [Pair; 5] {
        [
            ("version", Some(self.version.to_string())),
            ("hidden_was", Some(self.hidden.clone())),
            ("path_was", Some(self.path.began_as.clone())),
            ("headers_was", Some(self.headers.began_as.clone())),
            ("body_was", self.body.as_ref().map(|body| body.began_as.clone())),
        ]
    }

    pub fn texts(&self) -> [Pair; 3] {
        [
            ("path", Some(self.path.text.clone())),
            ("headers", Some(self.headers.text.clone())),
            ("body", self.body.as_ref().map(|body| body.text.clone())),
        ]
    }

    /// After someone else's change. The fields that this person left alone take that change, so it is not undone.
    pub fn onto(mut self, stored: Self) -> Self {
        // A mark would otherwise stand for whichever value has its number now.
        if let Some(body) =
            self.body.as_mut().filter(|body| body.is_touched() && self.hidden != stored.hidden)
        {
            body.text = with_outdated_marks(&body.text);
        }
        let body = match (self.body, stored.body) {
            (Some(own), Some(stored)) => Some(own.onto(stored)),
            (own, stored) => own.filter(FormField::is_touched).or(stored),
        };
        Self {
            version: stored.version,
            hidden: stored.hidden,
            path: self.path.onto(stored.path),
            headers: self.headers.onto(stored.headers),
            body,
        }
    }

    /// Holds only what was touched, so that the rest stays byte for byte.
    pub fn edit(&self, request: &RequestView) -> Result<Edit, ActionError> {
        // The field shows the query too, so one without `?` has had it removed.
        let target = |text: &str| {
            format!(
                "{}{}",
                utf8_percent_encode(text.trim(), TYPED),
                if text.contains('?') { "" } else { "?" }
            )
        };
        let headers = self.headers.is_touched().then(|| self.changed_headers(request)).transpose();
        Ok(Edit {
            path: self.path.is_touched().then(|| target(&self.path.text)),
            headers: headers
                .map_err(|problem| ActionError::Invalid(Some(EditedPart::Headers), problem))?
                .unwrap_or_default(),
            body: self.body.clone().filter(FormField::is_touched).map(|body| NewBody::View(body.text)),
        })
    }

    fn changed_headers(&self, request: &RequestView) -> Result<Vec<(String, Option<String>)>, String> {
        let mut new = BTreeMap::new();
        for line in self.headers.text.lines().filter(|line| !line.trim().is_empty()) {
            let (name, value) =
                line.split_once(':').ok_or("Write each header on its own line, as Name: value.")?;
            if new.insert(name.trim().to_ascii_lowercase(), value.trim_ascii().to_owned()).is_some() {
                return Err(format!("The header {} is there twice.", name.trim()));
            }
        }
        let removed = editable_headers(request).filter(|(name, _)| !new.contains_key(*name));
        let mut changes: Vec<_> = removed.map(|(name, _)| (name.clone(), None)).collect();
        new.retain(|name, value| request.content.headers.get(name) != Some(value));
        changes.extend(new.into_iter().map(|(name, value)| (name, Some(value))));
        Ok(changes)
    }
}

pub fn header_lines(request: &RequestView) -> String {
    editable_headers(request).map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>().join("\n")
}

fn editable_headers(request: &RequestView) -> impl Iterator<Item = (&String, &String)> {
    request.content.headers.iter().filter(|(name, _)| *name != "content-length")
}
