use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=b";
const PARTS: &[u8] = b"--b\r\nContent-Disposition: form-data; name=\"who\"\r\nContent-Type: text/plain; charset=latin1\r\n\r\nZo\xeb\r\n\
    --b\r\nContent-Disposition: form-data; name=\"scan\"; filename=\"a.png\"\r\n\r\n\x00\x01\r\n\
    --b\r\ncontent-disposition: form-data; name=password\r\n\r\nhush\r\n--b--\r\n";

fn decoded(kind: &str, body: &[u8]) -> Decoded {
    Decoded::of(&HeaderMap::from_iter([(CONTENT_TYPE, kind.parse().unwrap())]), &body.to_vec().into())
}

fn edited(kind: &str, body: &[u8], from: &str, to: &str) -> Result<Vec<u8>, String> {
    let decoded = decoded(kind, body);
    let text = decoded.editable_text().unwrap();
    assert!(text.contains(from), "{text}");
    decoded.edited(&text.replacen(from, to, 1)).map(|(body, _)| body.into())
}

fn gzipped(plain: &[u8]) -> Decoded {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    regzipped(encoder.finish().unwrap().into())
}

fn regzipped(body: Bytes) -> Decoded {
    Decoded::of(&HeaderMap::from_iter([(CONTENT_ENCODING, "gzip".parse().unwrap())]), &body)
}

#[test]
fn each_kind_of_body_reads_as_people_wrote_it() {
    for (kind, body, view) in [
        (
            JSON,
            &br#"{"z":[1.10,{}],"n":"M\u00fcller \"\/"}"#[..],
            "{\n  \"z\": [\n    1.10,\n    {}\n  ],\n  \"n\": \"Müller \\\"/\"\n}",
        ),
        (JSON, b"\xef\xbb\xbf[1]", "[\n  1\n]"),
        (
            JSON,
            br#"{"max_tokens": 5, "pin": {"password": 1234}, "access_token": "cut sho"#,
            r#"{"max_tokens": 5, "pin": {"password": "[redacted]"}, "access_token": "[redacted]"#,
        ),
        (
            FORM,
            b"to=anna%40example.com&note=a+b%0Ac+100%25&client_secret=x",
            "to=anna@example.com\nnote=a b%0Ac 100%\nclient_secret=[redacted]",
        ),
        ("text/xml; charset=windows-1251", b"<a>\xc8\xe2\xe0\xed</a>\r\n", "<a>Иван</a>\n"),
        ("text/plain", b"\xff\xfeh\0i\0", "hi"),
        (MULTIPART, PARTS, "who=Zoë\nscan=[file a.png, 2 bytes]\npassword=[redacted]"),
    ] {
        assert_eq!(decoded(kind, body).text(usize::MAX), view);
    }
    assert_eq!(decoded("image/png", b"\x89PNG\r\n\x1a\n").limit, Some(ViewLimit::Binary));
}

#[test]
fn only_what_was_edited_changes() {
    let name = memchr::memmem::find(PARTS, b"Zo\xeb").unwrap();
    let changed_part = [&PARTS[..name], b"Ren\xe9e", &PARTS[name + 3..]].concat();
    for (kind, body, from, to, sent) in [
        (
            JSON,
            &br#"{"a": "\u00e9", "b": "x", "secret": "\u0041", "c": 1.0}"#[..],
            "\"x\"",
            "\"ü\"",
            r#"{"a": "\u00e9", "b": "ü", "secret": "\u0041", "c": 1.0}"#.as_bytes(),
        ),
        (JSON, b"\xef\xbb\xbf{\"a\":1}\n", "1", "2", b"\xef\xbb\xbf{\"a\":2}\n"),
        (JSON, b"{\r\n\t\"a\": 1\r\n}", "1", "1,\n\t\"b\": 2", b"{\r\n\t\"a\": 1,\r\n\t\"b\": 2\r\n}"),
        (
            JSON,
            br#"[{"password":"a"},{"password":"b"}]"#,
            "{\n    \"password\": \"[redacted]\"\n  },",
            "",
            br#"[{"password":"b"}]"#,
        ),
        (FORM, b"a=%7e%20&b=1&token=t", "b=1", "b=x&y +\nnew=%0A", b"a=%7e%20&b=x%26y+%2B&new=%0A&token=t"),
        ("text/plain; charset=latin1", b"\xe9\r\nb\nc", "c", "ü", b"\xe9\r\nb\n\xfc"),
        (MULTIPART, PARTS, "Zoë", "Renée", &changed_part),
        (
            MULTIPART,
            b"--b\r\nA: 1\r\n\r\nx\r\n--b\r\nA: 2\r\n\r\ny\r\n--b--",
            "y",
            "z",
            b"--b\r\nA: 1\r\n\r\nx\r\n--b\r\nA: 2\r\n\r\nz\r\n--b--",
        ),
        (FORM, b"<a b=\"1\">7</a>", "7", "8", b"<a b=\"1\">8</a>"),
        (JSON, b"[1]\n[2]\n", "[2]", "[2]\n[3]", b"[1]\n[2]\n[3]\n"),
        (JSON, br#"{"a":"[redacted] 1"}"#, "1", "2", br#"{"a":"[redacted] 2"}"#),
        (
            "text/xml",
            b"<?xml encoding='latin1'?>\xfc",
            "latin1",
            "UTF-8",
            "<?xml encoding='UTF-8'?>ü".as_bytes(),
        ),
    ] {
        assert_eq!(
            edited(kind, body, from, to).unwrap().escape_ascii().to_string(),
            sent.escape_ascii().to_string()
        );
    }
}

#[test]
fn an_edit_that_cannot_be_sent_as_it_reads_is_refused() {
    for (kind, body, from, to, problem) in [
        (JSON, &br#"{"password":"a"}"#[..], "password", "note", "in its own field"),
        (JSON, br#"{"password":"a"}"#, "[redacted]", "[redacted]2", "in its own field"),
        (FORM, b"token=a", "token", "note", "in its own field"),
        (JSON, b"[1]", "1", "1,", "not valid JSON"),
        ("text/plain; charset=latin1", b"a", "a", "И", "lacks a character"),
        (MULTIPART, b"--b\r\nA: 1\r\n\r\nx\r\n--b\r\nA: 2\r\n\r\ny\r\n--b--", "=x\n=y", "=z", "unclear"),
        (MULTIPART, PARTS, "a.png", "b.png", "kept or removed"),
    ] {
        let refusal = edited(kind, body, from, to).unwrap_err();
        assert!(refusal.contains(problem), "{refusal}");
    }
}

#[test]
fn a_compressed_body_is_edited_inside_and_expanded_only_so_far() {
    let (body, is_compressed) = gzipped(b"[1]").edited("[2]").unwrap();
    assert_eq!((&regzipped(body).source[..], is_compressed), (&b"[2]"[..], true));

    let bomb = gzipped(&vec![b'a'; 2 * LARGEST_EXPANDED]);
    assert_eq!((bomb.limit, bomb.editable_text()), (Some(ViewLimit::ExpandsTooFar), None));
    assert!(bomb.source.len() <= LARGEST_EXPANDED + 1);
    assert_eq!(regzipped("not gzip".into()).limit, Some(ViewLimit::Undecodable));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(2000) })]

    #[test]
    fn a_view_that_is_sent_back_as_it_is_gives_the_same_bytes(
        kind in prop::sample::select(&["text/plain", FORM, MULTIPART][..]),
        parts in prop::collection::vec(prop::sample::select(&[
            "{", "}", "[", "]", ":", ",", "\"", "\\", "\\u00e9", "é", "1", " ", "\r\n", "\n", "\"token\"", "token=", "&", "%", "%0A",
            "[redacted]", "--b\r\n", "--b--", "Content-Disposition: form-data; name=token\r\n\r\n",
            "<token>", "</token>", "<![CDATA[", "]]>", "<", ">", "&lt;", "'", "=>", "=", "token: ", "token", "|", "- ", "%3D", "%C3", "\\n",
            "hüsh", "://a:", "@",
        ][..]), 0..16),
        other in "\\PC{0,8}",
    ) {
        let (body, view) = (parts.concat(), decoded(kind, parts.concat().as_bytes()));
        let view = view.hiding(SecretSet::new(["hüsh".into()].into()).into());
        let text = view.editable_text().unwrap();
        prop_assert_eq!(view.edited(&text).map(|(sent, _)| sent), Ok(Bytes::from(body)));
        let _ = view.edited(&(other + &text));
    }
}

#[test]
fn a_number_that_repeats_a_hidden_value_is_hidden_with_its_sign() {
    let known = SecretSet::new([b"987654".to_vec()].into());
    let view = decoded(JSON, b"[987654,-987654,-5]").hiding(known.into()).text(usize::MAX);

    assert_eq!(view.split_whitespace().collect::<String>(), r#"["[redacted]","[redacted2]",-5]"#);
}
