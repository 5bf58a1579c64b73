//! What `lib.rs` exports, with signatures. Modules are private, so nothing else can be named from outside.

use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};

use regex::Regex;

use super::source;

/// A line for each of the traits that each type has. An inherent constant hides a trait's only where its bound holds.
macro_rules! traits_of {
    ($types:tt: $($name:path),*) => { [$(traits_of!(@one $name, $types)),*].concat() };
    (@one $name:path, [$($type:ident),*]) => {{
        struct Probe<T>(PhantomData<T>);
        #[allow(dead_code, reason = "it is not asked if every type has the trait")]
        trait Lacks {
            const HAS: bool = false;
        }
        impl<T> Lacks for Probe<T> {}
        impl<T: $name> Probe<T> {
            const HAS: bool = true;
        }
        let lines = [$((Probe::<crate::$type>::HAS, format!("rust {} is {}", stringify!($type), stringify!($name)))),*];
        Vec::from_iter(lines.into_iter().filter_map(|(has, line)| has.then_some(line)))
    }};
}

pub fn items() -> Vec<String> {
    // No signature shows these, and a private field can take one away.
    let mut lines = traits_of!([Error, Record, Steps]: Send, Sync, Unpin, UnwindSafe, RefUnwindSafe, std::error::Error);
    assert!(!source::code("").contains("#[macro_export]"), "the list of the interface does not know macros");
    for [export] in source::found(r"(?m)^pub ([^;]*);", &source::code("lib.rs")) {
        let used = source::found(r"^use ([\w:]+)::\{?([\w, ]+)\}?$", export);
        let [[module, names]] = used[..] else { panic!("the list of the interface does not know `pub {export}`") };
        let code = source::code(&module.replace("::", "/"));
        lines.extend(names.split(", ").flat_map(|name| item(name, &code)));
    }
    lines
}

fn item(name: &str, code: &str) -> Vec<String> {
    let function = source::found(&format!(r"(?m)^pub ((?:\w+ )*fn {name}\b[^{{]*)\{{"), code);
    if let [[signature]] = function[..] {
        return vec![format!("rust {}", tidy(signature))];
    }
    let defined = source::found(&format!(r"(?m)^((?:#.*\n)*)pub struct {name}\b(.*\n(?: .*\n|\n)*)"), code);
    let [[attributes, body]] = defined[..] else { panic!("`{name}` is neither one function nor one struct") };
    let generics = body.split(['{', '(', ';']).next().unwrap().trim();
    let mut lines = vec![format!("rust struct {name}{generics}")];
    lines.extend(source::found(r"(?m)\bpub (.*?),?$", body).iter().map(|[field]| format!("rust {name} has {field}")));

    let derived = source::found(r"derive\(([^)]*)", attributes);
    let written = source::found(&format!(r"(?m)^impl\S* (.*) for {name}\b"), code);
    let traits = derived.iter().flat_map(|[names]| names.split(", ")).chain(written.iter().map(|[name]| *name));
    lines.extend(traits.map(|it| format!("rust {name} is {}", it.replace("thiserror::", "std::error::"))));

    for [block] in source::found(&format!(r"(?m)^impl\S* {name}(?:<.*>)? \{{\n((?: .*\n|\n)*)"), code) {
        let members = source::found(r"(?m)^    pub ([^{;]*)", block);
        lines.extend(members.iter().map(|[signature]| format!("rust {name}: {}", tidy(signature))));
    }
    lines
}

/// On one line, and without the names of its parameters, on which no caller depends.
fn tidy(signature: &str) -> String {
    let line = Vec::from_iter(signature.split_whitespace()).join(" ").replace("( ", "(").replace(", )", ")");
    Regex::new(r"(\(|, )(?:mut )?[a-z_]+: ").unwrap().replace_all(line.trim_end_matches(','), "$1").into_owned()
}
