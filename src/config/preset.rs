//! The files of `config/presets/`, compiled in.

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;

use super::node::{Node, Result, Source, Value};
use super::read::suggestion;

macro_rules! presets {
    ($($name:literal),+) => {
        [$(Preset { name: $name, text: include_str!(concat!("../../config/presets/", $name, ".toml")) }),+]
    };
}

pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
}

impl Preset {
    /// In order of name.
    pub fn all() -> impl Iterator<Item = Self> {
        presets![
            "anthropic",
            "aws",
            "azure_openai",
            "discord",
            "github",
            "google",
            "hubspot",
            "jira",
            "msgraph",
            "openai",
            "salesforce",
            "shopify",
            "slack",
            "stripe",
            "twilio",
            "webhooks",
            "zendesk"
        ]
        .into_iter()
    }

    pub fn named(name: &str) -> std::result::Result<Self, String> {
        Self::all().find(|preset| preset.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(|preset| preset.name).collect();
            format!("there is no such preset. {}", suggestion(name, &names))
        })
    }

    /// The comment on its first line.
    pub fn description(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches(['#', ' '])
    }

    /// The settings of the preset that `name` names. All its upstreams share them.
    pub(super) fn read(name: &Node) -> Result<Node> {
        static PARSED: Mutex<BTreeMap<&str, Node>> = Mutex::new(BTreeMap::new());
        let preset = Self::named(name.text()?).map_err(|problem| name.error(problem))?;
        if let Some(settings) = PARSED.lock().get(preset.name) {
            return Ok(settings.clone());
        }
        preset.parse().inspect(|settings| drop(PARSED.lock().insert(preset.name, settings.clone())))
    }

    /// One that has a `preset` of its own builds on that, but for its `url`.
    fn parse(&self) -> Result<Node> {
        let own = Node::parse(self.text, Source::Preset(self.name), Path::new(""))?;
        let Some(base) = own.optional("preset", Self::read)? else { return Ok(own) };
        let routes = [&own, &base].into_iter().filter_map(|layer| layer.get("routes")).flat_map(Node::items);
        let routes = Node::new(Value::List(routes.cloned().collect()), own.place().clone());
        let routes = Node::new(Value::Table(vec![("routes".to_owned(), routes)]), own.place().clone());
        Ok(base.without(&["url"]).merged(&own).merged(&routes))
    }
}
