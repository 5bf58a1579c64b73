//! What libFuzzer's `main` calls. `ONCEFLOW_FUZZ_FOLDER` is named after the target, and holds its files.

#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::{fs, panic};

use super::{TARGETS, Target, dictionary};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| std::env::var_os("ONCEFLOW_FUZZ_FOLDER").unwrap().into());
static TARGET: LazyLock<Target> =
    LazyLock::new(|| TARGETS.into_iter().find(|target| FOLDER.ends_with(target.name)).expect("no such target"));
/// The place and the message of the last panic.
static PANIC: Mutex<(String, String)> = Mutex::new((String::new(), String::new()));

#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerInitialize(_count: *mut i32, _arguments: *mut *mut *mut u8) -> i32 {
    let seeds = (TARGET.seeds)();
    for (at, seed) in seeds.iter().enumerate() {
        fs::write(FOLDER.join(format!("corpus/seed-{at}")), seed).unwrap();
    }
    let escaped = |word: &[u8]| String::from_iter(word.iter().map(|byte| format!("\\x{byte:02x}")));
    let lines = String::from_iter(dictionary(&seeds).iter().map(|word| format!("\"{}\"\n", escaped(word))));
    fs::write(FOLDER.join("dictionary"), lines).unwrap();
    panic::set_hook(Box::new(|panic| {
        *PANIC.lock().unwrap() = (panic.location().unwrap().to_string(), panic.to_string());
    }));
    0
}

/// A panic does not end the run, so that one run finds them all. The first input is kept for each place.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: libFuzzer lends `size` bytes for the length of the call, and never passes null.
    let input = unsafe { std::slice::from_raw_parts(data, size) };
    if panic::catch_unwind(|| (TARGET.check)(input)).is_err() {
        let (place, message) = &*PANIC.lock().unwrap();
        let path = FOLDER.join(format!("findings/panic-{:016x}", xxhash_rust::xxh3::xxh3_64(place.as_bytes())));
        if !path.exists() {
            fs::write(&path, input).unwrap();
            eprintln!("FINDING {}: {message}", path.display());
        }
    }
    0
}
