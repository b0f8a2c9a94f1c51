//! A person's change to a delivery's request. One function builds the edited request, for the review and for saving.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::decoded::{Decoded, misplaced};
use super::display::RequestView;
use super::error::{ActionError, EditedPart};
use super::hidden::{Concealed, Contents, Hidden};
use super::item::{Item, Status};
use super::message::StoredRequest;
use super::redact::REDACTED;
use super::store::{Change, Note};
use super::{Queue, checksums};
use crate::config::RESERVED_HEADERS;
use crate::engine::{Target, new_uuid};
use crate::net::origin::Origin;
use crate::net::path::has_dot_segment;
use crate::net::query::parameters;
use crate::policy::credentials::{CredentialKind, credential_kind};
use crate::policy::schedule::Reason;

const MOST_HEADERS: usize = 200;

#[derive(Clone)]
pub enum NewBody {
    Bytes(Bytes),
    /// The body's decoded view, as it was edited.
    View(String),
}

/// A value that is sent back as it was shown, redacted, stays as it is.
#[derive(Clone, Default)]
pub struct Edit {
    /// With a `?` it replaces the query too.
    pub path: Option<String>,
    /// `None` removes a header. Those not named stay.
    pub headers: Vec<(String, Option<String>)>,
    pub body: Option<NewBody>,
}

/// What saving an edit would come to.
pub struct Review {
    pub after: RequestView,
    pub changed: Vec<EditedPart>,
    /// A value changes that neither view shows.
    pub changes_hidden: bool,
    pub renews_key: bool,
    /// Its caller signed the body as it was, and retryd cannot sign it again.
    pub breaks_signature: bool,
}

struct Edited {
    before: StoredRequest,
    after: StoredRequest,
    changed: Vec<EditedPart>,
    /// What the upstream takes for a new request, whether or not it has a key.
    is_new_request: bool,
    /// retryd replaces its idempotency key, under which the upstream would replay its old answer or refuse it.
    renews_key: bool,
    target: Target,
    /// Without the request, which is `before`.
    contents: Contents,
}

impl Queue {
    pub async fn review(&self, id: &str, edit: Edit) -> Result<Review, ActionError> {
        let item = self.store.item(id).await?.ok_or(ActionError::NotFound)?;
        let Edited { before, after, changed, renews_key, contents, .. } = self.build(&item, edit).await?;
        let hidden =
            Hidden::of([&before, &after].into_iter().chain(&contents.original), contents.reply.as_ref());
        // Under another content type, the same body has other hidden values.
        let values = |request: &StoredRequest, hidden: &Hidden| {
            let body = changed.contains(&EditedPart::Body).then(|| hidden.body(request.decoded()));
            let named = hidden
                .query(request)
                .into_iter()
                .chain(hidden.headers(&request.call.headers, |name| request.hides(name)));
            let parts = hidden.path(request.path()).into_iter().chain(named.map(|(_, part)| part));
            let in_body = body.iter().flat_map(Decoded::hidden).map(String::into_bytes);
            parts.flat_map(|part| part.values()).chain(in_body).collect::<BTreeSet<_>>()
        };
        let changes_hidden = !values(&after, &hidden).is_subset(&values(&before, &contents.hidden));
        let is_signed = after
            .call
            .headers
            .keys()
            .any(|name| credential_kind(name.as_str()) == Some(CredentialKind::Signature));
        let breaks_signature = is_signed && changed.contains(&EditedPart::Body);
        Ok(Review {
            after: RequestView::new(&after, &hidden),
            changed,
            changes_hidden,
            renews_key,
            breaks_signature,
        })
    }

    /// `version`, if given, is the one that the person saw. Returns the version that the edit made.
    pub async fn edit(
        &self,
        id: &str,
        edit: Edit,
        version: Option<i64>,
        operator: Option<&str>,
    ) -> Result<i64, ActionError> {
        let item = self.store.item(id).await?.ok_or(ActionError::NotFound)?;
        let Edited { before, mut after, changed, is_new_request, renews_key, target, contents } =
            self.build(&item, edit).await?;
        let mut new_key = None;
        if renews_key {
            after.call.headers.remove(&target.route.policy.idempotency.header);
            new_key = new_uuid(&mut self.rng.lock()).try_into().ok();
        }
        let keeps_secret = before.secret_parts().any(|part| after.secret_parts().any(|kept| kept == part));
        let origin = item.origin.clone().filter(|_| keeps_secret).or_else(|| after.origin_at(&target));
        let (request, body_size) = (after.seal(&self.sealer, id), after.body.len() as i64);
        let detail = changed.iter().map(<&str>::from).collect::<Vec<_>>().join(", ");
        let (operator, attempts) = (operator.map(str::to_owned), item.progress.attempts);
        // Only the first request and the latest are kept, so what a reply quotes of any other must go with it.
        let replaced = contents
            .reply
            .filter(|_| item.edited)
            .map(|reply| Hidden::of([&before].into_iter(), None).blot(&reply));
        let reply = replaced.map(|reply| reply.seal(&self.sealer, id));
        let change = move |item: &Item| {
            if !matches!(item.status, Status::Queued | Status::NeedsAttention | Status::Discarded) {
                return Err(ActionError::WrongStatus(item.status));
            }
            let mut item = Item {
                path: request.path.clone(),
                body_size,
                edited: true,
                origin: origin.clone(),
                ..item.clone()
            };
            let reply = reply.clone().filter(|_| item.progress.attempts == attempts);
            item.reply_size = reply.as_ref().map_or(item.reply_size, |sealed| sealed.len() as i64);
            if is_new_request {
                item.progress.generated_key.clone_from(&new_key);
                item.progress.write.record_new_key();
                // The key no longer guards against a duplicate, so a person must say that it may go.
                if item.status == Status::Queued && item.may_have_arrived() {
                    item = item.settled(Status::NeedsAttention, Some(Reason::Unknown));
                }
            }
            let note = Some(Note::new("edited", Some(&detail)).by(operator.as_deref()));
            Ok((!detail.is_empty()).then(|| Change {
                request: Some(request.clone()),
                note,
                reply,
                ..Change::to(item)
            }))
        };
        self.amend(&item, version, change).await
    }

    async fn build(&self, item: &Item, edit: Edit) -> Result<Edited, ActionError> {
        let invalid = |part| move |problem: String| ActionError::Invalid(Some(part), problem);
        let unusable = |problem: &str| ActionError::Invalid(None, problem.to_owned());
        let sealed = self.store.contents(vec![item.clone()]).await?.pop().unwrap_or_default();
        let mut contents = Contents::open(item, sealed, &self.sealer);
        let before = contents.request.take().ok_or_else(|| unusable("the stored request cannot be read"))?;
        let hidden = &contents.hidden;
        let destinations = self.destinations();
        let destination =
            destinations.get(&item.upstream).ok_or_else(|| unusable("its upstream is not configured"))?;

        let mut call = before.call.clone();
        if call.is_at_tenants_url() {
            call.origin = item.host.as_deref().and_then(|host| Origin::of_name(host).ok());
        }
        if let Some(path) = &edit.path {
            call.target = edited_target(path.trim(), &before, hidden).map_err(invalid(EditedPart::Path))?;
        }
        let (body, keeps_coding) = match edit.body {
            None => (before.body.clone(), true),
            Some(NewBody::Bytes(body)) => (body, true),
            Some(NewBody::View(text)) => {
                hidden.body(before.decoded()).edited(&text).map_err(invalid(EditedPart::Body))?
            }
        };
        if !keeps_coding {
            call.headers.remove(CONTENT_ENCODING);
        }
        call.payload = body.clone().into();
        if body != before.body {
            checksums::renew(&mut call.headers, &before.body, &body);
        }
        let stored = hidden.headers(&before.call.headers, |name| before.hides(name));
        let set =
            edit_headers(&mut call.headers, &edit.headers, &stored).map_err(invalid(EditedPart::Headers))?;
        let target = destination.route_blocking(&call);
        if let Some(name) = target.route.secrets.replaced_headers().find(|name| set.contains(name)) {
            return Err(invalid(EditedPart::Headers)(format!(
                "the header {name} is set in retryd's configuration. Change it there"
            )));
        }
        if body != before.body && body.len() as u64 > target.route.policy.delivery.max_body {
            return Err(ActionError::TooLarge);
        }
        let mut after = StoredRequest::new(&call, body, &target.route.secrets);
        after
            .credentials
            .extend(before.credentials.iter().filter(|name| !after.hides(name)).cloned().collect::<Vec<_>>());

        let (old, new) = (&before.call, &after.call);
        let differs = |name| name != CONTENT_LENGTH && old.headers.get_all(name) != new.headers.get_all(name);
        let parts = [
            (EditedPart::Path, old.target != new.target),
            (EditedPart::Headers, old.headers.keys().chain(new.headers.keys()).any(differs)),
            (EditedPart::Body, before.body != after.body),
        ];
        let changed: Vec<_> =
            parts.into_iter().filter_map(|(part, differs)| differs.then_some(part)).collect();
        let policy = &target.route.policy;
        let is_key_set_by_hand = differs(&policy.idempotency.header);
        let is_new_request = is_key_set_by_hand || changed.iter().any(|part| *part != EditedPart::Headers);
        let renews_key = is_new_request && !is_key_set_by_hand && old.has_key(policy, &item.progress);
        Ok(Edited { before, after, changed, is_new_request, renews_key, target: target.clone(), contents })
    }
}

fn edited_target(given: &str, before: &StoredRequest, hidden: &Hidden) -> Result<String, String> {
    let (path, query) = given.split_once('?').map_or((given, None), |(path, query)| (path, Some(query)));
    let mut segments: Vec<_> = path.split('/').map(str::to_owned).collect();
    restore(segments.iter_mut(), &hidden.path(before.path()))?;
    let query = query
        .map_or(Ok(before.call.query().to_owned()), |query| edited_query(query, hidden.query(before)))?;
    let path = segments.join("/");
    let target = [path.as_str(), if query.is_empty() { "" } else { "?" }, &query].concat();
    if target == before.call.target {
        return Ok(target);
    }
    if target.matches(REDACTED).count() > before.call.target.matches(REDACTED).count() {
        return Err(misplaced("place"));
    }
    let is_well_formed = (path.starts_with('/') || path == before.path())
        && !target.contains('#')
        && format!("/{target}").parse::<PathAndQuery>().is_ok();
    match is_well_formed && !has_dot_segment(&path) {
        true => Ok(target),
        false => {
            Err("the path must start with /, be percent-encoded and have no `.` or `..` segments".to_owned())
        }
    }
}

fn edited_query(query: &str, stored: Vec<(String, Concealed<'_>)>) -> Result<String, String> {
    let (mut pairs, mut by_name) =
        (Vec::from_iter(query.split('&').map(str::to_owned)), BTreeMap::<_, Vec<_>>::new());
    stored
        .into_iter()
        .filter(|(_, pair)| pair.hides_any())
        .for_each(|(name, pair)| by_name.entry(name).or_default().push(pair));
    for (name, stored) in by_name {
        restore(pairs.iter_mut().filter(|pair| parameters(pair).any(|pair| pair.name == name)), &stored)?;
    }
    Ok(pairs.join("&"))
}

/// Puts the hidden values of `stored` back in order. If only some of their marks are left, it cannot be told which.
fn restore<'a>(edited: impl Iterator<Item = &'a mut String>, stored: &[Concealed<'_>]) -> Result<(), String> {
    let (marked, stored) = (
        Vec::from_iter(edited.filter(|part| part.contains(REDACTED))),
        stored.iter().filter(|part| part.hides_any()),
    );
    if !marked.is_empty() && marked.len() != stored.clone().count() {
        return Err(misplaced("place"));
    }
    marked
        .into_iter()
        .zip(stored)
        .try_for_each(|(part, stored)| stored.restore(part, "place").map(|whole| *part = whole))
}

/// Returns the names of those that were given a value.
fn edit_headers(
    headers: &mut HeaderMap,
    changes: &[(String, Option<String>)],
    stored: &[(String, Concealed<'_>)],
) -> Result<Vec<HeaderName>, String> {
    let mut set = Vec::new();
    for (name, value) in changes {
        let name = name
            .trim()
            .parse::<HeaderName>()
            .map_err(|_| format!("`{}` is not a valid name for a header", name.trim()))?;
        let text = name.as_str();
        let stored = stored.iter().find(|(own, _)| own == text).map(|(_, value)| value);
        match value.as_deref().map(str::trim_ascii) {
            _ if name == CONTENT_LENGTH => {}
            _ if RESERVED_HEADERS.contains(&text) || text == "host" || text.starts_with("retryd-") => {
                return Err(format!("the header {name} is made by retryd for each try, so it cannot be set"));
            }
            Some(value)
                if value.contains(REDACTED) && stored.is_some_and(|stored| stored.shown() == value) => {}
            Some(value) => {
                let value = match value.contains(REDACTED) {
                    true => stored
                        .ok_or_else(|| misplaced("header"))
                        .and_then(|stored| stored.restore(value, "header")),
                    false => Ok(value.to_owned()),
                };
                let value = HeaderValue::from_bytes(
                    value.map_err(|problem| format!("{name}: {problem}"))?.as_bytes(),
                )
                .map_err(|_| format!("the value of {name} has a control character"))?;
                headers.insert(&name, value);
                set.push(name);
            }
            None => drop(headers.remove(name)),
        }
        if headers.len() > MOST_HEADERS {
            return Err(format!("a request can have at most {MOST_HEADERS} headers"));
        }
    }
    Ok(set)
}
