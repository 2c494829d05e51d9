//! The promise itself, over random histories of every kind. After an upgrade the object is a fresh install plus what
//! others added, or the difference is told. Its pods roll at most once, and a second pass writes nothing.
//!
//! `HISTORIES=2000` runs more of them, `FIRST_HISTORY=N` starts at another seed, and `HISTORY_SEEDS=7,9` picks some. The
//! first `SHRINK` that fail are shrunk, and each is printed as a line for `found.jsonl`.

mod compare;
mod history;
mod kinds;
mod play;
mod schemas;

use std::collections::BTreeMap;

use serde_json::json;

use self::history::History;
use self::play::Stage;

#[test]
fn every_history_keeps_the_promise() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let first = number("FIRST_HISTORY", 0);
    let seeds: Vec<u64> = match std::env::var("HISTORY_SEEDS") {
        Ok(seeds) => seeds.split(',').map(|seed| seed.trim().parse().unwrap()).collect(),
        Err(_) => (first..first + number("HISTORIES", 100)).collect(),
    };
    let count = seeds.len();
    let mut stage = Stage::new();
    let (mut endings, mut broken) = (BTreeMap::new(), Vec::new());
    for seed in seeds {
        let history = History::from_seed(seed);
        match stage.play(&history) {
            Ok(ending) => *endings.entry(ending).or_insert(0) += 1,
            Err(breach) => {
                broken.push(seed);
                let is_same =
                    |history: &History| stage.play(history).is_err_and(|again| again.promise == breach.promise);
                let small = if broken.len() as u64 <= number("SHRINK", 3) { history.shrunk(is_same) } else { history };
                let breach = stage.play(&small).err().unwrap_or(breach);
                println!(
                    "history {seed}, a {}: {}: {}\n{}",
                    small.first["kind"],
                    breach.promise,
                    breach.details,
                    json!(small)
                );
            }
        }
    }
    println!("{count} histories: {endings:?}");
    assert!(broken.is_empty(), "the promise is broken in the histories {broken:?}");
    assert!(endings.get("as fresh").is_some_and(|fresh| *fresh * 2 >= count), "too few histories test anything");
}

#[test]
fn the_histories_that_once_failed_keep_the_promise() {
    let mut stage = Stage::new();
    let breaches = (1..).zip(include_str!("found.jsonl").lines()).filter_map(|(number, line)| {
        let breach = stage.play(&serde_json::from_str(line).unwrap()).err()?;
        Some(format!("line {number}: {}: {}", breach.promise, breach.details))
    });
    let breaches: Vec<_> = breaches.collect();
    assert!(breaches.is_empty(), "{}", breaches.join("\n"));
}
