use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::revision::parse::yaml_scalar;

fn layers(name: &str, texts: &[&str]) -> Vec<Layer> {
    let layer =
        |(folder, text): (&str, &&str)| Layer { path: format!("{folder}/{name}"), bytes: text.to_string().into() };
    ["base", "prod", "eu"].into_iter().zip(texts).map(layer).collect()
}

fn merged(name: &str, texts: &[&str]) -> Result<String, String> {
    let (bytes, _) = file(name, &layers(name, texts)).map_err(|error| error.message)?;
    Ok(String::from_utf8(bytes.into()).unwrap())
}

#[test]
fn the_printers_give_the_bytes_that_they_always_have() {
    let read = |layer: &str, name: &str| {
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/merge").join(layer).join(name))
            .unwrap()
    };
    for name in ["app.yaml", "app.json", "app.toml", "app.env", "app.properties"] {
        let texts = [read("base", name), read("overlay", name)];
        assert_eq!(merged(name, &[&texts[0], &texts[1]]).unwrap(), read("merged", name));
        let windows = texts.map(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!(merged(name, &[&windows[0], &windows[1]]).unwrap(), read("merged", name));
    }
}

#[test]
fn json_and_yaml_agree_with_the_examples_of_rfc_7386() {
    for [target, patch, result] in [
        [r#"{"a":"b"}"#, r#"{"a":"c"}"#, r#"{"a":"c"}"#],
        [r#"{"a":"b"}"#, r#"{"b":"c"}"#, r#"{"a":"b","b":"c"}"#],
        [r#"{"a":"b"}"#, r#"{"a":null}"#, "{}"],
        [r#"{"a":"b","b":"c"}"#, r#"{"a":null}"#, r#"{"b":"c"}"#],
        [r#"{"a":["b"]}"#, r#"{"a":"c"}"#, r#"{"a":"c"}"#],
        [r#"{"a":"c"}"#, r#"{"a":["b"]}"#, r#"{"a":["b"]}"#],
        [r#"{"a":{"b":"c"}}"#, r#"{"a":{"b":"d","c":null}}"#, r#"{"a":{"b":"d"}}"#],
        [r#"{"a":[{"b":"c"}]}"#, r#"{"a":[1]}"#, r#"{"a":[1]}"#],
        [r#"["a","b"]"#, r#"["c","d"]"#, r#"["c","d"]"#],
        [r#"{"a":"b"}"#, r#"["c"]"#, r#"["c"]"#],
        [r#"{"a":"foo"}"#, "null", "null"],
        [r#"{"a":"foo"}"#, r#""bar""#, r#""bar""#],
        [r#"{"e":null}"#, r#"{"a":1}"#, r#"{"e":null,"a":1}"#],
        ["[1,2]", r#"{"a":"b","c":null}"#, r#"{"a":"b"}"#],
        ["{}", r#"{"a":{"bb":{"ccc":null}}}"#, r#"{"a":{"bb":{}}}"#],
    ] {
        for name in ["a.json", "a.yaml"] {
            let text = merged(name, &[target, patch]).unwrap();
            assert_eq!(
                serde_yaml::from_str::<Value>(&text).unwrap(),
                serde_json::from_str::<Value>(result).unwrap(),
                "{text}"
            );
        }
    }
}

#[test]
fn layers_as_people_write_them_merge_as_they_mean() {
    let long = "k".repeat(1100);
    for (name, texts, result) in [
        ("a.yaml", &["a: 1", "# a: 2\n", ""][..], "a: 1\n"),
        ("a.yaml", &["", "a: ~\nb: 1", "b: 2"], "a: ~\nb: 2\n"),
        ("a.yaml", &["---\n# head\n---\na: 1", "a: 2\n---\n"], "a: 2\n"),
        ("a.yaml", &["a: 1\n---\nb: 1", "---\n---\nb: 2"], "a: 1\n---\nb: 2\n"),
        (
            "a.yaml",
            &["a: !X {b: 1}\nc: !X {d: 1}", "a: {e: 2}\nc: !Y {e: 2}"],
            "a: !X\n  b: 1\n  e: 2\nc: !Y\n  e: 2\n",
        ),
        ("a.yaml", &["a: 1\nb: 1", "a: !reset\nb: 'null'"], "a: !reset\nb: 'null'\n"),
        ("a.yaml", &["a: 1\n---\n---\nb: 1", "a: 2\n---\nc: 2\n---\n"], "a: 2\n---\nc: 2\n---\nb: 1\n"),
        ("a.yaml", &["a: |\n  token", "b: 1"], "a: |-\n  token\nb: 1\n"),
        ("a.yaml", &["404: a", "'404': b"], "404: b\n"),
        ("a.yaml", &["%TAG !e! tag:e,1:\n---\na: !e!x 1", "b: !!str 1"], "a: !<tag:e,1:x> 1\nb: !!str 1\n"),
        ("a.yaml", &[&format!("? {long}\n: [1]"), ""], &format!("? {long}\n:\n  - 1\n")),
        ("a.json", &[r#"{"a": 1, "a": 2}"#, r#"{"a": 3, "a": 4}"#, ""], "{\n  \"a\": 4\n}\n"),
        (".env.production", &["A=1\nB=1\nA=2", "A=3\nC=1\nC=2"], "B=1\nA=3\nC=2\n"),
        ("a.properties", &["a=1\\\n\nb=\\\\\nc=1\\", "d=2"], "a=1\nb=\\\\\nc=1\nd=2\n"),
    ] {
        assert_eq!(merged(name, texts).unwrap(), result);
    }
}

#[test]
fn what_cannot_be_merged_is_named_by_its_layer() {
    let sops = "a: 1\nsops:\n  lastmodified: x\n  mac: ENC[AES256_GCM,data:";
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let bomb = "a0: &a0 x\n".to_owned() + &(1..30).map(level).collect::<String>();
    for (name, base, overlay, words) in [
        ("a.yaml", "a: 1\n---\nb: 1", "a: 2", "\"prod/a.yaml\" over \"base/a.yaml\": they have 1 and 2 documents"),
        ("a.yaml", "a: 1", "a: 1\na: 2", "prod/a.yaml:2: not valid YAML"),
        ("a.yaml", "a: {b: 1}", "c: 1\na:\n  # b: 2", "prod/a.yaml:2: this key has nothing after it"),
        ("a.yaml", "port: 80", "port:8080", "prod/a.yaml:1: this is one text"),
        ("a.yaml", "a: 1", "b:\n\u{a0}\u{a0}a: 2", "prod/a.yaml:2: a colon or an indent has a no-break space"),
        ("a.yaml", "a: 1", &bomb, "100000 values"),
        ("a.yaml", sops, "a: 2", "\"base/a.yaml\": it is encrypted; add \"!a.yaml\" to merge"),
        ("a.yaml.age", "", "", "it is encrypted"),
        ("a.json", "{\n'a': 1}", "{}", "base/a.json:2: not valid JSON"),
        ("a.toml", "a = 1", "\na", "prod/a.toml:2: not valid TOML"),
        ("a.env", "A=1", "\nB", "prod/a.env:2: this is no NAME=value"),
        ("a.properties", "a=1\n#---\na=2", "", "base/a.properties:2: it has several documents"),
        ("a.conf", "", "", "its extension is none of"),
    ] {
        let message = merged(name, &[base, overlay]).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn each_line_is_traced_to_its_layer() {
    let mut origins = Origins::default();
    let texts = ["db:\n  note: |\n    a\n  host: x\n  pool: 5", "\n\ndb: {pool: 50}", "added: 1"];
    origins.insert("a.yaml".into(), file("a.yaml", &layers("a.yaml", &texts)).unwrap().1);
    let notes = [Some(4), Some(5), Some(6), None].map(|line| origins.note("a.yaml", line));
    let all = " (from base/a.yaml and prod/a.yaml and eu/a.yaml)";
    assert_eq!(notes, [" (from base/a.yaml:4)", " (from prod/a.yaml:3)", " (from eu/a.yaml:1)", all]);
}

const TEXT: &str = r#"(yes|0640|1\.10|~|null|---|- |: | #|é|\u{2028}|[ \t\n"'\\a\[{&*!|>%?,-]){0,4}"#;

fn document(has_nulls: bool) -> impl Strategy<Value = Value> {
    let null = if has_nulls { Value::Null } else { json!(0.5) };
    let leaf = prop_oneof![
        Just(null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        TEXT.prop_map(Value::from)
    ];
    let map = |inner: BoxedStrategy<Value>| {
        prop::collection::btree_map(prop_oneof![4 => "[abc]", 1 => TEXT], inner, 0..4).prop_map(Value::from_iter)
    };
    let nested = leaf.prop_recursive(3, 24, 4, move |inner| {
        prop_oneof![1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), 3 => map(inner)]
    });
    map(nested.boxed())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..Default::default() })]

    /// Other crates write the layers, read the result and apply the patch.
    #[test]
    fn only_what_an_overlay_names_changes(base in document(true), overlay in document(true)) {
        let mut expected = base.clone();
        json_patch::merge(&mut expected, &overlay);
        let json = merged("a.json", &[&base.to_string(), &overlay.to_string()]).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Value>(&json).unwrap(), &expected);
        // libyaml breaks lines at U+2028, as YAML 1.1 does.
        let write = |value: &Value| Some(serde_yaml::to_string(value).unwrap()).filter(|it| !it.contains('\u{2028}'));
        let [base, overlay] = [base, overlay].map(|it| write(&it).unwrap_or(it.to_string().replace('\u{2028}', r"\u2028")));
        let yaml = merged("a.yaml", &[&base, &overlay]).unwrap();
        prop_assert_eq!(serde_yaml::from_str::<Value>(&yaml).unwrap(), expected, "{}", yaml);
    }

    #[test]
    fn only_what_a_toml_overlay_names_changes(mut base in document(false), overlay in document(false)) {
        let text = merged("a.toml", &[&::toml::to_string(&base).unwrap(), &::toml::to_string(&overlay).unwrap()]).unwrap();
        json_patch::merge(&mut base, &overlay);
        prop_assert_eq!(::toml::from_str::<Value>(&text).unwrap(), base, "{}", text);
    }

    #[test]
    fn a_value_keeps_its_spelling(value in r#"(![a-z]{1,3} )?([-+]?[0-9][0-9_.:exo]{0,5}[0-9]|yes|No|~|'[a-z ]{0,3}'|"\\x4[0-9]")"#) {
        prop_assert_eq!(merged("a.yaml", &[&format!("{{a: {value} , b: 1}}"), "b: 2"]).unwrap(), format!("a: {value}\nb: 2\n"));
    }

    #[test]
    fn only_the_names_of_an_overlay_change(
        base in prop::collection::btree_map("[A-D]", TEXT, 0..4),
        overlay in prop::collection::btree_map("[A-D]", TEXT, 0..4),
    ) {
        let [first, second] = [&base, &overlay].map(|it| it.iter().map(|(name, value)| dotenv::line(name, value)).collect::<String>());
        let text = merged("a.env", &[&first, &second]).unwrap();
        prop_assert_eq!(crate::revision::variables::read("a.env", text.as_bytes()).unwrap(), base.into_iter().chain(overlay).collect());
    }

    #[test]
    fn a_written_string_reads_back(text in TEXT) {
        for written in [Some(yaml_scalar::string(&text)), yaml_scalar::literal(&text, 2)].into_iter().flatten() {
            prop_assert_eq!(serde_yaml::from_str::<Value>(&format!("a: {written}\n")).unwrap(), json!({"a": text}));
        }
    }

    #[test]
    fn any_text_merges_into_one_that_merges_again_or_is_named(
        texts in [r#"(a|&a |\*a|<<|!t |---|: |- |\? |\n|  |é|\\u|[\[\]{}",=|#1.'\\]){0,12}"#; 2],
    ) {
        for name in ["a.yaml", "a.json", "a.toml", "a.env", "a.properties"] {
            match merged(name, &[&texts[0], &texts[1]]) {
                Ok(text) => prop_assert_eq!(merged(name, &[&text, ""]), Ok(text), "{}", name),
                Err(message) => prop_assert!(message.starts_with("cannot merge ")),
            }
        }
    }
}
