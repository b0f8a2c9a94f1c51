//! The replies to requests that are queued, and the address at which a caller follows one.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use http::{HeaderValue, Method, StatusCode};
use serde::Serialize;

use super::problem::Problem;
use super::{Reply, Worker};
use crate::config::Caller;
use crate::dispatch::DispatchError;
use crate::policy::Outcome;
use crate::queue::{IntakeError, Item};
use crate::telemetry::Ending;

pub const STATUS_ADDRESS: &str = "/_retryd/deliveries/";

impl Worker {
    pub(super) async fn delivery_status(
        &self,
        method: &Method,
        id: &str,
        caller: Option<&Caller>,
    ) -> Result<Reply, Problem> {
        if !matches!(*method, Method::GET | Method::HEAD) {
            return Err(Problem::rejected(
                StatusCode::METHOD_NOT_ALLOWED,
                "A delivery's status can only be read.",
            ));
        }
        let receipt = match &self.proxy.queue {
            Some(queue) => queue.receipt(id, caller).await,
            None => Ok(None),
        };
        let receipt = receipt
            .map_err(|error| Problem::unavailable(format!("The queue cannot be read now: {error}.")))?;
        let missing = "There is no such delivery. Finished ones are kept only for `queue.retention`.";
        Ok(json(&receipt.ok_or_else(|| Problem::rejected(StatusCode::NOT_FOUND, missing))?))
    }
}

pub fn accepted(item: &Item, attempts: u32) -> (Ending, Reply) {
    let mut reply = json(&serde_json::json!({ "id": item.id, "status": item.status }));
    *reply.status_mut() = StatusCode::ACCEPTED;
    let location = HeaderValue::try_from(format!("{STATUS_ADDRESS}{}", item.id));
    reply.headers_mut().extend(location.map(|location| (LOCATION, location)));
    (Ending { attempts, delivery: Some(item.id.clone()), ..Outcome::Queued.into() }, reply)
}

impl From<DispatchError> for Problem {
    fn from(error: DispatchError) -> Self {
        let detail = error.to_string();
        match error {
            DispatchError::QueueOff
            | DispatchError::Upgrade
            | DispatchError::Intake(IntakeError::NoOrderKey { .. }) => Self::bad_request(detail),
            DispatchError::Forbidden(why) => Self::forbidden_target(&why),
            DispatchError::TooLarge(_) => Self::rejected(StatusCode::PAYLOAD_TOO_LARGE, detail),
            DispatchError::Intake(IntakeError::KeyReused) => {
                Self::rejected(StatusCode::UNPROCESSABLE_ENTITY, detail)
            }
            DispatchError::Intake(IntakeError::SenderUnclear) => Self::rejected(StatusCode::CONFLICT, detail),
            DispatchError::NoRoom | DispatchError::Intake(_) => Self::unavailable(detail),
        }
    }
}

fn json(value: &impl Serialize) -> Reply {
    let mut body = serde_json::to_vec(value).unwrap_or_default();
    body.push(b'\n');
    let mut reply = Reply::new(Bytes::from(body).into());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply
}
