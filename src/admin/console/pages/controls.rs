//! What can be done to a delivery, as several pages offer it.

use maud::{Markup, html};

use crate::admin::console::links;
use crate::admin::console::session::Visit;
use crate::admin::console::widgets::{Tone, notice};
use crate::queue::{Action, DeliveryView, Status};

pub fn is_possible(action: Action, status: Status) -> bool {
    matches!(
        (status, action),
        (Status::Queued | Status::Sending | Status::NeedsAttention, _) | (Status::Discarded, Action::Requeue)
    )
}

pub fn duplicate_warning(upstream: &str) -> Markup {
    let text = html! {
        strong { "This could make a duplicate. " }
        "An earlier try may have gone through at " (upstream) " unconfirmed. Check there before you send again."
    };
    notice(Tone::Warn, text)
}

pub fn form(visit: &Visit, action: Action, delivery: &DeliveryView, content: Markup) -> Markup {
    visit.form(
        &links::action_on(&delivery.summary.id, action),
        html! { input type="hidden" name="version" value=(delivery.revised); (content) },
    )
}

pub fn is_editable(delivery: &DeliveryView) -> bool {
    delivery.summary.status != Status::Delivered && delivery.request.is_some()
}
