use faraday::config::Batch;
use faraday::run::batch::{Row, RunState, Summary};

/// For each model, each prompt's passes out of `repeats`.
fn summarise(models: &[&[usize]], repeats: usize) -> Summary {
    let mut rows = Vec::new();
    for (model, prompts) in models.iter().enumerate() {
        for (prompt, passes) in prompts.iter().enumerate() {
            let row = Row { id: prompt.to_string(), model: model.to_string(), status: RunState::Ok, ..Row::default() };
            rows.extend((0..repeats).map(|repeat| Row { passed: Some(repeat < *passes), ..row.clone() }));
        }
    }
    Summary::new(String::new(), Default::default(), &Batch::default(), 1, rows)
}

fn interval(passes: &[usize], repeats: usize) -> (f64, f64) {
    let totals = &summarise(&[passes], repeats).models[0];
    let rounded = |end: Option<f64>| (end.unwrap() * 1e4).round() / 1e4;
    (rounded(totals.pass_rate_low), rounded(totals.pass_rate_high))
}

#[test]
fn without_repeats_the_interval_is_wilsons() {
    assert_eq!(interval(&[1, 1, 1, 1, 1, 1, 1, 1, 0, 0], 1), (0.4902, 0.9433));
    assert_eq!(interval(&[1; 10], 1), (0.7225, 1.0));
    assert_eq!(interval(&[0; 10], 1), (0.0, 0.2775));
}

#[test]
fn repeats_narrow_the_interval_only_as_far_as_they_are_independent() {
    assert_eq!(interval(&[50, 50, 50, 50, 50, 50, 50, 50, 0, 0], 50), (0.4902, 0.9433));
    let (low, high) = interval(&[40; 10], 50);
    assert!(low > 0.74 && high < 0.85, "{low} to {high}");
}

/// The expected ends were computed apart, with Student's quantile found by integrating its density.
#[test]
fn with_repeats_the_interval_is_korn_and_graubards() {
    assert_eq!(interval(&[5, 4, 3, 3, 1, 5, 2, 4, 3, 5], 5), (0.4887, 0.8507));
    assert_eq!(interval(&[10, 12, 14], 20), (0.3374, 0.8155));
    assert_eq!(interval(&[10, 12], 20), (0.1123, 0.9219));
}

#[test]
fn one_failure_does_not_raise_the_lower_end() {
    assert!(interval(&[20, 20, 20, 20, 20, 20, 20, 20, 20, 19], 20).0 < interval(&[20; 10], 20).0);
}

#[test]
fn the_interval_covers_the_true_rate_about_95_times_in_100() {
    let mut stream = blake3::Hasher::new().finalize_xof();
    let mut chance = || {
        let mut bytes = [0; 4];
        stream.fill(&mut bytes);
        f64::from(u32::from_le_bytes(bytes)) / f64::from(u32::MAX)
    };
    // A prompt's own rate is a uniform chance to this power, so the true rate is 1 / (power + 1).
    for (prompts, power) in [(5, 1), (20, 1), (20, 3)] {
        let mut covers = || {
            let rates: Vec<_> = (0..prompts).map(|_| chance().powi(power)).collect();
            let passes: Vec<_> = rates.iter().map(|rate| (0..8).filter(|_| chance() < *rate).count()).collect();
            let (low, high) = interval(&passes, 8);
            (low..=high).contains(&(1.0 / f64::from(power + 1)))
        };
        let covered = (0..500).filter(|_| covers()).count();
        assert!((465..=497).contains(&covered), "{covered} of 500, with {prompts} prompts");
    }
}

#[test]
fn the_best_two_models_get_a_sign_test() {
    let comparison =
        summarise(&[&[0; 10], &[0, 0, 0, 0, 0, 0, 0, 0, 1, 1], &[1, 1, 1, 1, 1, 1, 1, 1, 1, 0]], 1).comparison;

    let comparison = comparison.unwrap();
    assert_eq!((&*comparison.leader, &*comparison.runner_up, comparison.wins, comparison.losses), ("2", "1", 8, 1));
    assert!((comparison.p_value - 20.0 / 512.0).abs() < 1e-12);
}
