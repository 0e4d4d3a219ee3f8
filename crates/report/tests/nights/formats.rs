use serde_json::Value;
use unicode_width::UnicodeWidthStr;
use waitaccum_report::Format;

use crate::findings::pile_up;
use crate::night::{Load, MINUTE, Night, load, running};

#[test]
fn the_text_has_a_timeline_and_a_tree() {
    let text = pile_up().report(Format::Text);
    let tree = "\
03:02 to 03:07: 31 waits, 155 min in all
  billing-cron (pid 4711), idle in transaction
    TABLE orders_log
";
    let branches = "\
    SELECT 22
  `- migration (pid 1): 300 s for table public.orders
       ALTER TABLE orders
     `- 30 waits of shop: 150 min for table public.orders
          SELECT 1
";
    assert!(text.contains(tree) && text.contains(branches), "{text}");
    let timeline =
        text.split("\n\n").find(|section| section.starts_with("Timeline (# CPU, I IO, L Lock)")).unwrap();
    assert_eq!(timeline.lines().filter(|line| line.contains("LLLL")).count(), 1, "{timeline}");
}

fn with_names(tag: &str, text: &str) -> Night {
    let mut night =
        Night::with(&[3, 4, 5].map(|query| Load { tag: tag.into(), ..running(query, 1.7, 50.0) }));
    night.texts.push((3, text.into()));
    night
}

#[test]
fn text_fits_a_terminal_and_only_sql_that_is_to_be_run_may_not() {
    for piece in ["x", "幅", "e\u{301}", "a "] {
        let text = with_names(&piece.repeat(40), &piece.repeat(5000)).report(Format::Text);
        assert!(text.lines().all(|line| line.width() <= 98 || line.contains("filter =>")), "{text}");
        assert!(text.contains("\n    ... pg_waitaccum_query(3) has the rest\n"), "{text}");
    }
}

#[test]
fn users_text_stays_text() {
    let hostile = "a\x1b[2J\r\nb\x07\u{9b}\u{202e}\u{2066}c </script><!--'\\\"é😀";
    let night = with_names(hostile, hostile);
    let text = night.report(Format::Text);
    assert!(
        text.contains("a?[2J b????c </script>") && !text.replace('\n', "").contains(char::is_control),
        "{text}"
    );
    let query = night.json()["findings"][0]["query"].as_str().unwrap().to_owned();
    let literals: Vec<&str> = query.split('\'').skip(1).step_by(2).collect();
    let filter: Value = serde_json::from_str(literals[3]).unwrap();
    let tag = percent_encoding::percent_decode_str(filter["tag"]["url_encoded"].as_str().unwrap());
    assert_eq!((literals.len(), &*tag.decode_utf8_lossy()), (4, hostile));
    let page = night.report(Format::Html);
    assert!(page.is_ascii() && !page.contains(char::is_control) && !page.contains("<!--"));
    assert_eq!(page.matches("</script>").count(), 2);
}

#[test]
fn the_pages_data_is_small_loses_no_time_and_names_a_brief_culprit() {
    let night = Night::new(|minute| {
        let tenants = (0..600)
            .map(|number| Load { tag: format!("t{}", number % 31), ..running(1 + number % 97, 0.01, 1.0) })
            .flat_map(|one| {
                ["None:NotWaiting", "IO:A", "IO:B", "IO:C", "IO:D", "IO:E", "IO:F", "IO:G"]
                    .map(|event| Load { event, sessions: 0.00125, ..one.clone() })
            });
        tenants.chain((minute == 9).then(|| load(500, "IO:DataFileRead", 5.0, 1.0))).collect()
    });
    let page = night.report(Format::Html);
    assert!(page.len() < 2_000_000, "{}", page.len());
    let data = page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap().0;
    let data: Value = serde_json::from_str(data).unwrap();
    let cells = data["columns"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|column| column["cells"].as_array().unwrap().chunks(3));
    let row = |cell: &[Value]| &data["rows"][cell[0].as_u64().unwrap() as usize];
    let tables = data["tables"].as_array().unwrap();
    // Each complete table has all of the time.
    let sum = |facets: &[&str], is_wanted: &dyn Fn(&Value) -> bool| {
        let table = tables.iter().position(|table| table["facets"] == Value::from(facets)).unwrap();
        let cells = cells.clone().filter(|cell| row(cell)[6] == table && is_wanted(row(cell)));
        cells.map(|cell| cell[1].as_i64().unwrap()).sum::<i64>()
    };
    for facets in [&[][..], &["query"], &["application"], &["tag"]] {
        assert_eq!(sum(facets, &|_| true), (6 * 480 + 5) * MINUTE, "{facets:?}");
    }
    let is_culprit =
        |row: &Value| data["values"]["query"][row[1].as_u64().unwrap() as usize]["label"] == "SELECT 500";
    assert_eq!(sum(&["query"], &is_culprit), 5 * MINUTE);
    assert_eq!(sum(&["query", "application"], &is_culprit), 5 * MINUTE);
}
