//! Runs every target on its seeds, and on seeded mutations of them.

use fastrand::Rng;

use super::{TARGETS, dictionary};

fn mutated(random: &mut Rng, seeds: &[Vec<u8>], words: &[Vec<u8>]) -> Vec<u8> {
    let mut input = random.choice(seeds).unwrap().clone();
    for _ in 0..random.u8(1..3) {
        let at = random.usize(..=input.len());
        let new = match random.u8(..4) {
            0 => Vec::new(),
            1 => vec![random.u8(..)],
            2 => random.choice(words).unwrap().clone(),
            _ => input[random.usize(..=input.len())..].iter().take(random.usize(..20)).copied().collect(),
        };
        let replaced = random.choice([0, 1, new.len()]).unwrap();
        input.splice(at..input.len().min(at + replaced), new);
    }
    input
}

#[test]
fn every_target_withstands_mutations_of_its_seeds() {
    for target in TARGETS {
        let accepts = |input: &[u8]| {
            let verdict = std::panic::catch_unwind(|| (target.check)(input));
            verdict.unwrap_or_else(|_| panic!("{} fails on {}", target.name, input.escape_ascii()))
        };
        let (seeds, mut random) = ((target.seeds)(), Rng::with_seed(1));
        let (words, sound) = (dictionary(&seeds), seeds.iter().filter(|seed| accepts(seed)).count());
        assert!(sound * 2 > seeds.len(), "{} accepts {sound} of its {} seeds", target.name, seeds.len());
        let accepted = (0..target.rounds).filter(|_| accepts(&mutated(&mut random, &seeds, &words))).count();
        assert!((1..target.rounds).contains(&(accepted as u64)), "{} accepts {accepted} mutations", target.name);
    }
}
