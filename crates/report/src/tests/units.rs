use crate::units::{count, duration, milliseconds};

#[test]
fn a_duration_takes_the_unit_that_suits() {
    for (micros, expected) in [
        (0, "0 us"),
        (999, "999 us"),
        (1000, "1.00 ms"),
        (9996, "10.0 ms"),
        (99_960, "100 ms"),
        (1_500_000, "1.50 s"),
        (599_000_000, "599 s"),
        (600_000_000, "10.0 min"),
        (36_000_000_000, "10.0 h"),
    ] {
        assert_eq!(duration(micros), expected);
    }
}

#[test]
fn a_duration_reads_back_to_within_half_a_percent() {
    for micros in std::iter::successors(Some(1_u64), |micros| micros.checked_add(micros / 50 + 1)) {
        let text = duration(micros);
        let (number, unit) = text.split_once(' ').unwrap();
        let units = [("us", 1.0), ("ms", 1e3), ("s", 1e6), ("min", 60e6), ("h", 3600e6)];
        let read = number.parse::<f64>().unwrap() * units.iter().find(|(name, _)| *name == unit).unwrap().1;
        assert!((read / micros as f64 - 1.0).abs() <= 0.005, "{micros} as {text}");
    }
}

#[test]
fn milliseconds_lose_no_digit() {
    assert_eq!([7, 1_020, u64::MAX].map(milliseconds), ["0.007", "1.020", "18446744073709551.615"]);
}

#[test]
fn a_count_has_commas() {
    assert_eq!([999, 1000, 12_003_040].map(count), ["999", "1,000", "12,003,040"]);
}
