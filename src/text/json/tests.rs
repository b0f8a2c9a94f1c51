use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

const PATHS: &str = r#"$ | $.a | $['a','b'] | $["\u0061"].b | $.* | $[*].a | $..a | $..* | $..['a',0] | $.a..b | $[0] | $[-1]
    | $..[1:] | $..[:-1] | $..[::2] | $..[::-1] | $..[5:0:-2] | $..[-9:9:0] | $..[-9::-1] | $[?@.a] | $[?!@.a] | $[?$.a == true]
    | $..[?@ == 1.0] | $..[?@ != 'a'] | $..[?@ < 2] | $..[?@ >= "a"] | $..[?@.a == @.b] | $..[?@.a > $.b] | $..[?@ == null]
    | $..[?@.a && !(@.b || @[0] == 1)] | $..[?length(@) == 2] | $..[?count(@.*) > 1] | $..[?value(@..a) == 1]
    | $..[?match(@, 'a.')] | $..[?!search(@, "\"")] | $[?@[?@.a]] | $ .a [ 'b' ] | $['é\'']"#;

fn documents() -> impl Strategy<Value = Value> {
    let names = || prop::sample::select(vec!["a", "b", "a\"", "é'", "]\\", "{,:"]);
    let leaves = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-1..3).prop_map(Value::from),
        names().prop_map(Value::from),
    ];
    leaves.prop_recursive(4, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::vec((names(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn a_path_finds_what_a_library_finds_in_a_tree(document in documents(), is_spaced: bool) {
        let text = if is_spaced { format!("{document:#}") } else { document.to_string() };
        for path in PATHS.split(" | ").map(str::trim) {
            let theirs = serde_json_path::JsonPath::parse(path).unwrap();
            let mut expected: Vec<_> = theirs.query(&document).iter().map(ToString::to_string).collect();
            let mut found = Vec::new();
            JsonPath::parse(path).unwrap().any(Json::parse(text.as_bytes()).unwrap(), |value| {
                found.push(value.raw().parse::<Value>().unwrap().to_string());
                false
            });
            expected.sort();
            found.sort();
            prop_assert_eq!(found, expected, "{} in {}", path, text);
        }
    }
}

#[test]
fn what_is_no_path_is_refused() {
    let faults = r"a | $. | $.a-b | $.1 | $[ | $['a | $['\u | $[?@.* == 1] | $[?1] | $[?!@.a == 1] | $[?match(@, '(')] | $[1e99]";
    for path in faults.split(" | ") {
        assert!(JsonPath::parse(path).is_err(), "{path}");
    }
    assert_eq!(JsonPath::parse("$.a[0").unwrap_err(), "expected ] at character 6");
}

#[test]
fn depth_has_a_limit_of_its_own() {
    let nested = |depth| format!("{}\"[[\"{}", "[".repeat(depth), "]".repeat(depth));
    assert!(Json::parse(nested(DEEPEST).as_bytes()).is_ok());
    assert_eq!(Json::parse(nested(DEEPEST + 1).as_bytes()).unwrap_err(), Unreadable::TooDeep);
    assert_eq!(Json::parse(nested(1_000_000).as_bytes()).unwrap_err(), Unreadable::TooDeep);
    assert_eq!(Json::parse(b"[[").unwrap_err(), Unreadable::NotJson);
}

#[test]
fn values_that_no_tree_can_hold_spoil_no_others() {
    let json = Json::parse(br#"{"cut": "\ud83d", "n": 1e999, "a": 1, "a": [ ]}"#).unwrap();
    assert_eq!(json.member("a").unwrap().text(), "[]");
}
