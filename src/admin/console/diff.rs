//! Shows the difference between two texts, line by line.

use std::time::Duration;

use maud::{Markup, html};
use similar::{ChangeTag, group_diff_ops};

use crate::text::diff::diff;

const CONTEXT: usize = 3;
const COMPARING_TIME: Duration = Duration::from_millis(200);

/// Nothing, if they are the same. All of a change is shown, since it is what will be sent.
pub fn show(title: &str, before: &str, after: &str) -> Markup {
    let [old, new] =
        [before, after].map(|text| text.split('\n').filter(|_| !text.is_empty()).collect::<Vec<_>>());
    html! {
        @if before != after {
            h3 { (title) }
            .code.diff tabindex="0" role="group" aria-label={ "Change to: " (title) } {
                @for (place, stretch) in group_diff_ops(diff(&old, &new, COMPARING_TIME), CONTEXT).iter().enumerate() {
                    @if place > 0 { .gap { "⋯" } }
                    @for line in stretch.iter().flat_map(|change| change.iter_changes(&old, &new)) {
                        @match line.tag() {
                            ChangeTag::Equal => div { (line.value()) },
                            ChangeTag::Delete => del { (line.value()) },
                            ChangeTag::Insert => ins { (line.value()) },
                        }
                    }
                }
            }
        }
    }
}
