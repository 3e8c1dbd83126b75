//! Feeds a parser seeded mutations of valid inputs. `DELTATAP_FUZZ_TIMES=100` runs a hundred times the rounds.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use fastrand::Rng;
use serde_json::{Value, json};

/// A word to plant in samples wherever a secret would be. Mutations never copy it elsewhere, so no error may show it.
pub const SECRET: &str = "hunter2";

/// A parser that takes longer than this over one input is taken to hang.
const PATIENCE: Duration = Duration::from_secs(60);

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", " ", "\t", "\n", "\r", "\0", "\u{feff}", "\u{a0}", "é", "İ", "𝄞", "\"", "'", "`", "\\", "(", ")", "[", "]",
    "{", "}", ",", ":", ".", "=", "-", "*", "&", "!", "?", "#", "%", "%ff", "@", "/", "${", "null", "true", "NaN",
    "0", "-1", "1.5", "1e308", "38", "255", "2147483648", "4294967295", "9223372036854775807",
    "-9223372036854775808", "18446744073709551615", "99999999999999999999999999999999999999999",
];

/// Calls `parse` with `rounds` mutations of `samples`. `parse` returns whether it accepted the input. It must accept
/// every sample and refuse at least one mutation. A panic or a hang fails the test and shows the input.
pub fn bytes(samples: &[impl AsRef<[u8]>], rounds: u64, mut parse: impl FnMut(&[u8]) -> bool + Send + 'static) {
    let samples: Vec<_> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    let times = std::env::var("DELTATAP_FUZZ_TIMES").map_or(1, |times| times.parse().expect("a whole number"));
    let (announce, inputs) = mpsc::channel();
    let worker = std::thread::spawn(move || {
        let mut accepts = |input: &[u8]| announce.send(input.to_vec()).is_ok() && parse(input);
        samples.iter().for_each(|sample| assert!(accepts(sample), "a sample was refused"));
        (0..rounds * times).filter(|&round| !accepts(&mutation(&samples, &mut Rng::with_seed(round)))).count()
    });
    let mut latest = Vec::new();
    loop {
        match inputs.recv_timeout(PATIENCE) {
            Ok(input) => latest = input,
            Err(RecvTimeoutError::Timeout) => panic!("it hangs on {:?}", String::from_utf8_lossy(&latest)),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let refused = worker.join().unwrap_or_else(|_| panic!("it fails on {:?}", String::from_utf8_lossy(&latest)));
    assert!(refused > 0, "every mutation was accepted");
}

/// As [`bytes`], for a parser of text.
pub fn text(samples: &[impl AsRef<[u8]>], rounds: u64, mut parse: impl FnMut(&str) -> bool + Send + 'static) {
    bytes(samples, rounds, move |input| parse(&String::from_utf8_lossy(input)));
}

/// Whether `outcome` is a success. An error must not show the [`SECRET`].
#[track_caller]
pub fn accepted<T>(outcome: Result<T, impl std::fmt::Debug>) -> bool {
    outcome.inspect_err(|error| assert!(!format!("{error:?}").contains(SECRET), "{error:?}")).is_ok()
}

fn mutation(samples: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = pick(samples, random).clone();
    for _ in 0..random.usize(1..=3) {
        let donor = pick(samples, random);
        input = mutate(&input, donor, random);
    }
    input
}

fn pick<'a, T>(items: &'a [T], random: &mut Rng) -> &'a T {
    &items[random.usize(..items.len())]
}

/// Changes a value in a line of JSON, or else a line, a word or a byte.
fn mutate(input: &[u8], donor: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut pieces: Vec<_> = input.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
    let strategy = random.u8(..10);
    let line = random.usize(..pieces.len().max(1));
    if strategy < 6
        && let Some(Ok(mut json @ Value::Object(_))) = pieces.get(line).map(|line| serde_json::from_slice(line))
    {
        mutate_json(&mut json, donor, random);
        pieces[line] = format!("{json}\n").into();
        return pieces.concat();
    }
    match strategy {
        8 if pieces.len() > 1 => {}
        9 => pieces = input.iter().map(|&byte| vec![byte]).collect(),
        _ => pieces = words(input),
    }
    if pieces.is_empty() {
        pieces.push(Vec::new());
    }
    let at = random.usize(..pieces.len());
    let borrowed = random.choice(words(donor)).filter(|word| !String::from_utf8_lossy(word).contains(SECRET));
    match random.u8(..12) {
        0 => pieces.truncate(at),
        1 => pieces[at].clear(),
        2 => pieces[at] = pieces[at].repeat(*pick(&[2, 3, 300], random)),
        3 => pieces[at] = vec![random.u8(..)],
        4 => pieces.insert(at, pick(WORDS, random).as_bytes().into()),
        5..8 => pieces[at] = pick(WORDS, random).as_bytes().into(),
        _ => pieces[at] = borrowed.unwrap_or_default(),
    }
    pieces.concat()
}

fn words(input: &[u8]) -> Vec<Vec<u8>> {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    input.chunk_by(|a, b| (is_letter(a) && is_letter(b)) || (a, b) == (&b' ', &b' ')).map(<[u8]>::to_vec).collect()
}

fn mutate_json(json: &mut Value, donor: &[u8], random: &mut Rng) {
    let descends = random.u8(..8) > 0;
    match json {
        Value::Object(entries) if descends && !entries.is_empty() => {
            let key = random.choice(entries.keys()).expect("it is not empty").clone();
            if random.u8(..8) > 0 { mutate_json(&mut entries[&key], donor, random) } else { _ = entries.remove(&key) }
        }
        Value::Array(items) if descends && !items.is_empty() => {
            let at = random.usize(..items.len());
            if random.u8(..8) > 0 { mutate_json(&mut items[at], donor, random) } else { items.push(items[at].clone()) }
        }
        // Schemas and statistics are JSON within a string.
        Value::String(text) if descends => {
            *text = String::from_utf8_lossy(&mutate(text.as_bytes(), donor, random)).trim_end_matches('\n').into();
        }
        Value::Number(_) if descends => {
            *json = pick(&[0, 1, 2, 3, 7, u32::MAX.into(), i64::MAX as u64, u64::MAX], random).to_owned().into();
        }
        _ => {
            let word = *pick(WORDS, random);
            let others = [json!([]), json!({}), json!([json]), serde_json::from_str(word).unwrap_or(word.into())];
            *json = pick(&others, random).clone();
        }
    }
}
