use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::revision::parse::count;
use crate::revision::{File, text_files};

const SCHEMA: &str = r#"{"type": "object", "required": ["server"], "properties": {"server": {
    "additionalProperties": false,
    "properties": {"name": {"type": "string"}, "ports": {"items": {"type": "integer", "maximum": 65535}}}}}}"#;

fn one_file(path: &str, bytes: impl AsRef<[u8]>) -> Files {
    [(path.to_owned(), File { bytes: bytes.as_ref().to_vec().into(), executable: false })].into()
}

fn run(path: &str, bytes: impl AsRef<[u8]>, schema: Option<&str>, is_secret: bool) -> Result<(), String> {
    let validator =
        Validator { files: Some("*".into()), schema: schema.map(|_| "s.json".into()), ..Default::default() };
    let secrets = is_secret.then(|| path.to_owned()).into_iter().collect();
    files(
        &[validator],
        &one_file(path, bytes),
        &one_file("s.json", schema.unwrap_or_default()),
        &secrets,
        &Origins::default(),
    )
    .map_err(|error| {
        assert_eq!(error.reason, SourceReason::ValidationFailed);
        error.message
    })
}

#[test]
fn ordinary_files_pass() {
    for (path, text) in [
        ("a.yaml", "\u{feff}server:\r\n  ports: [80]\r\n"),
        ("a.YML", "# two\n---\nserver: {}\n---\nserver: {name: '80'}\n...\n---\n"),
        ("a.yaml", "base: &base {ports: [80], name: 1}\nserver:\n  <<: *base\n  name: web\n"),
        ("a.yaml", "server: !Server\n  name: !secret db_name\n  ports: !Ports [!!int '80']\n"),
        ("a.json", "\u{feff}{\r\n\t\"server\": {\"name\": \"\\ud83d\\ude00\"}\r\n}"),
        ("a.jsonc", "// it's \"web\"\n{\"server\": {/* all */ \"ports\": [80,],},}"),
        ("a.yaml", "é: [-, gzip, -c, -]\nb: {c: -}\nd: '-]'\nserver: {name: -}"),
        ("a.toml", "\u{feff}[server]\r\nname = 2031-03-04\r\nports = [8_080]\r\n"),
    ] {
        assert_eq!((run(path, text, None, false), run(path, text, Some(SCHEMA), false)), (Ok(()), Ok(())), "{text}");
    }
}

#[test]
fn yaml_values_follow_the_core_schema() {
    let text = "[~, yes, True, 0x1f, 0o17, -3, 1e3, 1.2.3, inf, '1', !!str 2, {1: a, <<: [{b: 1}, {b: 2}]}]";
    let expected = json!([null, "yes", true, 31, 15, -3, 1000.0, "1.2.3", "inf", "1", "2", {"1": "a", "b": 1}]);
    assert_eq!(read_yaml("a", text.as_bytes()), Ok(vec![expected]));
}

#[test]
fn only_yaml_may_be_utf16() {
    let bytes: Vec<u8> = "\u{feff}{\"server\": {}}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(run("a.yaml", &bytes, Some(SCHEMA), false), Ok(()));
    assert_eq!(run("a.json", &bytes, None, false).unwrap_err(), "a.json:1: not UTF-8 text; save it as UTF-8");
    assert!(run("a.yaml", &bytes[2..], None, false).is_err());
}

#[test]
fn a_syntax_error_names_the_file_and_line() {
    for (path, text, start) in [
        ("d/a.yaml", &b"a: 1\nb: 2\n  c: 3\n"[..], "d/a.yaml:3: not valid YAML"),
        ("a.yaml", b"a: 1\n---\nb: 1\nb: 2\n", "a.yaml:4: not valid YAML: the key \"b\" appears twice"),
        ("a.yaml", b"a: 1\nb: *nowhere\n", "a.yaml:2: not valid YAML"),
        ("a.yaml", b"a: 1\nb: caf\xe9\n", "a.yaml:2: not UTF-8"),
        ("a.json", b"{\n\"a\": 1,\n}", "a.json:3: not valid JSON"),
        ("a.jsonc", b"// a\n{'a': 1}", "a.jsonc:2: not valid JSON"),
        ("a.jsonc", b"// a", "a.jsonc:1: not valid JSON"),
        ("a.json", b"", "a.json:1: not valid JSON"),
        ("a.toml", b"a = 1\na = 2\n", "a.toml:2: not valid TOML"),
        ("a.conf", b"", "a.conf: its extension"),
    ] {
        let message = run(path, text, None, false).unwrap_err();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn a_cause_that_is_hard_to_see_is_spelt_out() {
    for (path, text, schema, cause) in [
        ("a.yaml", "a:\u{a0}1\nb: 2\n", None, "line 1 has a no-break space"),
        ("a.toml", "a =\u{a0}1\n", None, "line 1 has a no-break space"),
        ("a.json", "{\n\"a\": 1 // one\n}", None, "JSON has no comments"),
        ("a.json", "[NaN]", Some("{}"), "JSON has no NaN"),
        ("a.json", "\"80\"", Some(r#"{"const": 80}"#), "80 was expected, not \"80\""),
    ] {
        let message = run(path, text, schema, false).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_schema_error_names_the_file_line_and_field() {
    for (path, text, start) in [
        ("a.yaml", "server: {}\n---\nserver:\n  ports:\n    - 80\n    - 70000\n", "a.yaml:6: server.ports.1: 70000 is"),
        ("a.yaml", "server:\n  name: web\n  prots:\n    - 80\n", "a.yaml:3: server.prots: "),
        ("a.yaml", "x: &x {name: 1}\nserver: *x\n", "a.yaml:2: server.name: 1 is not"),
        ("a.yaml", "# emptied\n", "a.yaml: null is not"),
        ("a.json", "{\n\t\"server\": {\n\t\t\"name\": 1\n\t}\n}", "a.json:3: server.name: 1 is not"),
        ("a.toml", "[server]\nports = [\n  80,\n  'http',\n]\n", "a.toml:4: server.ports.1: \"http\" is not"),
        ("a.jsonc", "{ // a\n\"server\": {/*\n*/ \"name\": 1}}", "a.jsonc:3: server.name: 1 is not"),
        ("a.toml", "other = 1", "a.toml:1: \"server\" is a required"),
    ] {
        let message = run(path, text, Some(SCHEMA), false).unwrap_err();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn nothing_of_a_secret_file_is_quoted() {
    for (path, text) in [
        ("a.yaml", "server:\n  ports: [s3cret]"),
        ("a.yaml", "server:\n  s3cret: 1"),
        ("a.yaml", "s3cret: 1\ns3cret: 2"),
        ("a.toml", "[server]\nports = ['s3cret']"),
    ] {
        assert!(run(path, text, Some(SCHEMA), false).unwrap_err().contains("s3cret"));
        let message = run(path, text, Some(SCHEMA), true).unwrap_err();
        assert!(message.starts_with(&format!("{path}:2: ")) && !message.contains("s3cret"), "{message}");
    }
}

#[test]
fn aliases_are_expanded_only_for_a_schema_and_within_a_budget() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let many = "a0: &a0 x\n".to_owned() + &(1..30).map(level).collect::<String>();
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 17), "*a,".repeat(1000));
    let wrap = |n: usize| format!("a{n}: &a{n} {}*a{}{}\n", "[".repeat(100), n - 1, "]".repeat(100));
    let deep = "a0: &a0 x\n".to_owned() + &(1..30).map(wrap).collect::<String>();
    for (text, cause) in
        [(&*many, "100000 values"), (&long, "100000 values"), (&deep, "levels"), ("&a [*a]", "own anchor")]
    {
        assert_eq!(run("a.yaml", text, None, false), Ok(()));
        assert!(run("a.yaml", text, Some("{}"), false).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn deep_nesting_is_refused_without_overflowing_the_stack() {
    let brackets = "[".repeat(20_000) + &"]".repeat(20_000);
    for (path, text) in [
        ("a.yaml", brackets.clone()),
        ("a.yaml", "- ".repeat(20_000)),
        ("a.json", brackets.clone()),
        ("a.jsonc", brackets.clone()),
        ("a.toml", format!("a = {brackets}")),
        ("a.toml", "a.".repeat(20_000) + "a = 1"),
    ] {
        assert!(run(path, text, Some("{}"), false).is_err(), "{path}");
    }
}

#[test]
fn a_file_too_large_for_a_schema_still_has_its_syntax_checked() {
    let text = format!("[{}0]", "0,".repeat(200_000));
    assert_eq!(run("a.json", &text, None, false), Ok(()));
    assert!(run("a.json", &text, Some("{}"), false).unwrap_err().contains("too large to check"));
}

#[test]
fn only_marks_that_begin_a_value_count() {
    for (format, text, values) in [
        (Format::Json, r#"{"a,[": "\",{", "b\\": [1.5, ""]}"#, 4),
        (Format::Toml, "# it's a, b = [c.d\na = 1.5 # \"\nb = 07:32:00.5", 2),
        (Format::Toml, "[a.'b.c']\nd.e = [1.5,\n 2.5]\nf.g = 1", 8),
        (Format::Toml, "a = [{b.c = 1.5, d.e = {}}, 2.5]", 7),
        (Format::Toml, r##"a = ['\', "\",#", "", '', 1]"##, 6),
        (Format::Toml, "a = [\"\"\"\n\",\\\"\"\",\"\"\"\", ''',\n',''''', 1]", 4),
        (Format::Toml, "a = \"not closed\\\nb = [1, 2]", 4),
    ] {
        assert_eq!(count::values(text.as_bytes(), format, usize::MAX), values, "{text}");
    }
}

#[test]
fn long_strings_and_comments_are_not_many_values() {
    let marks = ",.[{=".repeat(60_000);
    assert_eq!(run("a.json", format!("[\"{marks}\"]"), Some("{}"), false), Ok(()));
    assert_eq!(run("a.toml", format!("# {marks}\na = '{marks}'"), None, false), Ok(()));
    assert_eq!(run("a.jsonc", format!("// {marks}\n[\"{marks}\" /* {marks} */]"), None, false), Ok(()));
    let many = format!("/* \" */ [{}]", "0,".repeat(100_001));
    assert!(run("a.jsonc", many, None, false).unwrap_err().contains("too large to check"));
    let many = format!("# it's\na = [{}]", "'',".repeat(100_001));
    assert!(run("a.toml", many, None, false).unwrap_err().contains("too large to check"));
}

#[test]
fn a_broken_schema_is_named_and_reads_nothing_outside_its_commit() {
    for (schema, cause) in [
        ("{", "not valid JSON"),
        (r#"{"type": "strng"}"#, "#/type"),
        (r#"{"$ref": "common.json"}"#, "\"common.json\", which the commit lacks"),
        (r#"{"$ref": "file:///etc/passwd"}"#, "\"etc/passwd\", which the commit lacks"),
        (r#"{"$ref": "http://127.0.0.1:9/s.json"}"#, "never fetched"),
        (r#"{"items": [{"type": "integer"}]}"#, "name that in $schema"),
    ] {
        let message = run("a.json", "{}", Some(schema), false).unwrap_err();
        assert!(message.starts_with("the schema s.json") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_validator_reads_only_its_files_in_its_format() {
    let as_json = Validator { files: Some("*.conf".into()), format: Some(Format::Json), ..Default::default() };
    let command = Validator { command: Some(vec!["false".into()]), ..Default::default() };
    let all = crate::revision::text_files(&[("a.conf", "a: 1"), ("b.conf", "{}"), ("c.json", "{"), ("d.conf", "")]);
    let message =
        files(&[as_json, command], &all, &Files::new(), &BTreeSet::new(), &Origins::default()).unwrap_err().message;
    assert_eq!(message.split("; ").map(|failure| &failure[..6]).collect::<Vec<_>>(), ["a.conf", "d.conf"]);
}

#[test]
fn a_schema_finds_the_files_that_it_refers_to() {
    let port = r#"{"$id": "https://example.org/v1/port.json", "maximum": 65535}"#;
    for (root, others) in [
        (
            r#"{"$ref": "shared/net.yaml#/$defs/port"}"#,
            &[("s/shared/net.yaml", "$defs: {port: {$ref: ../../small.json}}"), ("small.json", port)][..],
        ),
        (r#"{"$id": "https://example.com/web.json", "$ref": "../lib/p.json"}"#, &[("lib/p.json", port)]),
        (r#"{"$id": "https://example.org/v1/web", "$ref": "https://example.org/v1/x/p"}"#, &[("s/x/p.json", port)]),
        (
            r#"{"$schema": "http://json-schema.org/draft-07/schema#", "$id": "http://a/b", "$ref": "p.json"}"#,
            &[("s/p.json", port)],
        ),
        (r#"{"$ref": "https://example.org/v1/port.json"}"#, &[("s/port.json", port)]),
        (r#"{"$ref": "/lib/my pört.json"}"#, &[("lib/my pört.json", port)]),
        (r#"{"$ref": "a.json"}"#, &[("s/a.json", r#"{"maximum": 65535, "items": {"$ref": "web.json"}}"#)]),
        (r##"{"$defs": {"Map<é, List[T]>": {"maximum": 65535}}, "$ref": "#/$defs/Map<é, List[T]>"}"##, &[]),
    ] {
        let schemas = text_files(&[others, &[("./s/web.json", root), ("s/web.json", root)]].concat());
        let schema = schema::compile("./s/web.json", &schemas).unwrap();
        assert!(schema.is_valid(&json!(80)) && !schema.is_valid(&json!(70000)), "{root}");
    }
    for (other, cause) in [(port, "never fetched"), ("{", "never fetched")] {
        let schemas = text_files(&[("web.json", r#"{"$ref": "https://example.com/port.json"}"#), ("port.json", other)]);
        assert!(schema::compile("web.json", &schemas).unwrap_err().contains(cause));
    }
    let schemas = text_files(&[("web.json", r#"{"$ref": "port.json"}"#), ("port.json", "{\n,")]);
    assert!(schema::compile("web.json", &schemas).unwrap_err().contains("refers to port.json:2: not valid JSON"));
    let schemas = text_files(&[("web.json", r#"{"$ref": "port.json"}"#), ("port.json", r#"{"maximum": "x"}"#)]);
    assert!(schema::compile("web.json", &schemas).unwrap_err().starts_with("port.json is not a JSON Schema"));
}

#[test]
fn an_error_among_alternatives_names_the_field() {
    let kind = |name: &str, field: &str| json!({"type": "object", "required": ["kind", field], "properties": {"kind": {"const": name}, field: {"type": "integer"}}});
    let either = json!({"oneOf": [kind("file", "size"), kind("tcp", "port")]});
    let schema = json!({"properties": {
        "db": {"anyOf": [{"type": "null"}, {"anyOf": [{"type": "string"}, {"type": "array"}]}, either]},
        "wait": {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]},
        "auth": {"anyOf": [{"required": ["token"]}, {"required": ["password"]}]},
    }});
    for (text, start) in [
        ("db:\n  kind: tcp\n  port: five", "a.yaml:3: db.port: \"five\" is not"),
        ("db:\n  kind: tcp", "a.yaml:1: db: \"port\" is a required"),
        ("db:\n  kind: udp\n  port: 1", "a.yaml:2: db.kind: \"tcp\" was expected"),
        ("wait: 0", "a.yaml:1: wait: 0 is less than"),
        ("wait: x", "a.yaml:1: wait: \"x\" is not valid under any"),
        ("auth: {}", "a.yaml:1: auth: the value is not valid under any"),
    ] {
        let message = run("a.yaml", text, Some(&schema.to_string()), false).unwrap_err();
        assert!(message.starts_with(start), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_passes_or_is_named(text in r#"(server|&a |\*a|<<|!!int |---|: |- |\n|  |é|[\[\]{}",=?|#1.']){0,16}"#) {
        for path in ["a.yaml", "a.json", "a.jsonc", "a.toml"] {
            prop_assert!(run(path, &text, Some(SCHEMA), false).err().is_none_or(|message| message.starts_with(path)));
        }
    }
}
