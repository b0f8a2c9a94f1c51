//! The JSON API under `/api`.

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use serde_json::{Value, json};

use super::error::ApiError;
use super::guard::User;
use super::input::Input;
use super::{Admin, guard, tenants};
use crate::policy::Named;
use crate::queue::{Action, BatchView, BulkResult, DeliveryView, Filter, Hold, Listing};

/// Room for an edited body of the default `delivery.max_body`, however it is escaped.
pub const LARGEST_INPUT: usize = 64 << 20;

type Answer<T> = Result<Json<T>, ApiError>;

pub fn routes(admin: &Admin) -> Router<Admin> {
    let mut router = Router::new()
        .route(
            "/upstreams",
            get(async |State(admin): State<Admin>| Json(json!({ "items": admin.upstreams().await }))),
        )
        .route("/upstreams/{name}/reset", post(reset))
        .route("/upstreams/{name}/hosts", get(hosts))
        .route("/upstreams/{name}/hosts/{host}/reset", post(reset_host))
        .merge(tenants::routes())
        .route("/limits", get(limits))
        .route("/summary", get(async |State(admin): State<Admin>| Json(admin.proxy.summary())))
        .route("/causes", get(causes))
        .route("/batches", get(batches))
        .route("/batches/{name}", get(batch))
        .route("/deliveries", get(list))
        .route("/deliveries/{id}", get(show).patch(edit));
    for (verb, paused) in [("pause", true), ("resume", false)] {
        let hold = |kind: fn(String) -> Hold| {
            post(move |admin, user, Path(name)| set_paused(admin, user, kind(name), paused))
        };
        router = router
            .route(&format!("/upstreams/{{name}}/{verb}"), hold(Hold::Upstream))
            .route(
                &format!("/upstreams/{{name}}/hosts/{{host}}/{verb}"),
                post(move |admin, user, names| set_host_paused(admin, user, names, paused)),
            )
            .route(&format!("/batches/{{name}}/{verb}"), hold(Hold::Batch));
    }
    for &action in Action::ALL {
        router = router
            .route(
                &format!("/deliveries/{{id}}/{}", action.name()),
                post(move |admin, user, id, input| act(admin, user, id, action, input)),
            )
            .route(
                &format!("/deliveries/{}", action.name()),
                post(move |admin, user, input| act_on_all(admin, user, action, input)),
            );
    }
    router
        .fallback(async || ApiError::not_found("route"))
        .layer(DefaultBodyLimit::max(LARGEST_INPUT))
        .layer(middleware::from_fn_with_state(admin.clone(), guard::bearer_only))
}

async fn list(State(admin): State<Admin>, mut input: Input) -> Answer<Listing> {
    let (filter, limit, cursor) =
        (input.filter()?, input.limit()?, input.parsed("cursor", "a listing's `next`")?);
    input.finish()?;
    Ok(Json(admin.queue()?.look_up(filter, cursor, limit).await?))
}

async fn show(admin: State<Admin>, user: Extension<User>, Path(id): Path<String>) -> Answer<DeliveryView> {
    let mut delivery = admin.queue()?.show(&id).await?.ok_or_else(|| ApiError::not_found("delivery"))?;
    // Whoever may send a body gets it byte for byte.
    if !user.may_act() {
        delivery.conceal();
    }
    Ok(Json(delivery))
}

async fn edit(
    admin: State<Admin>,
    user: Extension<User>,
    id: Path<String>,
    mut input: Input,
) -> Answer<DeliveryView> {
    let (edit, version) = (input.edit()?, input.version()?);
    input.finish()?;
    admin.queue()?.edit(&id, edit, version, user.name()).await?;
    show(admin, user, id).await
}

async fn act(
    admin: State<Admin>,
    user: Extension<User>,
    id: Path<String>,
    action: Action,
    mut input: Input,
) -> Answer<DeliveryView> {
    let (version, confirmed) = (input.version()?, input.flag("confirm")?);
    input.finish()?;
    admin.queue()?.act(&id, user.ask_for(action, confirmed), version).await?;
    show(admin, user, id).await
}

async fn act_on_all(
    State(admin): State<Admin>,
    user: Extension<User>,
    action: Action,
    mut input: Input,
) -> Answer<BulkResult> {
    let (filter, confirmed, snapshot) = (input.filter()?, input.flag("confirm")?, input.snapshot()?);
    input.finish()?;
    if filter == Filter::default() {
        return Err(ApiError::bad_request(
            "give a filter, such as status=needs_attention, to say which deliveries",
        ));
    }
    Ok(Json(admin.queue()?.act_on_all(filter, user.ask_for(action, confirmed), snapshot).await?))
}

async fn causes(State(admin): State<Admin>) -> Answer<Value> {
    let snapshot = admin.queue()?.snapshot().await?.to_string();
    Ok(Json(json!({ "items": admin.queue()?.causes(None).await?, "snapshot": snapshot })))
}

async fn batches(State(admin): State<Admin>, mut input: Input) -> Answer<Value> {
    let (limit, cursor) = (input.limit()?, input.text("cursor").unwrap_or_default());
    input.finish()?;
    let items = admin.queue()?.batches(&cursor, limit).await?;
    Ok(Json(json!({ "next": items.get(limit - 1).map(|last| &last.name), "items": items })))
}

async fn batch(State(admin): State<Admin>, Path(name): Path<String>) -> Answer<BatchView> {
    admin.queue()?.batch(&name).await?.map(Json).ok_or_else(|| ApiError::not_found("batch"))
}

async fn hosts(State(admin): State<Admin>, Path(name): Path<String>, mut input: Input) -> Answer<Value> {
    let (text, limit) = (input.text("q").unwrap_or_default(), input.limit()?);
    input.finish()?;
    Ok(Json(json!({ "items": admin.hosts(&name, &text, limit).await? })))
}

async fn limits(State(admin): State<Admin>, mut input: Input) -> Answer<Value> {
    let (upstream, most) = (input.text("upstream"), input.limit()?);
    input.finish()?;
    if upstream.as_ref().is_some_and(|name| !admin.proxy.router().destinations.contains_key(name)) {
        return Err(ApiError::not_found("upstream"));
    }
    let mut items = admin.proxy.registry.limits();
    items.retain(|limit| upstream.is_none() || limit.upstream == upstream);
    Ok(Json(json!({ "total": items.len(), "items": items.get(..most).unwrap_or(&items) })))
}

async fn reset_host(
    admin: State<Admin>,
    user: Extension<User>,
    Path((name, host)): Path<(String, String)>,
) -> Answer<Value> {
    let host = admin.host_of(&name, &host)?;
    admin.reset(&name, Some(&host), &user)?;
    Ok(Json(json!({ "name": name, "host": host, "reset": true })))
}

async fn set_host_paused(
    admin: State<Admin>,
    user: Extension<User>,
    Path((name, host)): Path<(String, String)>,
    paused: bool,
) -> Answer<Value> {
    let host = admin.host_of(&name, &host)?;
    admin.set_paused(&Hold::host(&name, &host), paused, &user).await?;
    Ok(Json(json!({ "name": name, "host": host, "paused": paused })))
}

async fn reset(
    State(admin): State<Admin>,
    user: Extension<User>,
    Path(name): Path<String>,
    input: Input,
) -> Answer<Value> {
    input.finish()?;
    admin.reset(&name, None, &user)?;
    Ok(Json(json!({ "name": name, "reset": true })))
}

async fn set_paused(
    State(admin): State<Admin>,
    user: Extension<User>,
    hold: Hold,
    paused: bool,
) -> Answer<Value> {
    admin.set_paused(&hold, paused, &user).await?;
    Ok(Json(json!({ "name": hold.name(), "paused": paused })))
}
