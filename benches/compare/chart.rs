//! Draws rate against threads as an SVG, in colours that read on light and dark pages.

use std::fs;
use std::path::Path;

use crate::common::contender::{Contender, EVERYONE, REDLATCH};
use crate::common::workload::THREAD_COUNTS;
use crate::figure::{Figure, grouped};
use crate::scenario::{Kind, Measured};

pub const GROUP: &str = "chart";

const GREY: &str = "#7d8590";
/// In the order of [`EVERYONE`].
const COLOURS: [&str; EVERYONE.len()] =
    ["#e5484d", "#b7860b", "#2f81f7", "#1a9e8f", "#a371f7", GREY];
const TOP: f64 = 48.0;
const WIDTH: f64 = 290.0;
const HEIGHT: f64 = 220.0;

struct Point {
    contender: Contender,
    threads: usize,
    rate: f64,
}

pub fn write(results: &[Measured]) {
    let points = |one_name: bool| -> Vec<Point> {
        let point = |result: &Measured| match result.row.kind {
            Kind::Load(contender, workload) if (workload.names == 1) == one_name => Some(Point {
                contender,
                threads: workload.threads,
                rate: result.figures[&Figure::Rate],
            }),
            _ => None,
        };
        results.iter().filter_map(point).collect()
    };
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="345" viewBox="0 0 760 345" font-family="sans-serif" font-size="13" fill="{GREY}">"#
        ),
        "<title>Acquisitions per second against threads, for redlatch and its peers</title>".into(),
    ];
    svg.extend(panel(70.0, "One name, 5 µs hold", &points(true)));
    svg.extend(panel(450.0, "100,000 names", &points(false)));
    for (index, contender) in EVERYONE.into_iter().enumerate() {
        let x = 70.0 + 112.0 * index as f64;
        svg.push(line(contender, &[(x, 328.0), (x + 24.0, 328.0)]));
        svg.push(text(x + 30.0, 332.0, "start", &contender.to_string()));
    }
    svg.push("</svg>\n".into());

    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    fs::create_dir_all(&docs).expect("create docs");
    fs::write(docs.join("rate.svg"), svg.join("\n")).expect("write docs/rate.svg");
}

/// Threads are on a log scale. Rates are on a linear one from zero.
fn panel(left: f64, title: &str, points: &[Point]) -> Vec<String> {
    let highest = points.iter().map(|point| point.rate).fold(10.0, f64::max);
    let unit = 10_f64.powf((highest / 5.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|multiple| multiple * unit);
    let step = steps.find(|step| step * 5.0 >= highest).unwrap_or(10.0 * unit);
    let ticks = (highest / step).ceil();
    let most_threads = THREAD_COUNTS[THREAD_COUNTS.len() - 1] as f64;
    let x = |threads: usize| left + WIDTH * (threads as f64).log(most_threads);
    let y = |rate: f64| TOP + HEIGHT * (1.0 - rate / (ticks * step));

    let middle = left + WIDTH / 2.0;
    let mut svg = vec![
        format!(r#"<g font-weight="bold">{}</g>"#, text(middle, 16.0, "middle", title)),
        text(middle, 34.0, "middle", "acquisitions per second"),
        text(middle, y(0.0) + 36.0, "middle", "threads"),
    ];
    for rate in (0..=ticks as u32).map(|tick| f64::from(tick) * step) {
        let y = y(rate);
        svg.push(format!(r#"<path d="M{left} {y:.1}h{WIDTH}" stroke="{GREY}" opacity="0.3"/>"#));
        svg.push(text(left - 8.0, y + 4.0, "end", &grouped(rate)));
    }
    svg.extend(THREAD_COUNTS.map(|n| text(x(n), y(0.0) + 18.0, "middle", &n.to_string())));
    for contender in EVERYONE.into_iter().rev() {
        let own = points.iter().filter(|point| point.contender == contender);
        let path: Vec<_> = own.map(|point| (x(point.threads), y(point.rate))).collect();
        if !path.is_empty() {
            svg.push(line(contender, &path));
        }
    }
    svg
}

fn line(contender: Contender, path: &[(f64, f64)]) -> String {
    let index = EVERYONE.iter().position(|&other| other == contender);
    let colour = COLOURS[index.expect("a contender with a colour")];
    let style = match contender {
        REDLATCH => r#"stroke-width="3.5""#,
        Contender::Mutex => r#"stroke-width="1.5" stroke-dasharray="5 4""#,
        _ => r#"stroke-width="1.5""#,
    };
    let points: Vec<_> = path.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!(r#"<polyline points="{}" fill="none" stroke="{colour}" {style}/>"#, points.join(" "))
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}
