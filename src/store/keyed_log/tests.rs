use std::collections::BTreeMap;

use super::*;
use crate::base::record::NextOffset;
use crate::store::{Checkpoint, MemoryStore};

/// Has each record's id and whether it is marked, by its deadline and its serial number.
type Model = BTreeMap<(Deadline, u32), (Digest, bool)>;

fn serial(payload: &[u8]) -> u32 {
    u32::from_be_bytes(*payload.first_chunk().unwrap())
}

fn commit(log: &mut KeyedLog, state: &mut State) {
    log.seal(state);
    state.seal(|_, value| assert!(value.is_none_or(|it| it.len() <= 60_000)));
    state.commit(0).unwrap();
}

/// Takes at most this many turns, and holds what expires against the model's first unmarked records.
fn expire(log: &mut KeyedLog, state: &mut State, model: &mut Model, watermark: i64, turns: usize) {
    for _ in 0..turns {
        if log.next_deadline() > watermark {
            assert!(model.range(..(watermark + 1, 0)).all(|(_, (_, is_marked))| *is_marked));
            model.retain(|(deadline, _), _| *deadline > watermark);
            return assert_eq!(log.len(), model.len());
        }
        for payload in log.expire(state, watermark, &Bump::new()).unwrap() {
            let first = *model.iter().find(|(_, (_, is_marked))| !is_marked).unwrap().0;
            assert!(first.0 <= watermark && first.1 == serial(payload));
            model.remove(&first);
        }
    }
}

#[test]
fn it_finds_and_expires_as_a_sorted_map_does_across_commits_and_restarts() {
    for seed in 0..40 {
        let (mut random, mut model, mut watermark) = (fastrand::Rng::with_seed(seed), Model::new(), 0);
        let checkpoint = Checkpoint { topic_id: String::new(), next: NextOffset(0), at_ms: 0 };
        let (state, mut log) = (&mut State::new(Box::<MemoryStore>::default(), checkpoint), KeyedLog::default());
        let (commit_every, ahead) = ([3, 60, 400][seed as usize % 3], [5, 300][seed as usize % 2]);
        for number in 0..1500u32 {
            // Ids that differ only at their ends are alike to the index.
            let id = (u128::from(random.u8(..40)) | u128::from(random.u8(..2)) << 120).to_le_bytes();
            let (arena, mut found) = (Bump::new(), Vec::new());
            log.find(state, &id, &arena, |record| found.push(record)).unwrap();
            let place = |record: &LogRecord<'_>| (record.handle.1, serial(record.payload));
            found.retain(|it| !it.is_marked || it.handle.1 > watermark);
            found.sort_by_key(place);
            let expected = model.iter().filter(|(at, it)| it.0 == id && (!it.1 || at.0 > watermark));
            assert!(
                found.iter().map(|it| (place(it), it.is_marked)).eq(expected.map(|(at, it)| (*at, it.1))),
                "{seed}"
            );

            match (found.first(), random.u8(..4)) {
                (Some(record), 0) => {
                    log.apply(state, &LogChange::Remove(record.handle));
                    model.remove(&place(record));
                }
                (Some(record), 1) => {
                    log.apply(state, &LogChange::Mark(record.handle));
                    model.insert(place(record), (id, true));
                }
                _ => {}
            }
            let length = if random.u8(..50) == 0 { PAYLOAD_BYTES } else { random.usize(4..300) };
            let (deadline, is_marked) = (watermark + random.i64(1..ahead), random.bool());
            if log.takes(&id, deadline, length) {
                let payload = [&number.to_be_bytes()[..], &vec![0; length - 4]].concat();
                log.apply(state, &LogChange::Add { id, deadline, is_marked, payload });
                model.insert((deadline, number), (id, is_marked));
            }
            watermark += if random.u8(..200) == 0 { 200 } else { i64::from(random.u8(..4) == 0) };
            expire(&mut log, state, &mut model, watermark, random.usize(..4));
            if random.u32(..commit_every) == 0 {
                commit(&mut log, state);
                log = if random.bool() { KeyedLog::open(state, watermark).unwrap() } else { log };
            }
        }
        expire(&mut log, state, &mut model, watermark + ahead, usize::MAX);
        commit(&mut log, state);
        state.scan(&[0][..]..&[255][..], |key, _| panic!("{key:?} is left")).unwrap();
    }
}
