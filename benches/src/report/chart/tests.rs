use super::*;

fn labels(scale: &Scale) -> Vec<&str> {
    scale.ticks.iter().map(|tick| tick.1.as_str()).collect()
}

fn along(labels: &[&str]) -> Along {
    Along::of_labels(&labels.iter().map(|it| it.to_string()).collect::<Vec<_>>()).0
}

#[test]
fn a_linear_axis_starts_at_zero_and_has_round_ticks() {
    let scale = Scale::new(41_000.0, 47_000.0, false, Unit::Count);
    assert_eq!(labels(&scale), ["0", "10k", "20k", "30k", "40k", "50k"]);
    let scale = Scale::new(1e8, 1.2e8, false, Unit::Bytes);
    assert_eq!(
        labels(&scale),
        ["0", "32 MiB", "64 MiB", "96 MiB", "128 MiB"]
    );
}

#[test]
fn every_value_lies_on_its_axis() {
    let values = [0.0, 1e-9, 0.3, 1.0, 10.0, 999.0, 1000.0, 1024.0, 3e7, 1e18];
    for (index, &least) in values.iter().enumerate() {
        for &most in &values[index..] {
            for (is_log, unit) in [false, least > 0.0]
                .map(|it| [(it, Unit::Count), (it, Unit::Bytes)])
                .concat()
            {
                let scale = Scale::new(least, most, is_log, unit);
                assert!((2..=12).contains(&scale.ticks.len()), "{scale:?}");
                let is_inside = |value| (-1e-9..=1.0 + 1e-9).contains(&scale.place(value));
                assert!(
                    is_inside(least) && is_inside(most),
                    "{least} {most} {scale:?}"
                );
            }
        }
    }
}

#[test]
fn x_is_logarithmic_where_that_spaces_it_evenly() {
    let is_log = |labels| matches!(along(labels), Along::Numbers { is_log: true, .. });
    assert!(is_log(&["1", "2", "8", "32"]) && is_log(&["128MiB", "1G", "8 gb"]));
    assert!(!is_log(&["10", "20", "30"]) && !is_log(&["0", "1", "2", "4"]));
    let Along::Numbers { ticks, .. } = along(&["1024MiB", "4kb"]) else {
        panic!("sizes are numbers");
    };
    assert_eq!([&ticks[0].1, &ticks[1].1], ["4 KiB", "1 GiB"]);
    for names in [["thp", "2m"], ["1GiB", "1024MiB"], ["inf", "NaN"]] {
        assert!(!along(&names).is_ordered(), "{names:?}");
    }
}

#[test]
fn long_text_fits_its_room_and_keeps_its_end() {
    for long in ["word ".repeat(99), "W".repeat(99), "漢字🙂".repeat(99)] {
        let lines = text::wrap(&format!("{long}7"), 12.0, 120.0, 3);
        assert_eq!(lines.len(), 3);
        assert!(
            lines.iter().all(|line| text::width(line, 12.0) <= 120.01),
            "{lines:?}"
        );
        assert!(lines[2].contains('…') && lines[2].ends_with('7'));
    }
    assert_eq!(text::wrap("no cleaner", 12.0, 50.0, 3), ["no", "cleaner"]);
}
