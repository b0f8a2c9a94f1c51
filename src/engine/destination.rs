//! An upstream's targets, and the choice of one for a request.

use std::sync::Arc;

use http::{HeaderMap, Method};
use indexmap::IndexMap;

use super::target::Target;
use crate::call::{Call, LARGEST_READ_BODY};
use crate::config::Upstream;
use crate::text::json::{Json, Unreadable};

pub struct Destination {
    pub upstream: Arc<Upstream>,
    pub(super) routes: Vec<Target>,
    pub default: Target,
    /// See [`crate::config::credential_lenders`].
    pub lends_credentials: bool,
}

impl Destination {
    pub fn match_head(&self, method: &Method, path: &str, headers: &HeaderMap) -> RouteMatch<'_> {
        let mut found = RouteMatch { by_body: Vec::new(), by_head: &self.default };
        let candidates =
            self.upstream.route_index.candidates(path).into_iter().filter_map(|place| self.routes.get(place));
        for target in candidates.filter(|target| target.route.head_matches(method, path, headers)) {
            if !target.route.tests_body() {
                found.by_head = target;
                break;
            }
            found.by_body.push(target);
        }
        found
    }

    /// For a call that is already whole.
    pub async fn route(&self, call: &Call) -> &Target {
        self.match_head(&call.method, call.path(), &call.headers).with_body(call).await.0
    }

    /// As [`Self::route`], where reading the body on this thread holds up no request.
    pub fn route_blocking(&self, call: &Call) -> &Target {
        let found = self.match_head(&call.method, call.path(), &call.headers);
        let passed = if found.by_body.is_empty() { Ok(None) } else { found.body_test()(call) };
        found.choose(passed).0
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.routes.iter().chain([&self.default])
    }
}

/// One configuration's upstreams, in order of name. A request keeps the one that it began with.
pub type Destinations = IndexMap<String, Destination>;

/// The routes that a request's head leaves open.
pub struct RouteMatch<'a> {
    /// Those that also test the body, in order of precedence.
    by_body: Vec<&'a Target>,
    /// The request's route unless one of those takes it. Its limits apply while the body is read.
    pub by_head: &'a Target,
}

/// Which of the routes is the first whose tests the body passes.
type FirstPassed = Result<Option<usize>, Unreadable>;

impl<'a> RouteMatch<'a> {
    /// Also says why tests on the body could not be made, if they could not.
    pub async fn with_body(self, call: &Call) -> (&'a Target, Option<Unreadable>) {
        if self.by_body.is_empty() {
            return (self.by_head, None);
        }
        let passed = Box::pin(call.inspect(self.body_test())).await;
        self.choose(passed)
    }

    fn body_test(&self) -> impl FnOnce(&Call) -> FirstPassed + use<> {
        let routes: Vec<_> = self.by_body.iter().map(|target| Arc::clone(&target.route)).collect();
        move |call| {
            let body = call.plain_body(LARGEST_READ_BODY)?;
            let json = Json::parse(&body)?;
            Ok(routes.iter().position(|route| route.body_matches(json)))
        }
    }

    fn choose(self, passed: FirstPassed) -> (&'a Target, Option<Unreadable>) {
        let allows_repeats =
            |target: &Target| target.route.policy.safe_to_repeat || target.route.policy.read_only;
        match passed {
            Ok(Some(index)) => (self.by_body[index], None),
            Ok(None) | Err(Unreadable::NotJson) => (self.by_head, None),
            // A test that could not be made may be the one that tells a write from a read.
            Err(why) => {
                let mut open = [self.by_head].into_iter().chain(self.by_body);
                (open.find(|target| !allows_repeats(target)).unwrap_or(self.by_head), Some(why))
            }
        }
    }
}
