//! Turns workers' samples into the shapes of three charts.

use std::time::{Duration, SystemTime};

use onceward::admin::{MessageState, QueueOverview, Sample};

use crate::show;

const STEPS: usize = 60;
/// The size of the template's `viewBox`.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 60.0;
const LONGEST: Duration = Duration::from_secs(3600);

type Series = [f64; STEPS];

pub(crate) struct Chart {
    pub(crate) title: &'static str,
    pub(crate) now: String,
    pub(crate) peak: String,
    pub(crate) span: String,
    /// Each line's class and points.
    pub(crate) lines: Vec<(&'static str, String)>,
}

/// None if there are no samples.
pub(crate) fn charts(queue: &QueueOverview, samples: &[Sample], now: SystemTime) -> Vec<Chart> {
    let (Some(first), Some(last)) = (samples.first(), samples.last()) else { return Vec::new() };
    let since = |time: SystemTime, earlier| time.duration_since(earlier).unwrap_or_default();
    // Work since the newest sample is not known yet, and must not look like a halt.
    let end = if since(now, last.at) < 2 * last.period { last.at } else { now };
    let span = (since(end, first.at) + first.period).clamp(Duration::from_secs(1), LONGEST);
    let step = span.as_secs_f64() / STEPS as f64;

    let [mut delivered, mut failed, mut due, mut age] = [[0.0f64; STEPS]; 4];
    for sample in samples {
        let to = span.as_secs_f64() - since(end, sample.at).as_secs_f64();
        let period = sample.period.as_secs_f64();
        for place in 0..STEPS {
            let overlap =
                to.min((place + 1) as f64 * step) - (to - period).max(place as f64 * step);
            if overlap > 0.0 {
                // Each worker counts its own attempts, and all of them see the same backlog.
                delivered[place] += sample.delivered as f64 / period * overlap / step;
                failed[place] += sample.failed as f64 / period * overlap / step;
                due[place] = due[place].max(sample.due as f64);
                age[place] = age[place].max(sample.oldest_due.as_secs_f64());
            }
        }
    }
    let chart = |title, now, lines: &[(&'static str, Series)], show: fn(f64) -> String| {
        let peak = lines.iter().flat_map(|line| line.1).fold(0.0, f64::max);
        let own_peak = lines.iter().take(1).flat_map(|line| line.1).fold(0.0, f64::max);
        let lines = lines.iter().map(|(class, series)| (*class, points(series, peak))).collect();
        Chart { title, now, peak: show(own_peak), span: show::period(span), lines }
    };
    let mut throughput = vec![("good", delivered)];
    throughput.extend(failed.iter().any(|rate| *rate > 0.0).then_some(("bad", failed)));
    let (waiting, oldest) = (queue.count(MessageState::Due), queue.oldest_due.unwrap_or_default());
    due[STEPS - 1] = waiting.number as f64;
    age[STEPS - 1] = oldest.as_secs_f64();
    vec![
        chart("Throughput", rate(delivered[STEPS - 1]), &throughput, rate),
        chart("Backlog", show::amount(waiting), &[("busy", due)], |it| show::number(it as u64)),
        chart("Oldest due", show::period(oldest), &[("warn", age)], |it| {
            show::period(Duration::try_from_secs_f64(it).unwrap_or_default())
        }),
    ]
}

fn rate(rate: f64) -> String {
    if rate < 10.0 {
        format!("{rate:.1}/s")
    } else {
        format!("{}/s", show::number(rate.round() as u64))
    }
}

/// The outline of a series. Its sides and its base lie outside the picture, so that only its top is drawn.
fn points(series: &Series, peak: f64) -> String {
    let y = |value: f64| HEIGHT - 1.0 - (HEIGHT - 4.0) * value / peak.max(f64::MIN_POSITIVE);
    let x = |place: usize| (WIDTH + 4.0) * place as f64 / (STEPS - 1) as f64 - 2.0;
    let top = series.iter().enumerate().map(|(place, value)| (x(place), y(*value)));
    let base = [(x(STEPS - 1), HEIGHT + 4.0), (x(0), HEIGHT + 4.0)];
    Vec::from_iter(top.chain(base).map(|(x, y)| format!("{x:.0},{y:.1}"))).join(" ")
}
