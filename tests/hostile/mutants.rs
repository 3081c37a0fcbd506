//! Seeded variations of a good input. Most stay close enough to it to get past the first check.

use fastrand::Rng;

const DEFAULT_ROUNDS: u64 = 60;
/// Edge-case numbers. There are no mid-sized ones, which could be valid requests for hours of work.
const NUMBERS: [&str; 20] = [
    "0",
    "1",
    "-1",
    "-0",
    "0.5",
    "00",
    "60",
    "256",
    "4294967295",
    "4294967296",
    "9007199254740993",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "99999999999999999999999",
    "1e18",
    "1e308",
    "-1e308",
    "1e999",
    "1e-320",
];
const WORDS: [&str; 32] = [
    "", " ", "\t", "\n", "\r", "\0", "\"", "'", "\\", "{", "}", "[", "]", ",", ";", "|", "-", ".", "%", "#",
    "*x", "{id}", "[2-1]", "NaN", "inf", "null", "true", "site", "é", "İ", "𝟙", "\u{feff}",
];

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |number| number.parse().unwrap())
}

pub fn rounds() -> u64 {
    setting("FUZZ_ROUNDS", DEFAULT_ROUNDS)
}

/// To reproduce a failure at seed N in the first round, set `FUZZ_SEED=N`.
pub fn seeds() -> std::ops::Range<u64> {
    let first = setting("FUZZ_SEED", 0);
    first..first + rounds()
}

pub fn pick<T>(items: &[T], seed: u64) -> &T {
    &items[seed as usize % items.len()]
}

pub fn mutant(sample: &(impl AsRef<[u8]> + ?Sized), seed: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed);
    (0..rng.usize(1..=3)).fold(sample.as_ref().into(), |text: Vec<u8>, _| change(&text, &mut rng))
}

fn change(text: &[u8], rng: &mut Rng) -> Vec<u8> {
    let is_one_word = |a: &u8, b: &u8| {
        (a.is_ascii_digit() && b.is_ascii_digit()) || (a.is_ascii_alphabetic() && b.is_ascii_alphabetic())
    };
    let mut parts: Vec<&[u8]> = match rng.u8(..6) {
        0 => text.split_inclusive(|&byte| byte == b'\n').collect(),
        _ => text.chunk_by(is_one_word).collect(),
    };
    let numbers: Vec<_> = (0..parts.len()).filter(|&at| parts[at][0].is_ascii_digit()).collect();
    let Some((mut at, other)) = rng.choice(0..parts.len()).zip(rng.choice(0..parts.len())) else {
        return Vec::new();
    };
    let new = match rng.u8(..16) {
        0..8 => {
            at = rng.choice(numbers).unwrap_or(at);
            rng.choice(NUMBERS).unwrap().into()
        }
        8 | 9 => rng.choice(WORDS).unwrap().into(),
        10 => [parts[at], rng.choice(WORDS).unwrap().as_bytes()].concat(),
        11 => parts[other].into(),
        12 => Vec::new(),
        13 => vec![rng.u8(..)],
        14 => parts[at].repeat(rng.choice([2, 3000]).unwrap()),
        _ => return parts[..at].concat(),
    };
    parts[at] = &new;
    parts.concat()
}
