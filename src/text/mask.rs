//! Tells a path's fixed words from its ids and secrets.

use super::escapes::SHORTEST_SECRET;

const KEY_PREFIXES: [&str; 8] = ["sk", "pk", "rk", "tok", "ghp", "xoxb", "xoxp", "secret"];
/// About 120 bits in Base62.
const SHORTEST_TOKEN: usize = 20;
const LONGEST_WORD: usize = 16;
const LONGEST_NAME: usize = 40;
const MOST_SEGMENTS: usize = 16;

/// The path with every segment that may be an id or a secret replaced by `*`.
pub fn masked(path: &str) -> String {
    segments(path).collect::<Vec<_>>().join("/")
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    let mut follows_label = false;
    path.split('/').take(MOST_SEGMENTS).map(move |segment| {
        let hidden = follows_label || !(is_version(segment) || is_name(segment));
        follows_label = !hidden && announces_secret(segment);
        if hidden { "*" } else { segment }
    })
}

/// Each segment, and whether it looks like a secret. Unlike [`masked`] this lets ids be, since people look for them.
pub fn secret_segments(path: &str) -> impl Iterator<Item = (&str, bool)> {
    let mut before = "";
    path.split('/').map(move |segment| {
        // An id follows the name of its collection, so what stands in that name's place is a key.
        let replaces_name = is_version(before)
            && segment.len() >= SHORTEST_TOKEN
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && segment.bytes().filter(u8::is_ascii_digit).count() > 2;
        let is_labelled = announces_secret(before) && segment.len() >= SHORTEST_SECRET && !is_name(segment);
        let is_secret = replaces_name || is_labelled || is_token(segment);
        before = segment;
        (segment, is_secret)
    })
}

/// Long, and random in its case, as Slack's, Discord's and Telegram's are. `pi_3Nq8…` is an id, by its prefix.
fn is_token(segment: &str) -> bool {
    let prefix = segment.split_once(['_', '-']).map(|(prefix, _)| prefix).filter(|prefix| prefix.len() <= 6);
    let count = |is_kind: fn(&u8) -> bool| segment.bytes().filter(is_kind).count();
    let is_mixed = count(u8::is_ascii_uppercase).min(count(u8::is_ascii_lowercase)) * 5 >= segment.len();
    segment.len() >= SHORTEST_TOKEN
        && match prefix {
            Some(prefix) if KEY_PREFIXES.contains(&prefix) => true,
            Some(prefix) if segment.contains('_') && prefix.bytes().all(|byte| byte.is_ascii_lowercase()) => {
                false
            }
            _ => is_mixed,
        }
}

fn announces_secret(segment: &str) -> bool {
    const LABELS: [&str; 6] = ["key", "apikey", "token", "secret", "password", "signature"];
    let last_word = segment.rsplit(['-', '_']).next().unwrap_or(segment);
    let singular = last_word.strip_suffix('s').unwrap_or(last_word);
    LABELS.iter().any(|label| singular.eq_ignore_ascii_case(label))
}

/// `v1`, `v1.0`, `v2beta`.
fn is_version(segment: &str) -> bool {
    let Some(rest) = segment.strip_prefix('v') else { return false };
    let (number, stage) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
    (1..=4).contains(&number.len()) && matches!(stage, "" | "alpha" | "beta" | "beta1")
}

/// Words joined by `-`, `_` or `.`, such as `payment_intents` or `chat.postMessage`, that do not look
/// like a credential. Anything else is hidden: a wrongly masked word costs less than a printed key.
fn is_name(segment: &str) -> bool {
    let is_word = |word: &str| {
        word.len() <= LONGEST_WORD
            && word.bytes().all(|byte| byte.is_ascii_alphabetic())
            && word.bytes().filter(u8::is_ascii_uppercase).count() <= 2
            && !KEY_PREFIXES.contains(&word)
    };
    segment.len() <= LONGEST_NAME && segment.split(['-', '_', '.']).all(is_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_told_from_an_id() {
        let is_secret = |path| secret_segments(path).any(|(_, is_secret)| is_secret);
        let secrets = "/services/T01/B02/xYzAbCdEfGhIjKlMnOpQrStU /bot12345:AAEhBOweik6ad9r_QXMENQjcrGbqCr4K-4s/sendMessage \
                       /hooks/sk_live_0123456789abcdef /token/0123456789 /v6/0123456789abcdef01234567/latest";
        let ids = "/orders/4711 /payment_intents/pi_3Nq8XyZaBcDeFgHi1JkLmNoP /keys/17 /tokens/refresh \
                   /a/123e4567-e89b-12d3-a456-426614174000 /createCustomerPaymentProfile /v1/users/0123456789abcdef01234567";
        secrets.split(' ').for_each(|path| assert!(is_secret(path), "{path}"));
        ids.split(' ').for_each(|path| assert!(!is_secret(path), "{path}"));
    }

    #[test]
    fn ids_and_secrets_are_masked_and_words_stay() {
        for (path, expected) in [
            ("/v1/payment_intents/pi_3Nq8/confirm", "/v1/payment_intents/*/confirm"),
            ("/api/chat.postMessage", "/api/chat.postMessage"),
            ("/v1.0/users/ada@example.com/", "/v1.0/users/*/"),
            ("/bot12345:AAE-secret/sendMessage", "/*/sendMessage"),
            ("/services/TAAAA/BBBBB/xYzAbCdEfGhIjKlMnOpQrStU", "/services/*/*/*"),
            ("/hooks/abcdefghijklmnopqrstuvwx", "/hooks/*"),
            ("/hooks/sk_live_lowercase", "/hooks/*"),
            ("/api-key/hunter/list", "/api-key/*/list"),
            ("/a%0Ab", "/*"),
        ] {
            assert_eq!(masked(path), expected);
        }
    }
}
