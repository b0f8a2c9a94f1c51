//! Finds credentials inside a piece of text: in a URL, in XML, or in JSON that was put into a string.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::xml;
use crate::policy::credentials::{CredentialKind, credential_kind, is_secret_field};
use crate::text::escapes::{EscapedText, LARGEST_UNESCAPED};
use crate::text::mask::secret_segments;

/// Places that hold a credential whatever their name: a URL's password, what follows a scheme, and a private key.
static TELLING: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?s)://[^\s/:@"]*:([^\s/"]+)@|(?-u:\b)Bearer ([A-Za-z._~+/=-]*[0-9][A-Za-z0-9._~+/=-]{7,})|PRIVATE KEY-----(.+?)-----END"#).ok()
});
/// A field of a multipart body that could not be taken apart.
static PART: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"form-data; *name="?([^"\r\n;]+)"?\r?\n(?:[^\r\n]+\r?\n){0,4}?\r?\n([^\r\n]+)"#).ok()
});
/// Other URLs often have ids that look like tokens.
static WEBHOOK: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"://[^\s"'<>?]*hook[^\s"'<>?\\]*"#).ok());

/// Where their values lie, however they are escaped. They may overlap.
pub fn secrets(text: &str) -> Vec<Range<usize>> {
    let mut found = unescaped_secrets(text);
    if text.len() <= LARGEST_UNESCAPED && text.contains(['%', '&', '\\']) {
        for (plain, place) in EscapedText::new(text.as_bytes()).unescaped() {
            let own = unescaped_secrets(&plain).into_iter();
            found.extend(own.map(|own| {
                text.floor_char_boundary(place(own.start))..text.ceil_char_boundary(place(own.end))
            }));
        }
    }
    found
}

fn unescaped_secrets(text: &str) -> Vec<Range<usize>> {
    let mut found = named_values(text);
    if text.contains('<') {
        found.extend(xml::secrets(text));
    }
    // Most values are too short for any of these.
    if text.len() > "://u:p@".len() {
        // Captures take memory even where nothing matches.
        let all = |pattern: &'static Option<Regex>| {
            pattern
                .iter()
                .filter(|pattern| pattern.is_match(text))
                .flat_map(|pattern| pattern.captures_iter(text))
        };
        found.extend(all(&TELLING).filter_map(|place| Some(place.iter().skip(1).flatten().next()?.range())));
        let parts = all(&PART).filter_map(|part| part.get(1).zip(part.get(2)));
        found.extend(
            parts
                .filter(|(name, value)| is_secret_field(name.as_str(), value.as_str()))
                .map(|(_, value)| value.range()),
        );
        for url in all(&WEBHOOK).map(|url| url.get_match()) {
            let mut start = url.start();
            for (segment, is_secret) in secret_segments(url.as_str()) {
                found.extend(is_secret.then_some(start..start + segment.len()));
                start += segment.len() + 1;
            }
        }
    }
    found
}

/// Of each `name=value`, `"name": "value"` and line of `name: value`. The quotes may be escaped.
fn named_values(text: &str) -> Vec<Range<usize>> {
    let (mut found, mut done) = (Vec::new(), 0);
    for at in memchr::memchr2_iter(b'=', b':', text.as_bytes()) {
        let (before, is_pair, after) = (&text[..at], &text[at..=at] == "=", &text[at + 1..]);
        // Ruby and PHP write `=>`, and PHP puts the name in brackets.
        let (after, is_pair) =
            after.strip_prefix('>').filter(|_| is_pair).map_or((after, is_pair), |after| (after, false));
        let before = before.strip_suffix(' ').unwrap_or(before);
        let is_printed = !is_pair && before.ends_with(']');
        let unquoted = before
            .strip_suffix(['"', '\'', ']'])
            .filter(|_| !is_pair)
            .map(|before| before.trim_end_matches('\\'));
        let before = unquoted.unwrap_or(before);
        let lead =
            before.trim_end_matches(|letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter));
        let (name, starts_line) = (
            &before[lead.len()..],
            lead.trim_end_matches([' ', '\t', '-']).chars().next_back().is_none_or(|last| last == '\n'),
        );
        // A bare name before a quoted value is GraphQL's or JavaScript's. Before any other, it may be a word of a sentence.
        let is_bare = !is_pair
            && unquoted.is_none()
            && !after.trim_start_matches([' ', '\\']).starts_with(['"', '\'', '[', '{']);
        if at < done
            || name.is_empty()
            || (is_bare && !(starts_line && after.starts_with(char::is_whitespace)))
        {
            continue;
        }
        let in_query = is_pair && (lead.ends_with(['?', '&']) || lead.ends_with("&amp;"));
        let is_key = in_query && (name == "key" || credential_kind(name) == Some(CredentialKind::Signature));
        if !is_key && !is_secret_field(name, "") {
            continue;
        }
        let line = is_bare.then(|| after.lines().next()).flatten().unwrap_or_default();
        if is_bare && line.trim_matches([' ', '|', '>', '-']).is_empty() {
            done = at + 1 + line.len();
            found.extend(block(text, lead.len() - lead.rfind('\n').map_or(0, |end| end + 1), &mut done));
            continue;
        }
        let rest = if is_pair && !text[..at].ends_with(' ') { after } else { after.trim_start() };
        let backslashes = rest.len() - rest.trim_start_matches('\\').len();
        let quote = if rest[backslashes..].starts_with(['"', '\'']) { &rest[..=backslashes] } else { "" };
        let value = &rest[quote.len()..];
        let length = match quote {
            "" if is_bare || is_printed => value.find(['\r', '\n', '\\']),
            "" if !is_pair && value.starts_with(['[', '{']) => {
                done = text.len() - value.len();
                found.extend(members(value, &mut done));
                continue;
            }
            "" => {
                let own_ends = if is_pair { "&" } else { "])" };
                value.find(|end: char| {
                    end.is_whitespace() || ",;}\"'\\<>".contains(end) || own_ends.contains(end)
                })
            }
            _ => value.match_indices(quote).map(|(end, _)| end).find(|end| !value[..*end].ends_with('\\')),
        };
        let (start, value) = (text.len() - value.len(), &value[..length.unwrap_or(value.trim_end().len())]);
        done = start + value.len();
        // Python and Ruby print a null as one of these.
        let is_absent = value.is_empty() || (quote.is_empty() && !is_pair && matches!(value, "None" | "nil"));
        found.extend((!is_absent && (is_key || is_secret_field(name, value))).then_some(start..done));
    }
    found
}

/// YAML's lines below a name that is indented by `depth`. `at` is the end of the name's line, and is moved to theirs.
fn block(text: &str, depth: usize, at: &mut usize) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (number, line) in text[*at..].split_inclusive('\n').enumerate() {
        let value = line.trim_start_matches([' ', '-']);
        if number > 0 && line.len() - value.len() <= depth {
            break;
        }
        let value = value.split_once(": ").map_or(value, |(_, value)| value);
        let start = *at + line.len() - value.len();
        found.push(start..start + value.trim_end().len());
        *at += line.len();
    }
    found
}

/// The strings in a list or an object, but for its keys. `at` is where it begins, and is moved to its end.
fn members(text: &str, at: &mut usize) -> Vec<Range<usize>> {
    let (mut found, mut depth, mut opened) = (Vec::new(), 0_usize, None);
    let backslashes = |before: &str| before.len() - before.trim_end_matches('\\').len();
    let first = text.find(['"', '\'', ']', '}']).unwrap_or(0);
    let (quote, escapes) =
        (if text[first..].starts_with('\'') { '\'' } else { '"' }, backslashes(&text[..first]));
    let (start, mut end) = (*at, text.len());
    for (place, sign) in text.match_indices([quote, '[', ']', '{', '}']) {
        match (sign, opened) {
            ("\"" | "'", _) if backslashes(&text[..place]) != escapes => {}
            ("\"" | "'", None) => opened = Some(place + 1),
            ("\"" | "'", Some(first)) => {
                let is_key = text[place + 1..].trim_start().starts_with(':');
                found.extend((!is_key).then_some(start + first..start + place - escapes));
                opened = None;
            }
            (_, Some(_)) => {}
            ("[" | "{", None) => depth += 1,
            _ if depth > 1 => depth -= 1,
            _ => {
                end = place;
                break;
            }
        }
    }
    *at = start + end;
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_credential_is_found_wherever_a_name_announces_it() {
        for (text, expected) in [
            ("https://a.test/?x=1&access_token=t1&y=2&sig=t2&key=t3", vec!["t1", "t2", "t3"]),
            ("postgres://ann:p@ss@db.test/a?max_tokens=5", vec!["p@ss"]),
            (r#"{\"password\": \"a\\\"b\",\"n\":1,\"client_secret\":77}"#, vec![r#"a\\\"b"#, "77"]),
            (r#"{\"secrets\": {\"db\": [\"a\", \"b]\"]}, \"n\": \"c\"}"#, vec!["a", "b]"]),
            (r#"{"password":"ü token=x"} é="#, vec!["ü token=x"]),
            ("user: ann\n  password: a b\npwd = 'c'", vec!["a b", "c"]),
            (r#"login(password: "a") {"api_key" : "b"}"#, vec!["a", "b"]),
            (
                "{'api_keys': ['a'], 'n': 'x'} f(credentials: {k: \"b\"}) \"api_key\"=>\"c\"\n[password] => d",
                vec!["a", "b", "c", "d"],
            ),
            (
                "private_key: |\n  a\nsecrets:\n  db: b\ntokens:\n- c\nn: 1\n{\"password\":\n \"d\"}",
                vec!["a", "b", "c", "d"],
            ),
            ("- password: a\nsent Bearer abc1234567890, as the Bearer of news", vec!["a", "abc1234567890"]),
            ("<a><![CDATA[<Password>a</Password>]]>&lt;Secret&gt;b&lt;/Secret&gt;</a>", vec!["a", "b"]),
            (
                "<member><name>password</name><value><string>a</string></value></member><value>1</value>",
                vec!["a"],
            ),
            ("next=https%3A%2F%2Fa.test%2F%3Faccess_token%3Dt1%26b%3D2", vec!["t1"]),
            ("https://hooks.a.test/services/T01/xYzAbCdEfGhIjKlMnOpQrStU", vec!["xYzAbCdEfGhIjKlMnOpQrStU"]),
            ("--=\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\na\r\n--=", vec!["a"]),
            (r#"{"password":hunter2,"pwd": -5} {'token': None, "secret":null}"#, vec!["hunter2", "-5"]),
            ("{'password': 'None', 'secret': nil} ?pwd=nil", vec!["None", "nil"]),
            ("Invalid token: expired, auth_code=7, token=", vec![]),
            ("<a href='/?token=t1'>x</a><b>/?token=t2</b><c>kept</c>", vec!["t1", "t2"]),
            (
                "<s:Password Type='text'>\n a\n</s:Password><Credentials><u>b</u><![CDATA[<c>]]></Credentials><n>1</n>",
                vec!["a", "b", "<c>"],
            ),
            (
                r#"<p name="password">a</p><p value='b' key='ApiKey'/><p name="colour">red</p>"#,
                vec!["a", "b"],
            ),
            ("Send Bearer <token> with <b>each</b> call. <Password/><n>1</n><password>cut", vec!["cut"]),
        ] {
            assert_eq!(
                Vec::from_iter(
                    crate::text::escapes::merged(super::secrets(text)).into_iter().map(|value| &text[value])
                ),
                expected,
                "{text}"
            );
        }
    }
}
