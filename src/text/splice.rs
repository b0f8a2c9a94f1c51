//! Sets one field in a JSON text, and leaves every other byte of it as it is.

use serde_json::Value;

use super::json::{Json, PathStep, Unreadable};

const NO_PLACE: &str = "the body has no place for a field of `set`";

/// Members that are missing on the way are added. `value` is JSON.
pub fn set(text: &mut Vec<u8>, path: &[PathStep], value: &str) -> Result<(), &'static str> {
    let (part, new) = find_change(Json::parse(text).map_err(Unreadable::explanation)?, path, value)?;
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    let range = start..start + part.len();
    // Or a large body would double its room.
    text.reserve_exact(new.len());
    text.splice(range, new.into_bytes());
    Ok(())
}

/// The slice of the text that is to be replaced, and its replacement.
fn find_change<'a>(
    mut node: Json<'a>,
    path: &[PathStep],
    value: &str,
) -> Result<(&'a str, String), &'static str> {
    for (depth, step) in path.iter().enumerate() {
        node = match step {
            _ if let Some(child) = step.child_of(node) => child,
            PathStep::Member(_) if node.raw() == "null" => {
                return Ok((node.raw(), nested(&path[depth..], value)?));
            }
            PathStep::Member(_) if node.is_object() => {
                let (added, comma) =
                    (nested(&path[depth..], value)?, node.children().next().map_or("", |_| ","));
                return Ok((&node.raw()[node.raw().len() - 1..], [comma, &added[1..]].concat()));
            }
            _ => return Err(NO_PLACE),
        };
    }
    Ok((node.raw(), value.to_owned()))
}

fn nested(path: &[PathStep], value: &str) -> Result<String, &'static str> {
    path.iter().rev().try_fold(value.to_owned(), |inner, step| match step {
        PathStep::Member(name) => Ok(format!("{{{}:{inner}}}", Value::from(name.as_str()))),
        PathStep::Index(_) => Err(NO_PLACE),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_field_changes() {
        let member = |name: &str| PathStep::Member(name.to_owned());
        let (a, deep, item) =
            (vec![member("a")], vec![member("a"), member("b\"")], vec![member("a"), PathStep::Index(1)]);
        for (text, path, expected) in [
            (
                r#" {"n": 1e999, "\u0061" : [1], "z": 1.10} "#,
                &a,
                Ok(r#" {"n": 1e999, "\u0061" : 7, "z": 1.10} "#),
            ),
            (r#"{"a": 1, "a": 2}"#, &a, Ok(r#"{"a": 1, "a": 7}"#)),
            ("{ }", &a, Ok(r#"{ "a":7}"#)),
            (
                r#"{"é": 123456789012345678901234567890}"#,
                &deep,
                Ok(r#"{"é": 123456789012345678901234567890,"a":{"b\"":7}}"#),
            ),
            (r#"{"a": null}"#, &deep, Ok(r#"{"a": {"b\"":7}}"#)),
            (r#"{"a": [0, {}]}"#, &item, Ok(r#"{"a": [0, 7]}"#)),
            (r#"{"a": [0]}"#, &item, Err(NO_PLACE)),
            ("{}", &item, Err(NO_PLACE)),
            ("[]", &a, Err(NO_PLACE)),
            (r#"{"a": 1"#, &a, Err(Unreadable::NotJson.explanation())),
        ] {
            let mut changed = text.as_bytes().to_vec();
            let result = set(&mut changed, path, "7").map(|()| str::from_utf8(&changed).unwrap());
            assert_eq!(result, expected, "{text}");
        }
    }
}
