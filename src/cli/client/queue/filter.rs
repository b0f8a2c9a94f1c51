//! The flags that pick deliveries.

use anyhow::ensure;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};

use crate::cli::client::api::{AdminClient, Parameters};
use crate::config::suggestion;
use crate::policy::Named;
use crate::policy::schedule::Reason;
use crate::queue::Status;

// An empty value is refused: from an unset shell variable, it would widen an action.
#[derive(clap::Args)]
#[group(id = "filter")]
pub struct FilterArgs {
    /// Only those with this status
    #[arg(long, value_parser = names::<Status>())]
    status: Option<String>,

    /// Only those for this upstream
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    upstream: Option<String>,

    /// Only those that named this host; without a port, 443
    #[arg(long, value_name = "HOST[:PORT]", value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,

    /// Only those from this caller
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    caller: Option<String>,

    /// Only those for this tenant
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,

    /// Only those accepted from then on: a time such as 2026-03-01T22:00:00Z, or how long ago, such as 12h
    #[arg(long, value_name = "TIME", value_parser = NonEmptyStringValueParser::new())]
    since: Option<String>,

    /// Only those accepted before then
    #[arg(long, value_name = "TIME", value_parser = NonEmptyStringValueParser::new())]
    until: Option<String>,

    /// Only those with this Retryd-Batch
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    batch: Option<String>,

    /// Only those with this Retryd-Key
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,

    /// Only those with this order key
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    order: Option<String>,

    /// Only those that need attention for this reason
    #[arg(long, value_parser = names::<Reason>())]
    reason: Option<String>,

    /// Only those whose last reply had this status; 0 for no reply
    #[arg(long, value_name = "CODE")]
    last_status: Option<u16>,

    /// Only those with this text in their names, path, query, headers or body, in any case; exact names come first
    #[arg(long, short = 'q', value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    search: Option<String>,
}

impl FilterArgs {
    /// Fails if it names an upstream or a batch that retryd does not know, which would only match nothing.
    pub fn check_names(&self, api: &AdminClient) -> anyhow::Result<()> {
        if let Some(batch) = &self.batch {
            api.get(&["batches", batch], &[])?;
        }
        let Some(name) = &self.upstream else { return Ok(()) };
        let configured = api.get(&["upstreams"], &[])?;
        let known: Vec<_> = api.items(&configured)?.iter().filter_map(|item| item["name"].as_str()).collect();
        // One that has been removed may still have deliveries.
        let query = [("upstream", name.clone()), ("limit", "1".to_owned())];
        ensure!(
            known.contains(&name.as_str()) || api.get(&["deliveries"], &query)?["items"].get(0).is_some(),
            "there is no upstream {name:?}. {}",
            suggestion(name, &known)
        );
        Ok(())
    }

    pub fn parameters(&self) -> Parameters {
        let all = [
            ("status", self.status.clone()),
            ("upstream", self.upstream.clone()),
            ("host", self.host.clone()),
            ("caller", self.caller.clone()),
            ("tenant", self.tenant.clone()),
            ("since", self.since.clone()),
            ("until", self.until.clone()),
            ("batch", self.batch.clone()),
            ("key", self.key.clone()),
            ("order", self.order.clone()),
            ("reason", self.reason.clone()),
            ("last_status", self.last_status.map(|status| status.to_string())),
            ("q", self.search.clone()),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn names<T: Named>() -> PossibleValuesParser {
    PossibleValuesParser::new(T::ALL.iter().map(|choice| choice.name()))
}
