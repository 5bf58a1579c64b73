use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Weak;

use fastrand::Rng;
use tempfile::TempDir;

use super::bloom_filter::BloomFilter;
use super::fault::{WithPath, guarded};
use super::journal::Journal;
use super::{Disk, buffer, lock};
use crate::base::record::{NextOffset, Partition};
use crate::store::{Changes, Checkpoint, Key, MemoryStore, Store, StoreError};
use crate::stored::checkpoint;
use crate::tests::compatibility::golden;

type Contents = Vec<(Vec<u8>, Vec<u8>)>;

const SMALL_BUDGET: usize = 16 << 10;

fn orders(number: i32) -> Partition {
    Partition::new("orders", number)
}

fn at(next: i64) -> Checkpoint {
    Checkpoint {
        topic_id: "q1Sh-9_ISia_zwGINzRvyQ".to_owned(),
        next: NextOffset(next),
        at_ms: 1_772_359_207_000 + next,
    }
}

/// Few enough to collide, and alike enough to differ in length alone.
fn key(rng: &mut Rng) -> Vec<u8> {
    let mut key = vec![[0, 7, 0xff][rng.usize(..3)]; [1, 2, 8, 9, 17, 31][rng.usize(..6)]];
    if key[0] != 0xff && rng.u8(..4) == 0 {
        key.resize([32, 41, Key::MAX_BYTES - 1][rng.usize(..3)], 7);
    }
    key.extend(rng.bool().then(|| rng.u8(..40)));
    key
}

fn changes(rng: &mut Rng) -> Changes {
    (0..rng.usize(..40))
        .map(|_| (key(rng)[..].into(), (rng.u8(..4) > 0).then(|| vec![rng.u8(..); rng.usize(..90)])))
        .collect()
}

fn one(key: &[u8], value: &[u8]) -> Changes {
    Changes::from([(key.into(), Some(value.to_vec()))])
}

fn scanned(store: &dyn Store, from: &[u8], to: &[u8], limit: usize) -> Result<Contents, StoreError> {
    let mut found = Vec::new();
    store.scan(from..to, &mut |key, value| {
        found.push((key.to_vec(), value.to_vec()));
        found.len() < limit
    })?;
    Ok(found)
}

fn contents(store: &dyn Store) -> Result<Contents, StoreError> {
    scanned(store, &[], &[0xff; 64], usize::MAX)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn finish_merges(disk: &Disk) {
    lock(&disk.0.open).values().filter_map(Weak::upgrade).for_each(|store| lock(&store).tables.compact());
}

fn bytes_in(folder: &Path) -> u64 {
    files_in(folder).iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn stores_behave_as_maps_through_flushes_merges_clearing_and_reopening() {
    let (folder, mut rng) = (TempDir::new().unwrap(), Rng::with_seed(1));
    let partitions = [orders(0), orders(1), Partition::new(&"t".repeat(249), i32::MAX)];
    let mut models = vec![MemoryStore::default(); partitions.len()];
    for round in 0..6 {
        let disk = Disk::with_budget(folder.path(), SMALL_BUDGET).unwrap();
        let mut stores: Vec<_> = partitions.iter().map(|partition| disk.store(partition).unwrap()).collect();
        for step in 0..100 {
            let which = rng.usize(..stores.len());
            let (store, model) = (&mut stores[which], &mut models[which]);
            assert_eq!(store.checkpoint().unwrap(), model.checkpoint().unwrap());
            assert_eq!(contents(&**store).unwrap(), contents(model).unwrap());
            let (a, b, limit) = (key(&mut rng), key(&mut rng), rng.usize(1..30));
            assert_eq!(store.get(&a).unwrap(), model.get(&a).unwrap());
            let (from, to) = (a.as_slice().min(&b), a.as_slice().max(&b));
            assert_eq!(scanned(&**store, from, to, limit).unwrap(), scanned(model, from, to, limit).unwrap());
            if (round, step) == (3, 50) {
                store.clear().unwrap();
                model.clear().unwrap();
            } else {
                let changes = changes(&mut rng);
                store.apply(changes.clone(), &at(round * 100 + step)).unwrap();
                model.apply(changes, &at(round * 100 + step)).unwrap();
            }
        }
    }
}

#[test]
fn no_key_is_hidden_while_a_bloom_filter_is_filled_or_replaced() {
    let folder = TempDir::new().unwrap();
    let key = |id: u32| id.reverse_bits().to_be_bytes();
    let mut stored = 0;
    for _ in 0..2 {
        let mut store = Disk::with_budget(folder.path(), 256 << 10).unwrap().store(&orders(0)).unwrap();
        for step in 0..130 {
            let changes = (stored..stored + 100).map(|id| (key(id)[..].into(), Some(Vec::new())));
            store.apply(changes.collect(), &at(step)).unwrap();
            stored += 100;
            assert!((0..stored).rev().step_by(97).all(|id| store.get(&key(id)).unwrap().is_some()));
        }
    }
}

#[test]
fn a_bloom_filter_rules_out_most_absent_keys_within_its_bytes_or_else_none() {
    let mut filter = BloomFilter::default();
    let ruled_out =
        |filter: &BloomFilter| (10_000..20_000_u32).filter(|id| filter.rules_out(&id.to_be_bytes())).count();
    filter.fit(12_500, || 10_000);
    (0..10_000_u32).for_each(|id| filter.add(&id.to_be_bytes()));
    assert_eq!(ruled_out(&filter), 0);
    filter.scanned_to(None);
    assert!(ruled_out(&filter) > 9_700);
    filter.fit(3_000, || 10_000);
    filter.scanned_to(None);
    assert_eq!(ruled_out(&filter), 0);
}

#[test]
fn the_largest_value_survives_a_flush() {
    let folder = TempDir::new().unwrap();
    let (disk, value) = (Disk::with_budget(folder.path(), SMALL_BUDGET).unwrap(), vec![7; 1 << 20]);
    disk.store(&orders(0)).unwrap().apply(one(&[0xff; 32], &value), &at(1)).unwrap();
    assert!(disk.store(&orders(0)).unwrap().get(&[0xff; 32]).unwrap() == Some(value));
}

#[test]
fn a_partition_opened_twice_is_one_store() {
    let folder = TempDir::new().unwrap();
    let disk = Disk::open(folder.path()).unwrap();
    let (mut first, second) = (disk.store(&orders(0)).unwrap(), disk.store(&orders(0)).unwrap());
    first.apply(one(b"a", b"1"), &at(1)).unwrap();
    assert_eq!(second.checkpoint().unwrap(), Some(at(1)));
}

#[test]
fn two_workers_do_not_read_each_others_cached_blocks() {
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    // Each value is flushed at once, so both lie at the same place of a table with the same number.
    let value = |worker: usize| vec![worker as u8; 2 * SMALL_BUDGET];
    for round in 0..2 {
        for (worker, folder) in folders.iter().enumerate() {
            let mut store = Disk::with_budget(folder.path(), SMALL_BUDGET).unwrap().store(&orders(0)).unwrap();
            if round == 0 {
                store.apply(one(b"a", &value(worker)), &at(1)).unwrap();
            }
            assert!(store.get(b"a").unwrap() == Some(value(worker)));
        }
    }
}

#[test]
fn the_journals_of_all_partitions_share_one_budget() {
    let folder = TempDir::new().unwrap();
    let disk = Disk::with_budget(folder.path(), SMALL_BUDGET).unwrap();
    let mut stores: Vec<_> = (0..10).map(|number| disk.store(&orders(number)).unwrap()).collect();
    for step in 0..200 {
        stores[step % 10].apply(one(b"the same key", &[0; 500]), &at(step as i64)).unwrap();
        let journals = (0..10).map(|number| folder.path().join(format!("orders/{number}/journal")));
        assert!(journals.map(|file| file.metadata().unwrap().len()).sum::<u64>() <= SMALL_BUDGET as u64);
    }
}

#[test]
fn a_closed_store_keeps_no_file_open_and_soon_no_journal() {
    let (folder, mut rng) = (TempDir::new().unwrap(), Rng::with_seed(9));
    let disk = Disk::with_budget(folder.path(), SMALL_BUDGET).unwrap();
    let mut kept = Vec::new();
    for number in 0..3 {
        let mut store = disk.store(&orders(number)).unwrap();
        (0..60).for_each(|next| store.apply(changes(&mut rng), &at(next)).unwrap());
        kept.push(contents(&*store).unwrap());
    }
    let targets = fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|file| fs::read_link(file.path()));
    assert_eq!(
        Vec::from_iter(targets.filter(|path| path.starts_with(folder.path().join("orders")))),
        Vec::<PathBuf>::new()
    );
    for number in 0..2 {
        assert_eq!(fs::metadata(folder.path().join(format!("orders/{number}/journal"))).unwrap().len(), 0);
        assert_eq!(contents(&*disk.store(&orders(number)).unwrap()).unwrap(), kept[number as usize]);
    }
}

#[test]
fn deleting_frees_the_disk() {
    let folder = TempDir::new().unwrap();
    let disk = Disk::with_budget(folder.path(), SMALL_BUDGET).unwrap();
    let mut store = disk.store(&orders(0)).unwrap();
    let all = |value: Option<Vec<u8>>| (0..2000_u32).map(|id| (id.to_be_bytes()[..].into(), value.clone())).collect();
    store.apply(all(Some(vec![1; 500])), &at(1)).unwrap();
    store.apply(all(None), &at(2)).unwrap();
    finish_merges(&disk);
    assert!(bytes_in(folder.path()) < 10_000);
    assert_eq!(store.checkpoint().unwrap(), Some(at(2)));
}

/// A store with merged tables, fresh ones and a journal, and what it held at each checkpoint.
fn history(folder: &Path) -> Vec<Contents> {
    let (disk, mut rng) = (Disk::with_budget(folder, SMALL_BUDGET).unwrap(), Rng::with_seed(2));
    let (mut store, mut model) = (disk.store(&orders(0)).unwrap(), MemoryStore::default());
    let apply = |step| {
        let changes = changes(&mut rng);
        store.apply(changes.clone(), &at(step)).unwrap();
        model.apply(changes, &at(step)).unwrap();
        finish_merges(&disk);
        contents(&model).unwrap()
    };
    (0..80).map(apply).collect()
}

/// The checkpoint, having checked that the data is exactly that of its time.
fn read_back(folder: &Path, history: &[Contents]) -> Result<Option<i64>, StoreError> {
    let store = Disk::open(folder)?.store(&orders(0))?;
    let next = store.checkpoint()?.map(|checkpoint| checkpoint.next.0);
    let expected = next.map_or(&[][..], |next| &history[next as usize]);
    assert!(contents(&*store)? == expected, "the data is not that of {next:?}");
    for (key, value) in expected {
        assert_eq!(store.get(key)?.as_ref(), Some(value));
    }
    Ok(next)
}

#[test]
fn damage_to_any_file_is_reported_or_leaves_an_older_checkpoint_whole() {
    let folder = TempDir::new().unwrap();
    let (history, mut rng) = (history(folder.path()), Rng::with_seed(3));
    assert_eq!(read_back(folder.path(), &history).unwrap(), Some(79));
    let files: Vec<_> = files_in(folder.path()).into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect();
    let (mut reported, mut older) = (0, 0);
    for (bytes, file) in files.iter().filter(|(bytes, _)| !bytes.is_empty()) {
        let size = bytes.len();
        // The end of a file says where its parts are.
        let places: Vec<_> = (size.saturating_sub(160)..size).chain((0..30).map(|_| rng.usize(..size))).collect();
        let flipped = places.into_iter().map(|place| {
            let mut bytes = bytes.clone();
            bytes[place] ^= 1 << rng.u8(..8);
            Some(bytes)
        });
        let cut = [0, 1, size / 3, size / 2, size - 1].map(|size| Some(bytes[..size].to_vec()));
        for damaged in flipped.chain(cut).chain([Some(vec![0; size]), None]) {
            damaged.map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes)).unwrap();
            match read_back(folder.path(), &history) {
                Ok(next) => older += usize::from(next != Some(79)),
                Err(StoreError::Damaged(_)) => reported += 1,
                Err(error) => panic!("{}: {error}", file.display()),
            }
            for (bytes, file) in files.iter().filter(|(bytes, file)| fs::read(file).ok().as_ref() != Some(bytes)) {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(file, bytes).unwrap();
            }
        }
    }
    assert!(reported > 300 && older > 100, "{reported} reported, {older} older");
}

#[test]
fn damage_found_by_a_merge_is_reported_and_clearing_mends_it() {
    let folder = TempDir::new().unwrap();
    let disk = Disk::with_budget(folder.path(), 0).unwrap();
    let mut store = disk.store(&orders(0)).unwrap();
    store.apply(one(b"a", b"1"), &at(0)).unwrap();
    let table = files_in(&folder.path().join("orders/0/tables")).remove(0);
    fs::write(&table, vec![0; table.metadata().unwrap().len() as usize]).unwrap();
    let error = (1..100).find_map(|step| store.apply(one(b"a", b"2"), &at(step)).err());
    assert!(matches!(error, Some(StoreError::Damaged(_))), "{error:?}");
    assert!(matches!(store.get(b"a"), Err(StoreError::Damaged(_))));
    store.clear().unwrap();
    store.apply(one(b"b", b"3"), &at(1)).unwrap();
    assert_eq!(contents(&*store).unwrap(), [(b"b".to_vec(), b"3".to_vec())]);
}

#[test]
fn a_journal_from_before_the_last_flush_is_not_replayed() {
    let folder = TempDir::new().unwrap();
    let (disk, journal) =
        (Disk::with_budget(folder.path(), SMALL_BUDGET).unwrap(), folder.path().join("orders/0/journal"));
    disk.store(&orders(0)).unwrap().apply(one(b"a", b"old"), &at(1)).unwrap();
    let stale = fs::read(&journal).unwrap();
    disk.store(&orders(0)).unwrap().apply(one(b"a", &[0; SMALL_BUDGET]), &at(2)).unwrap();
    fs::write(&journal, stale).unwrap();
    assert_eq!(disk.store(&orders(0)).unwrap().checkpoint().unwrap(), Some(at(2)));
}

#[test]
fn a_failing_or_locked_disk_is_unusable_and_a_panic_is_damage() {
    let folder = TempDir::new().unwrap();
    let path = folder.path();
    let failures = [ErrorKind::StorageFull, ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem];
    let input_output = io::Error::from(rustix::io::Errno::IO);
    for error in failures.map(io::Error::from).into_iter().chain([input_output]) {
        assert!(matches!(guarded::<()>(path, || Err(error.into())), Err(StoreError::Unusable(_))));
    }
    assert!(matches!(io::Result::<()>::Err(ErrorKind::UnexpectedEof.into()).at(path), Err(StoreError::Damaged(_))));
    assert!(matches!(guarded::<()>(path, || panic!("out of bounds")), Err(StoreError::Damaged(_))));
    let _first = Disk::open(path).unwrap();
    assert!(matches!(Disk::open(path), Err(StoreError::Unusable(cause)) if cause.contains("another process")));
    assert!(matches!(Disk::open(&path.join("@lock/below")), Err(StoreError::Unusable(_))));
}

#[test]
fn only_stale_stores_that_nobody_wants_are_discarded() {
    let folder = TempDir::new().unwrap();
    let disk = Disk::open(folder.path()).unwrap();
    for (number, next) in [(0, 1), (1, 1), (2, 1), (3, 5), (4, 5)] {
        disk.store(&orders(number)).unwrap().apply(one(b"a", b"1"), &at(next)).unwrap();
    }
    fs::write(folder.path().join("orders/4/current"), "?").unwrap();
    let _open = disk.store(&orders(2)).unwrap();
    disk.discard_stale(at(5).at_ms, &[orders(1)]).unwrap();
    let left: Vec<_> = (0..5).filter(|number| folder.path().join(format!("orders/{number}")).exists()).collect();
    assert_eq!(left, [1, 2, 3]);
}

#[test]
fn destroying_leaves_nothing_and_can_be_repeated() {
    let folder = TempDir::new().unwrap();
    let root = folder.path().join("state");
    Disk::open(&root).unwrap().store(&orders(0)).unwrap().apply(one(b"a", b"1"), &at(1)).unwrap();
    Disk::destroy(&root).unwrap();
    Disk::destroy(&root).unwrap();
    assert!(!root.exists());
}

#[test]
fn version_1_reads_and_writes_as_its_golden_files() {
    let golden = hex::decode(include_str!("../../../tests/golden/checkpoint-v1.hex").trim()).unwrap();
    assert_eq!(checkpoint::encode(&at(42)), golden);
    assert_eq!(checkpoint::decode(&golden), Ok(at(42)));

    let folder = TempDir::new().unwrap();
    let changes = Changes::from([(b"gone"[..].into(), None), (b"key"[..].into(), Some(b"value".to_vec()))]);
    Disk::open(folder.path()).unwrap().store(&orders(0)).unwrap().apply(changes, &at(42)).unwrap();
    let journal = hex::encode(fs::read(folder.path().join("orders/0/journal")).unwrap());
    assert_eq!(journal, include_str!("../../../tests/golden/journal-v1.hex").trim());
}

#[test]
fn a_checkpoint_of_another_version_or_cut_short_is_damage() {
    let newer = [&[2][..], &checkpoint::encode(&at(1))[1..]].concat();
    for stored in [&newer[..], &[1, 0, 0], &[]] {
        let folder = TempDir::new().unwrap();
        let disk = Disk::open(folder.path()).unwrap();
        drop(disk.store(&orders(0)).unwrap());
        let mut batch = Vec::new();
        buffer::write(&mut batch, (checkpoint::KEY, Some(stored)));
        Journal::open(&folder.path().join("orders/0/journal"), 0, |_| {}).unwrap().append(&batch).unwrap();
        assert!(matches!(disk.store(&orders(0)), Err(StoreError::Damaged(_))));
    }
}

/// Leaves merged tables, a fresh table that overwrites and deletes in them, and a journal that does so again.
fn write_sample_store(folder: &Path, model: &mut MemoryStore) {
    let entries = |every: usize, value: Option<u8>| {
        Changes::from_iter((0..40).step_by(every).map(|key| ([b'k', key][..].into(), value.map(|it| vec![it; 3]))))
    };
    let flushed = (1..=10).map(|round| entries(round.into(), Some(round))).chain([entries(5, None)]);
    let batches =
        flushed.map(|it| (0, it)).chain([entries(7, Some(9)), entries(11, None)].map(|it| (SMALL_BUDGET, it)));
    for ((budget, changes), next) in batches.zip(1..) {
        let disk = Disk::with_budget(folder, budget).unwrap();
        let mut store = disk.store(&orders(0)).unwrap();
        store.apply(changes.clone(), &at(next)).unwrap();
        model.apply(changes, &at(next)).unwrap();
        finish_merges(&disk);
    }
}

fn copy_files(from: &Path, to: &Path) {
    for file in files_in(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

/// Tables hold the time at which they were written, so a new store is compared by what it contains.
#[test]
fn a_store_of_version_1_opens_whole_and_takes_more() {
    let (fresh, copy, mut model) = (TempDir::new().unwrap(), TempDir::new().unwrap(), MemoryStore::default());
    write_sample_store(fresh.path(), &mut model);
    let golden = golden::path("store-v1/orders");
    if !golden.exists() {
        copy_files(&fresh.path().join("orders"), &golden);
        panic!("tests/golden/store-v1 was missing, and has been written; commit it");
    }
    assert!(files_in(&golden.join("0/tables")).len() > 1 && golden.join("0/journal").metadata().unwrap().len() > 0);
    copy_files(&golden, &copy.path().join("orders"));
    for folder in [fresh, copy] {
        let (disk, mut model) = (Disk::with_budget(folder.path(), 0).unwrap(), model.clone());
        let mut store = disk.store(&orders(0)).unwrap();
        assert_eq!(store.checkpoint().unwrap(), Some(at(13)));
        for key in (0..40).map(|key| [b'k', key]) {
            assert_eq!(store.get(&key).unwrap(), model.get(&key).unwrap());
        }
        store.apply(one(b"more", b"1"), &at(14)).unwrap();
        model.apply(one(b"more", b"1"), &at(14)).unwrap();
        assert_eq!(contents(&*store).unwrap(), contents(&model).unwrap());
    }
}
