//! Estimates how many messages there are from a few of them.

/// The newest rows are looked at most closely, since a backlog is there. Each stretch before that is
/// twice as long as the last, so that a few very old rows cannot thin the sample out.
const FIRST_STRETCH: i64 = 16_384;
const PROBES_PER_STRETCH: i64 = 100;
/// An estimate from fewer rows than this could be out by half.
const MIN_HITS: usize = 10;

/// Rows from `first` to `last` to look at, in falling order, each with how many it stands for.
pub(crate) fn probes(first: i64, last: i64) -> Vec<(i64, u64)> {
    let (mut probes, mut top, mut stretch) = (Vec::new(), last, FIRST_STRETCH);
    while top >= first.max(1) {
        let step = (stretch.min(top - first + 1) / PROBES_PER_STRETCH).max(1);
        for _ in 0..PROBES_PER_STRETCH {
            let width = step.min(top - first + 1);
            if width > 0 {
                // Queues often take turns, so evenly spaced rows could all be of one queue.
                let scrambled = top.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15);
                let offset = (scrambled ^ (scrambled >> 31)) % width.cast_unsigned();
                probes.push((top - offset.cast_signed(), width.cast_unsigned()));
                top -= width;
            }
        }
        stretch = stretch.saturating_mul(2);
    }
    probes
}

/// Adds up what the rows that were found stand for, to two digits. `None` if they are too few.
pub(crate) fn total(weights: impl Iterator<Item = u64>) -> Option<u64> {
    let (hits, sum) = weights.fold((0, 0u64), |(hits, sum), it| (hits + 1, sum.saturating_add(it)));
    let unit = 10u64.pow(sum.checked_ilog10()?.saturating_sub(1));
    (hits >= MIN_HITS).then(|| sum.saturating_add(unit / 2) / unit * unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(first: i64, last: i64, exists: impl Fn(i64) -> bool) -> Option<u64> {
        total(probes(first, last).into_iter().filter(|it| exists(it.0)).map(|it| it.1))
    }

    #[test]
    fn the_probes_cover_every_row_once() {
        for (first, last) in [(1, 1), (5, 250), (1, 16_385), (77, 10_000_000), (1, i64::MAX)] {
            let probes = probes(first, last);
            assert_eq!(probes.iter().map(|it| it.1).sum::<u64>(), (last - first + 1) as u64);
            assert!(probes.is_sorted_by(|one, next| one.0 > next.0) && probes.len() < 5200);
            assert!(probes.iter().all(|it| (first..=last).contains(&it.0)));
        }
        assert_eq!(probes(0, 0), []);
    }

    #[test]
    fn a_backlog_is_estimated_whatever_lies_before_it_or_between_its_rows() {
        assert_eq!(estimate(1, 10_000_000, |_| true), Some(10_000_000));
        let last = 5_000_000_000;
        let behind_an_old_row = estimate(1, last, |row| row > last - 1_000_000).unwrap();
        assert!((950_000..=1_050_000).contains(&behind_an_old_row), "{behind_an_old_row}");
        for turns in [2, 4, 5, 10] {
            let share = estimate(1, 1_000_000, |row| row % turns == 0).unwrap() * turns as u64;
            assert!((600_000..=1_400_000).contains(&share), "{share} with {turns} queues");
        }
        assert_eq!(estimate(1, 10_000_000, |row| row < 20_000), None);
    }
}
