//! Pages of metrics, and what their counters gain.

use proptest::prelude::*;

use crate::analysis::{Counters, MAX_PAGE_BYTES, Page};
use crate::protocol::Counts;

const ERRORS: &str = r#"requests_total{code=~"5.."}"#;

fn read(count: &str, out_of: Option<&str>, text: &str) -> Result<Page, String> {
    let mut page = Page::new(count, out_of, false)?;
    page.read(text.as_bytes()).map(|()| page)
}

fn sum(selector: &str, text: &str) -> Result<f64, String> {
    Ok(Counters::totals(read(selector, None, text)?)?.count)
}

/// The errors and requests that each page adds.
fn gains(pages: &[&str]) -> Vec<(f64, f64)> {
    let mut counters = Counters::default();
    let gain = |text: &&str| counters.gain(read(ERRORS, Some("requests_total"), text).unwrap(), 1.0).unwrap();
    pages.iter().map(gain).map(|Counts { count, out_of }| (count, out_of)).skip(1).collect()
}

const CLASSIC: &str = r#"# HELP requests_total Requests, as in requests_total{code="500"} 9.
# TYPE requests_total counter
requests_total{path="/u/{id},x=y",code="200"} 1.2e3 1767225600000
requests_total { code = "503" , path="say \"}\" \\ \n" , }	7
requests_total{code="5000"} 100
requests_total_extra{code="500"} 100

other{broken 1
"#;

const OPEN_METRICS: &str = r#"# TYPE requests counter
# UNIT requests requests
requests_total{code="200"} 1200.0 1767225600.5 # {trace_id="a b"} 1 1767225600.1
requests_created{code="503"} 1767225000
{"requests_total",code="503","http.route"="/ü"} 7
{"other.requests_total",code="503"} 50
requests_total{code="5000"} 100
# EOF
"#;

#[test]
fn both_formats_give_the_same_sums_in_pieces_of_any_size_and_however_they_were_saved() {
    for text in [CLASSIC, OPEN_METRICS] {
        let samples: String =
            text.lines().filter(|line| !line.starts_with('#')).map(|line| format!("{line}\n")).collect();
        for text in [text.to_owned(), text.replace('\n', "\r\n"), format!("\u{feff}{}", samples.trim_end())] {
            for size in [1, 7, text.len()] {
                let mut page = Page::new(ERRORS, Some("requests_total"), false).unwrap();
                text.as_bytes().chunks(size).for_each(|piece| page.read(piece).unwrap());
                assert_eq!(Counters::totals(page), Ok(Counts { count: 7.0, out_of: 1307.0 }), "{text}");
            }
        }
    }
}

#[test]
fn selectors_match_as_in_promql() {
    for (selector, expected) in [
        ("requests_total{}", 1307.0),
        (r#"requests_total{code!="200"}"#, 107.0),
        (r#"requests_total{code!~"2..|503"}"#, 100.0),
        (r"requests_total{code=~`5\d\d`}", 7.0),
        (r#"requests_total{code=~'5\\d+', path=""}"#, 100.0),
        (r#"requests_total{path="/u/{id},x=y"}"#, 1200.0),
        (r#"requests_total{path=~"say.*"}"#, 7.0),
        (r#"requests_total{path="say \"}\" \\ \n"}"#, 7.0),
        (r#" {__name__="requests_total", code="404"} "#, 0.0),
    ] {
        assert_eq!(sum(selector, CLASSIC), Ok(expected), "{selector}");
    }
    assert_eq!(sum(r#"{"requests_total", "http.route"="/ü"}"#, OPEN_METRICS), Ok(7.0));
}

#[test]
fn a_malformed_selector_is_refused_with_its_fault() {
    for (selector, fault) in [
        ("a{code=500}", "straight quotes"),
        ("a{code=“500”}", "straight quotes"),
        (r#"a{code="500}"#, "not closed"),
        (r#"a{code="500""#, "closing brace"),
        (r#"a{code="5" path="/"}"#, "comma"),
        ("a{code}", "not followed"),
        (r#"a{code=~"5(.."}"#, "regex of code"),
        (r#"a{code=~"5)|(4"}"#, "regex of code"),
        (r#"a{code=~"(a{999}){999}"}"#, "regex of code"),
        ("rate(a[1m])", "prometheus check"),
        (r#"{__name__=~"a.*"}"#, "one metric"),
        ("", "one metric"),
    ] {
        let error = Page::new(selector, None, false).err().unwrap_or_default();
        assert!(error.contains(fault), "{selector}: {error}");
    }
}

#[test]
fn a_counter_may_appear_reset_vanish_or_be_nan() {
    let page = |ok: &str, bad: &str| {
        let line = |code: &str, value: &str| format!("requests_total{{code=\"{code}\"}} {value}\n");
        line("200", ok) + &if bad.is_empty() { String::new() } else { line("500", bad) }
    };
    let run = |values: &[(&str, &str)]| {
        let pages: Vec<_> = values.iter().map(|(ok, bad)| page(ok, bad)).collect();
        gains(&Vec::from_iter(pages.iter().map(String::as_str)))
    };
    assert_eq!(run(&[("900", ""), ("910", ""), ("920", "3")]), [(0.0, 10.0), (3.0, 13.0)]);
    // The sum grows while one series starts again.
    assert_eq!(run(&[("900", "50"), ("1000", "2"), ("4", "1")]), [(2.0, 102.0), (1.0, 5.0)]);
    assert_eq!(run(&[("900", "50"), ("910", ""), ("920", "51")]), [(0.0, 10.0), (1.0, 11.0)]);
    assert_eq!(
        run(&[("900", "50"), ("910", "NaN"), ("920", "+Inf"), ("930", "51")]),
        [(0.0, 10.0), (0.0, 10.0), (1.0, 11.0)]
    );
    assert_eq!(run(&[("900", "NaN"), ("910", "50"), ("920", "51")]), [(0.0, 10.0), (1.0, 11.0)]);
    assert_eq!(
        gains(&[r#"requests_total{a="1",code="500"} 8"#, r#"requests_total{code="500",a="1"} 9"#]),
        [(1.0, 1.0)]
    );
}

#[test]
fn a_selector_that_can_match_nothing_is_an_error_unless_it_is_optional() {
    let totals = |count: &str, out_of: &str, optional: bool, text: &str| {
        let mut page = Page::new(count, Some(out_of), optional).unwrap();
        page.read(text.as_bytes()).and_then(|()| Counters::totals(page)).map(|counts| counts.count)
    };
    for (count, fault) in
        [("errors_total", "no metric errors_total"), (r#"requests_total{cod!="200"}"#, "the label cod")]
    {
        let error = totals(count, "requests_total", false, CLASSIC).unwrap_err();
        assert!(error.contains(fault) && error.contains("optional: true"), "{error}");
    }
    assert!(totals("requests", "requests_total", false, OPEN_METRICS).unwrap_err().contains("requests_total, not"));
    assert_eq!(totals("errors_total", "requests_total", true, CLASSIC), Ok(0.0));
    assert_eq!(totals("errors_total", "requests_total", false, &format!("# TYPE errors counter\n{CLASSIC}")), Ok(0.0));
    for text in [CLASSIC, "<html>secret</html>", ""] {
        assert!(totals(ERRORS, "request_total", true, text).unwrap_err().contains("no metric request_total"));
    }
    assert!(totals(ERRORS, r#"requests_total{code="1"}"#, true, CLASSIC).unwrap_err().contains("no series that outOf"));
}

#[test]
fn what_is_no_counter_or_too_much_is_an_error_that_quotes_nothing() {
    let many: String = (0..10_001).map(|number| format!("a{{secret=\"{number}\"}} 1\n")).collect();
    let long = format!("{{l=\"secret{}\"}} 1\n", "x".repeat(20_000));
    for (text, fault) in [
        ("# TYPE a gauge\na 1".to_owned(), "is a gauge"),
        ("# TYPE a histogram\na_count 1".into(), "a_count"),
        ("a -1".into(), "negative"),
        ("\na secret".into(), "line 2"),
        ("a{secret 1".into(), "line 1"),
        (many, "10000 series"),
        (format!("a{long}"), "16 KiB"),
        ("\n".repeat(MAX_PAGE_BYTES + 1), "16 MiB"),
    ] {
        let error = sum("a", &text).unwrap_err();
        assert!(error.contains(fault) && !error.contains("secret"), "{error}");
    }
    assert_eq!(sum("a", &format!("b{long}a 2")), Ok(2.0));
}

proptest! {
    #[test]
    fn no_text_causes_a_panic(selector in r#"a?[{"'`\\,=~!} aé(]{0,12}"#, text in r#"(a|# TYPE )?[{"'`\\,=~!} aé1\n]{0,24}"#) {
        drop((sum(&selector, &text), sum("a", &text)));
    }
}
