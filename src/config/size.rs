//! Refuses a configuration that is too large, before any time is spent on resolving it.

use super::node::{Node, Result};
use super::preset::Preset;

const MOST_UPSTREAMS: usize = 10_000;
const MOST_CALLERS: usize = 10_000;
const MOST_ROUTES: usize = 1000;
/// A route is resolved once for each of its preset's routes and each of its upstream's keys.
const MOST_RESOLVED_ROUTES: usize = 200_000;

pub(super) fn check_size(root: &Node) -> Result<()> {
    for (key, most) in [("upstreams", MOST_UPSTREAMS), ("callers", MOST_CALLERS)] {
        let entries = root.entries_of(key)?;
        if let Some((_, surplus)) = entries.get(most) {
            let problem = format!("there are {} {key}, and the limit is {most}", entries.len());
            return Err(surplus.error(format!("{problem}. Divide them among several configurations")));
        }
    }
    let (mut resolved, count) = (0, |table: &Node, key| table.get(key).map_or(0, |list| list.items().len()));
    for (_, own) in root.entries_of("upstreams")? {
        let routes = count(own, "routes");
        if routes > MOST_ROUTES {
            let problem = format!("it has {routes} routes, and the limit is {MOST_ROUTES}");
            return Err(own.error(format!("{problem}. Join some with patterns such as \"/{{a,b}}/**\"")));
        }
        let presets_routes =
            own.optional("preset", Preset::read)?.map_or(0, |preset| count(&preset, "routes"));
        let [own_routes, presets_routes, keys] = [routes + 1, presets_routes + 1, count(own, "keys").max(1)];
        resolved += own_routes * presets_routes * keys;
        if resolved > MOST_RESOLVED_ROUTES {
            let times =
                |factor, what| if factor > 1 { format!(" × {factor} {what}") } else { String::new() };
            let factors = times(presets_routes, "of its preset") + &times(keys, "keys");
            return Err(own.error(format!(
                "its {own_routes} routes with the default one{factors} bring the configuration to {resolved}, which is \
                 over {MOST_RESOLVED_ROUTES} routes. Use fewer routes or keys"
            )));
        }
    }
    Ok(())
}
