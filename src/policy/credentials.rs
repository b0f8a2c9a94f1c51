//! The one definition of a header, parameter or cookie that looks like a credential. It serves fallbacks, stale
//! copies, tenants and redaction, for the names that `credentials` does not list.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

/// A name is judged by its first so many bytes.
const LONGEST_NAME: usize = 128;

/// These endings make a word a credential wherever it stands in a name.
const SECRETS: &str = "auth authorization authentication secret password passwd passphrase pwd credential credentials \
                       cookie jwt bearer assertion samlresponse";
/// These are too short to be told by an ending, and are certain only as a whole name.
const SHORT_SECRETS: &str = "pass pw otp";
/// A key with one of these before it is a credential. Any other may be the key of a record.
const KEY_OWNERS: &str =
    "api access app client consumer developer functions license master private service subscription";
const MAYBE_SECRETS: &str = "key token session sessionid sessid appid";
/// These count only as a whole name.
const SHORT_MAYBE_SECRETS: &str = "appid appcode ak";
const SIGNATURES: &str = "signature hmac";
const SHORT_SIGNATURES: &str = "sig";
/// Names that have one of those words, and are known to be no credential. Separators are left out.
const HARMLESS: &str = "idempotency ratelimit secwebsocket wwwauth monkey hockey turkey sortkey cachekey primarykey partitionkey \
                        pagetoken paginationtoken nexttoken skiptoken synctoken deltatoken continuationtoken";

/// These also have a meaning in business, so in a body they count only at the end of a name, or before a carrier.
const AMBIGUOUS: &str = "auth authorization authentication credential credentials cookie bearer assertion";
const CARRIERS: &str = "key value header string data hash json blob pass pin pw basic";
/// A name that ends in one of these tells of a credential, and does not hold it.
const DESCRIPTIONS: &str = "at in date time type kind scheme method mode name count length policy required enabled expires \
                            expiry changed updated status version amount currency";

/// Every credential's name has one of these among its letters. Few other names have, and so are ruled out at once.
static STEMS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let lists = [SECRETS, SHORT_SECRETS, MAYBE_SECRETS, SHORT_MAYBE_SECRETS, SIGNATURES, SHORT_SIGNATURES];
    AhoCorasick::new(lists.into_iter().flat_map(str::split_whitespace)).ok()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CredentialKind {
    /// It says who is calling, as `api_token` does.
    Token,
    /// It differs with each request, as `sig` does.
    Signature,
    /// It may as well be the id of a record, as `project_key` is.
    KeyOrId,
}

pub fn looks_like_credential(name: &str) -> bool {
    credential_kind(name).is_some()
}

pub fn credential_kind(name: &str) -> Option<CredentialKind> {
    let mut letters = [0; LONGEST_NAME];
    let joined = telling_letters(name, &mut letters)?;
    let has_word =
        |endings: &str| endings.split(' ').any(|ending| words(name).any(|word| ends_with(word, ending)));
    let last_word = words(name).last()?;
    let last_is =
        |choices: &str| choices.split(' ').any(|choice| last_word.eq_ignore_ascii_case(choice.as_bytes()));
    let is_one_of = |names: &str| names.split(' ').any(|name| joined == name);
    let is_owned_key = |before: &str| KEY_OWNERS.split(' ').any(|owner| before.ends_with(owner));
    let kind = if has_word(SIGNATURES)
        || last_is(SHORT_SIGNATURES)
        || joined == "sign"
        || joined.starts_with("oauth") && last_is("nonce timestamp")
    {
        CredentialKind::Signature
    } else if has_word(SECRETS)
        || is_one_of(SHORT_SECRETS)
        || joined.ends_with("token")
        || joined.strip_suffix("key").is_some_and(is_owned_key)
    {
        CredentialKind::Token
    } else {
        (has_word(MAYBE_SECRETS) || last_is(SHORT_SECRETS) || is_one_of(SHORT_MAYBE_SECRETS))
            .then_some(CredentialKind::KeyOrId)?
    };
    Some(kind).filter(|_| !HARMLESS.split(' ').any(|harmless| joined.contains(harmless)))
}

/// The name's letters in lower case, unless they rule it out.
fn telling_letters<'a>(name: &str, letters: &'a mut [u8; LONGEST_NAME]) -> Option<&'a str> {
    let mut kept = name.bytes().filter(u8::is_ascii_alphabetic);
    let length =
        letters.iter_mut().zip(&mut kept).map(|(place, letter)| *place = letter.to_ascii_lowercase()).count();
    let joined = str::from_utf8(letters.get(..length)?).ok()?;
    (kept.next().is_some() || STEMS.as_ref().is_none_or(|stems| stems.is_match(joined))).then_some(joined)
}

/// Whether a field of a body holds a credential. Most are business data, so this asks for more than a header's name
/// does. Without its value, it says whether the field may.
pub fn is_secret_field(name: &str, value: &str) -> bool {
    let holds_one = |name: &str| {
        let is_any = |endings: &str, word: &[u8]| endings.split(' ').any(|ending| ends_with(word, ending));
        let unambiguous = || Vec::from_iter(words(name).filter(|word| !is_any(AMBIGUOUS, word))).join(&b'_');
        credential_kind(name) == Some(CredentialKind::Token)
            && !describes(name)
            && (words(name).last().is_some_and(|last| is_any(AMBIGUOUS, last) || is_any(CARRIERS, last))
                || str::from_utf8(&unambiguous()).ok().and_then(credential_kind)
                    == Some(CredentialKind::Token))
    };
    // A number of tokens, such as `max_tokens`, is a count.
    let is_count =
        !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    let holds_many = |name: &str| {
        name.strip_suffix(['s', 'S'])
            .is_some_and(|one| holds_one(one) && !(is_count && ends_with(one.as_bytes(), "token")))
    };
    let is_flag =
        || ["true", "false", "yes", "no", "null"].iter().any(|flag| value.eq_ignore_ascii_case(flag));
    // A form names a member of an object as `auth[user]` or `auth.user`.
    telling_letters(name, &mut [0; LONGEST_NAME]).is_some()
        && !describes(name)
        && !is_flag()
        && name.split(['[', ']', '.']).any(|part| holds_one(part) || holds_many(part))
}

pub fn describes(name: &str) -> bool {
    words(name)
        .last()
        .is_some_and(|last| DESCRIPTIONS.split(' ').any(|word| last.eq_ignore_ascii_case(word.as_bytes())))
}

/// The runs of letters in a name, split again before each capital that follows a small letter.
fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    let runs = name.as_bytes().split(|byte| !byte.is_ascii_alphabetic());
    runs.flat_map(|run| run.chunk_by(|one, next| !(one.is_ascii_lowercase() && next.is_ascii_uppercase())))
}

fn ends_with(word: &[u8], ending: &str) -> bool {
    word.get(word.len().saturating_sub(ending.len())..)
        .is_some_and(|end| end.eq_ignore_ascii_case(ending.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::CredentialKind::{KeyOrId, Signature, Token};
    use super::*;

    #[test]
    fn a_field_is_secret_if_it_holds_a_credential_and_not_if_it_tells_of_one() {
        let secret = "password passwords apiKeys tokens access_tokens secrets[db] auth.user auth_token auth_header \
                      password_confirmation secret_id credentials_json user[password] AUTH";
        let plain = "auth_code authorization_amount cookie_consent password_changed_at secret_name token_type auth[type] \
                     keys address class";
        secret.split(' ').for_each(|name| assert!(is_secret_field(name, "text"), "{name}"));
        plain.split(' ').for_each(|name| assert!(!is_secret_field(name, "text"), "{name}"));
        assert_eq!(["max_tokens", "password"].map(|name| is_secret_field(name, "1234")), [false, true]);
    }

    #[test]
    fn a_name_is_judged_in_any_spelling() {
        for (names, kind) in [
            (
                "api_token access_key auth_token password X-Shopify-Access-Token apiKey PWD x-auth",
                Some(Token),
            ),
            ("Proxy-Authorization author_token Ocp-Apim-Subscription-Key clientSecret", Some(Token)),
            ("sig X-Amz-Signature oauth_nonce x-hub-hmac", Some(Signature)),
            ("pass password2 app_key x-accesstoken client_assertion secret_id", Some(Token)),
            ("project_key X-Session-Id issueKey token_address appid app_id ak db_pass", Some(KeyOrId)),
            (
                "monkey keyboard keys secretary authentic tokenizer max_tokens compass pass_rate sort_key",
                None,
            ),
            ("q page author author_id design assignee keywords pageToken $skiptoken Idempotency-Key", None),
        ] {
            names.split(' ').for_each(|name| assert_eq!(credential_kind(name), kind, "{name}"));
        }
    }
}
